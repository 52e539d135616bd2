"""Calls Slurm's own commands."""

import shutil
import subprocess
from collections.abc import Mapping

from search_spaces.common.errors import InputError

PATIENCE_SECONDS = 120


def slurm(*command: str, environment: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    """Raises InputError, with Slurm's own words, unless it succeeds."""
    if not shutil.which(command[0]):
        raise InputError(f"{command[0]} is not on the PATH. Run this on the login node of a Slurm cluster.")
    try:
        done = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{command[0]}: Slurm did not answer in {PATIENCE_SECONDS} s.") from None
    if done.returncode:
        raise InputError(f"Slurm refuses: {' '.join(done.stderr.split())}")
    return done


def job_fields(job: str, *names: str, cluster: str = "") -> list[str]:
    """By the names of squeue's --Format. It is empty once Slurm has forgotten the job."""
    where = [f"--clusters={cluster}"] if cluster else []
    columns = ",".join(f"{name}:|" for name in ("JobID", *names))
    listed = slurm("squeue", "--noheader", "--me", "--states=all", f"--Format={columns}", *where).stdout
    return next((line.split("|")[1:-1] for line in listed.splitlines() if line.startswith(f"{job}|")), [])


def seconds_of(duration: str) -> float:
    """Of a time as Slurm writes it: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. Infinite for any other, such as UNLIMITED."""
    days, _, clock = duration.rpartition("-")
    parts = clock.split(":")
    if len(parts) > 3 or not all(part.isdecimal() for part in [*parts, days or "0"]):
        return float("inf")
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    seconds = sum(unit * int(part) for unit, part in zip(units, parts, strict=False))
    return 86400 * int(days or 0) + seconds or float("inf")
