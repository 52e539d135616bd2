"""Studies on a real Slurm of two nodes. Each test is a shell script on its login node."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import study
from tests.support.inline import run_inline
from tests.support.processes import STRACE
from tests.support.samples import CHECKOUT, small_spec, write_data, write_spec

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("slurmctld") or os.geteuid() != 0, reason="it needs Slurm, and root"),
]
HELPERS = r"""
set -eu
await() {
  for _ in $(seq 1000); do
    jobs=$(squeue -h)
    if eval "$*"; then return; fi
    [ -n "$jobs" ] || break
    sleep 0.3
  done
  echo "never: $*" >&2; exit 1
}
state() { squeue -h -t all -j "$1" -o %T; }
ended() { [ -z "$(squeue -h -j "$1" 2>/dev/null)" ]; }
"""
# In a job it leaves marks of where it trains, and is slow until the file `hurry` exists.
PLUGIN = """
import os, time, study
from pathlib import Path
from trainables.outputs.linear import Linear

@study.register("output", "paced")
class Paced(Linear):
    def loss(self, latent, targets):
        if "SLURM_JOB_ID" in os.environ:
            Path(HERE, f"training-{os.environ['SLURM_JOB_ID']}-{os.environ.get('SLURM_RESTART_COUNT', 0)}").touch()
            Path(HERE, "on-" + os.environ["SLURMD_NODENAME"]).touch()
            time.sleep(0 if Path(HERE, "hurry").exists() else 0.25)
        return super().loss(latent, targets)
"""


def write_study(folder, **protocol):
    (folder / "paced.py").write_text(f"HERE = {str(folder)!r}\n{PLUGIN}")
    blocks = {"variants": {"output": "paced"}, "search": {"epochs": 150}, "protocol": {"folds": 2} | protocol}
    spec = small_spec(write_data(folder), plugins=[str(folder / "paced.py")], **blocks)
    write_spec(folder / "spec.yaml", spec)
    return spec


def on_slurm(folder, script):
    """Returns what the script printed, after it has checked that nothing of the jobs is left."""
    (folder / "scratch").mkdir()
    nothing_left = "await '[ -z \"$(squeue -h)\" ]'; ps -e -o args > processes"
    (folder / "script.sh").write_text(f"{HELPERS}\n{script}\n{nothing_left}\n")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"}
    command = [
        "bash",
        CHECKOUT / "tests/support/with-slurm",
        "env",
        f"TMPDIR={folder / 'scratch'}",
        "bash",
        "script.sh",
    ]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=1200)
    logs = [path.read_text() for path in folder.rglob("job.log")]
    assert done.returncode == 0, "\n".join([done.stdout, done.stderr, *logs])
    assert not re.search("ray|python|srun", (folder / "processes").read_text())
    assert [path.name for path in (folder / "scratch").iterdir() if "torchinductor" not in path.name] == []
    return done.stdout


def assert_as_a_local_run(spec, run):
    run_inline(spec, run.with_name("local"))
    pd.testing.assert_frame_equal(study.load(run).predictions(), study.load(run.with_name("local")).predictions())


def test_a_study_that_is_warned_twice_ends_with_the_predictions_of_a_local_run(tmp_path):
    spec, run = write_study(tmp_path), tmp_path / "a run's 100%j $(touch injected)"
    said = on_slurm(
        tmp_path,
        f"""
