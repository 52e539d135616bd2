"""What this process may use of its machine. In a Slurm job that is the job's share, enforced or not."""

import os
import socket
from contextlib import suppress
from pathlib import Path

import psutil

MIB = 2**20


def slurm_job() -> str:
    """The id of the job that this process is in, or nothing."""
    return os.environ.get("SLURM_JOB_ID", "")


def slurm_number(name: str) -> int:
    """The job's variable SLURM_<name>, or 0."""
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if slurm_job() and text.isdecimal() else 0


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, slurm_number("CPUS_ON_NODE") or slurm_number("CPUS_PER_TASK") or allowed)


def memory() -> int:
    """In bytes: the least of the machine's, its control groups' limits and the job's."""
    of_the_job = (
        slurm_number("MEM_PER_NODE")
        or slurm_number("MEM_PER_CPU") * (slurm_number("CPUS_ON_NODE") or cores())
        or slurm_number("MEM_PER_GPU") * slurm_number("GPUS_ON_NODE")
    )
    return min(filter(None, [psutil.virtual_memory().total, of_the_job * MIB, *group_limits()]))


def group_limits(groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> list[int]:
    """Of memory, in this process's control group and in each above it."""
    limits = []
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        folder, name = (root / "memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
        own = Path(group.lstrip("/"))
        for place in (own, *own.parents):
            with suppress(OSError, ValueError):  # it has no limit, or says "max"
                limits.append(int((folder / place / name).read_text()))
    return limits


def is_job_without_cards() -> bool:
    """Such a job may still see the cards of others. A user who sets CUDA_VISIBLE_DEVICES has named their own."""
    granted = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE", "CUDA_VISIBLE_DEVICES")
    return bool(slurm_job()) and not any(os.environ.get(name) for name in granted)


def process_mark() -> str:
    """Names this process. An id means something only on one host and in one namespace."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}{os.readlink(namespace) if namespace.exists() else ''} {os.getpid()}"


def has_ended(mark: str) -> bool:
    """Whether the process with that mark is known to be gone. Of another host's, that is never known."""
    space, _, process = mark.rpartition(" ")
    if space != process_mark().rpartition(" ")[0] or not process.isdecimal():
        return False
    try:
        return psutil.Process(int(process)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
