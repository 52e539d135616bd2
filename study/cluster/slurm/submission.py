"""`study submit`: a study's batch script, and the record of its job in the run folder's slurm/."""

import argparse
import json
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from search_spaces.common.errors import InputError
from search_spaces.common.files import write_atomically
from search_spaces.schema import Spec
from study.cluster.slurm.commands import job_fields, seconds_of, slurm
from study.cluster.slurm.requeue import REQUEUES
from study.storage.plugin_copies import places_of
from study.storage.records import read_record, write_record

FOLDER = "slurm"
LEAST_WARNING, MOST_WARNING = 60, 300  # seconds before the wall time, and a quarter of it between those
ENDED = (
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "PREEMPTED",
    "OUT_OF_MEMORY",
    "NODE_FAIL",
    "BOOT_FAIL",
    "DEADLINE",
)
# They are true of the login node, or of a job that this command runs in.
_NOT_PASSED_ON = re.compile(r"RAY_ADDRESS|CUDA_VISIBLE_DEVICES|SLURMD_NODENAME|SLURM_(?!CONF|CLUSTERS|JWT)\w+")


class Submitted(BaseModel):
    """slurm/job.json"""

    job: str
    cluster: str = ""


def log_of(run: Path) -> Path:
    return run / FOLDER / "job.log"


def _own_options(options: Sequence[str]) -> argparse.Namespace:
    """Those of sbatch's that matter here."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for names in (("-t", "--time"), ("-a", "--array"), ("-o", "--output"), ("--wrap",)):
        parser.add_argument(*names)
    try:
        return parser.parse_known_args(options)[0]
    except argparse.ArgumentError as error:
        raise InputError(f"after --: {error}.") from None


class Submission:
    def __init__(self, name: str, run: Path, options: Sequence[str]) -> None:
        """`options` are the user's own for sbatch, which come last and so win."""
        self.run, own = run.expanduser().absolute(), _own_options(options)
        if own.array or own.wrap:
            raise InputError("--array and --wrap do not suit a study, which is one job. Submit each study by itself.")
        warning = min(max(seconds_of(own.time or "") / 4, LEAST_WARNING), MOST_WARNING)
        self.log = own.output or str(log_of(self.run))
        self._options = [
            f"--job-name={name}",
            f"--output={_as_pattern(log_of(self.run))}",
            "--open-mode=append",
            "--requeue",
            f"--signal=B:USR1@{warning:.0f}",
            *options,
        ]

    def _sbatch(self, *arguments: str) -> tuple[str, str]:
        environment = {name: value for name, value in os.environ.items() if not _NOT_PASSED_ON.fullmatch(name)}
        done = slurm("sbatch", *arguments[:-1], *self._options, arguments[-1], environment=environment)
        return done.stdout.strip(), done.stderr.strip()

    def check(self) -> str:
        """Refuses a request that Slurm would, and a run that has a job. Returns when and where Slurm expects it."""
        fields = queue_fields(self.run)
        if fields and fields[1] not in ENDED:
            raise InputError(
                f"{self.run}: its job {fields[0]} is {fields[1].lower()}. To end that: scancel {fields[0]}"
            )
        with tempfile.NamedTemporaryFile("w") as script:
            print("#!/bin/sh", file=script, flush=True)
            expected = self._sbatch("--test-only", script.name)[1]
        return re.sub(r"^sbatch: Job \d+ ", "", expected.splitlines()[-1]) if expected else ""

    def submit(self, spec: Spec, run_options: Sequence[str]) -> str:
        """Returns the job's id. The job runs the spec and the plug-ins as they are now, whatever is edited later."""
        folder = self.run / FOLDER
        frozen = spec.model_copy(update={"plugins": [self.run / place for place in places_of(spec.plugins)]})
        write_atomically(folder / "spec.json", json.dumps(frozen.model_dump(mode="json"), ensure_ascii=False).encode())
        command = [sys.executable, "-P", "-m", "study", "run", folder / "spec.json", "--out", self.run, *run_options]
        script = (
            "#!/bin/sh\n"
            "trap '' USR1  # Slurm's warning must not end the study before it listens for that\n"
            f"export {REQUEUES}=1 HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1\n"
            f"exec {shlex.join(map(str, command))}\n"
        )
        write_atomically(folder / "job.sh", os.fsencode(script))
        job, _, cluster = self._sbatch("--parsable", str(folder / "job.sh"))[0].partition(";")
        write_record(folder / "job.json", Submitted(job=job, cluster=cluster))
        return job


def _as_pattern(path: Path) -> str:
    """Slurm replaces %j and its like in a name, unless that has a backslash."""
    return str(path).replace("\\", "\\\\") if "\\" in str(path) else str(path).replace("%", "%%")


def queue_fields(run: Path) -> list[str]:
    """Of the run's last job: its id, state, reason and time left. It is empty if Slurm knows of none."""
    if not (run / FOLDER / "job.json").exists():
        return []
    submitted = read_record(run / FOLDER / "job.json", Submitted)
    fields = job_fields(submitted.job, "State", "Reason", "TimeLeft", cluster=submitted.cluster)
    return [submitted.job, *fields] if fields else []


def in_the_queue(run: Path) -> tuple[str, bool]:
    """The state of the run's job in words, and whether it will still work on the study."""
    try:
        fields = queue_fields(run)
    except InputError:  # the folder has been copied to another machine
        return "", False
    if not fields:
        return "", False
    job, state, reason, left = fields
    details = {"PENDING": f", and waits in the queue ({reason})", "RUNNING": f", with {left} left"}.get(state, "")
    return f"Slurm job {job} is {state.lower().replace('_', ' ')}{details}. Its log: {log_of(run)}", state not in ENDED