run={json.dumps(str(run)).replace("$", chr(92) + "$")}
study submit spec.yaml --out "$run" -- --time=30 --mem=4000 --hold
study status "$run"
if study submit spec.yaml --out "$run" -- --time=30 2>&1; then exit 1; fi
echo 'raise SystemExit' >> paced.py; scontrol release 2
for turn in 0 1; do await "[ -e training-2-$turn ]"; scancel -b -s USR1 2; done
await '[ -e training-2-2 ]'; study status "$run"; touch hurry
await 'ended 2'; state 2; sed -i '$d' paced.py
study submit spec.yaml --out "$run" -- --time=30
""",
    )
    for words in ("Submitted job 2", "is pending, and waits in the queue (JobHeldUser)", "its job 2 is pending"):
        assert words in said
    assert re.search("is running, with .*COMPLETED.*Nothing is left to train", said, re.DOTALL)
    assert (run / "slurm/job.log").read_text().count("goes back in the queue") == 2
    assert not list(tmp_path.rglob("injected"))
    assert_as_a_local_run(spec, run)


def test_a_study_on_two_nodes_uses_both_and_reaches_nothing_else(tmp_path):
    write_study(tmp_path)
    (tmp_path / "traced.sh").write_text(f"#!/bin/sh\nexec {' '.join(STRACE)} study run spec.yaml --out traced\n")
    on_slurm(
        tmp_path,
        """
study submit spec.yaml --out run -- --nodes=2 --mem=3000
await '[ -e on-n1 -a -e on-n2 ]'; find scratch -type f -size +29k -path '*/study/*' > copies; touch hurry
await 'ended 2'
sbatch --wait --nodes=2 --mem=3000 traced.sh
""",
    )
    assert (tmp_path / "copies").read_text()  # the second node's images lay in the job's own scratch folder
    for run in ("run", "traced"):
        assert study.load(tmp_path / run).complete
    records = [json.loads(path.read_text()) for path in tmp_path.glob("run/stages/fit-*/stage.json")]
    assert len({record["node"] for record in records}) == 2
    reached = set(
        re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"(?:::ffff:)?([^"]+)"', (tmp_path / "calls").read_text())
    )
    assert {"10.77.0.2"} <= reached <= {"10.77.0.1", "10.77.0.2", "127.0.0.1", "0.0.0.0", "::", "::1"}


def test_a_cancelled_study_stays_cancelled_and_a_preempted_one_comes_back(tmp_path):
    spec = write_study(tmp_path)
    said = on_slurm(
        tmp_path,
        """
submit() { study submit spec.yaml --out run --set resources.snapshot_seconds=0 -- --mem=4000 -w n1; }
submit; await '[ -n "$(ls run/snapshots 2>/dev/null)" ]'
scancel 2; await 'ended 2'; sleep 8; state 2
submit; await '[ -e training-4-0 ]'; sleep 4
sbatch -p urgent -w n1 --exclusive --wrap true
await '[ -e training-4-1 ]'; touch hurry; await 'ended 4'
""",
    )
    assert "CANCELLED" in said
    assert not (tmp_path / "training-2-1").exists()
    assert_as_a_local_run(spec, tmp_path / "run")


def test_two_studies_on_one_node_leave_each_other_alone(tmp_path):
    spec = write_study(tmp_path)
    on_slurm(
        tmp_path,
        """
for run in first second; do study submit spec.yaml --out $run -- --mem=3000 -w n1 -c 1; done
await '[ -e training-2-0 -a -e training-4-0 ]'
scancel 2; await 'ended 2'; touch hurry; await 'ended 4'
""",
    )
    assert not study.load(tmp_path / "first").complete
    assert "again" not in (tmp_path / "second/slurm/job.log").read_text()
    assert_as_a_local_run(spec, tmp_path / "second")


def test_a_job_keeps_to_what_it_was_given_and_one_that_gains_nothing_stops(tmp_path):
    write_study(tmp_path)
    (tmp_path / "paced.py").write_text((tmp_path / "paced.py").read_text().replace("0.25", "600"))
    said = on_slurm(
        tmp_path,
        """
if study submit spec.yaml --out refused -- --mem=900G 2>&1; then exit 1; fi
study submit spec.yaml --out run -- --mem=1000 -c 2 --time=1 --signal=B:USR1@10
await 'grep -qs "does not go back" run/slurm/job.log'; await '[ -z "$(squeue -h)" ]'; squeue -h -t all -o %T
""",
    )
    assert re.search("Slurm refuses.*FAILED", said, re.DOTALL)
    assert not (tmp_path / "refused").exists()
    assert "The memory holds 1 trial at a time" in (tmp_path / "run/slurm/job.log").read_text()
