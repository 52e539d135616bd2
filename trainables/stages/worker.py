"""Runs one job on a node: fetches its files, runs its stage, and sends back every outcome as a message."""

import errno
import importlib.metadata
import shutil
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from search_spaces.files import atomic_file
from trainables import plugins
from trainables.configs import StageKind
from trainables.errors import TrainingError
from trainables.messages import KEPT, SNAPSHOT, DriverFile, Failed, Job, Parcel, StageResult, Started
from trainables.stages import inference, learning, testing
from trainables.stages.context import Context
from trainables.stages.link import Link

STAGES: dict[StageKind, Callable[[Context], StageResult]] = {
    "pretrain": learning.pretrain,
    "fit": learning.fit,
    "ensemble": learning.ensemble,
    "extract": inference.extract,
    "predict": inference.predict,
    "test": testing.test,
}


@dataclass(frozen=True)
class Node:
    id: str
    address: str
    folder: Path  # its own disk space
    device: torch.device
    download: Callable[[DriverFile], Iterable[Any]] | None = None  # gives a file in chunks; None on the driver's node

    def fetch(self, file: DriverFile, folder: Path, copied: list[str]) -> Path:
        """The file on this node. It is copied once, however many trials ask."""
        if self.download is None:
            return Path(file.path)
        path = folder / file.key
        with FileLock(f"{path}.lock"):
            if not path.exists():
                with atomic_file(path) as copy:
                    copy.writelines(self.download(file))
                copied.append(file.key)
        return path


def run_stage(context: Context) -> StageResult:
    torch.manual_seed(context.params.seed)
    return STAGES[context.job.kind](context)


@cache
def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package).split("+")[0]  # a CPU head may serve CUDA workers
    except importlib.metadata.PackageNotFoundError:
        return "none"


def version_mismatch(versions: Mapping[str, str], address: str) -> str | None:
    """How this node's packages differ from the driver's."""
    differing = [
        f"{name} {_version(name)} (the driver has {version})"
        for name, version in versions.items()
        if _version(name) != version.split("+")[0]
    ]
    return f"node {address} has {', '.join(differing)}. Install the same versions on every node." if differing else None


def run_job(
    job: Job, node: Node, report: Callable[[Parcel], None], versions: Mapping[str, str], snapshot_seconds: float
) -> None:
    scratch = Path(tempfile.mkdtemp(dir=node.folder))
    link = Link(report, scratch, snapshot_seconds)
    try:
        link.send(Started(node.id))
        if mismatch := version_mismatch(versions, node.address):
            link.send(Failed(mismatch, "environment"))
            return
        plugins.activate(job.plugins)
        copied: list[str] = []
        files = {
            name: node.fetch(file, scratch if name in (SNAPSHOT, KEPT) else node.folder, copied)
            for name, file in job.files.items()
        }
        link.snapshot = files.pop(SNAPSHOT, None)
        (out := scratch / "out").mkdir()
        result = run_stage(Context(job, files, out, node.device, link))
        result.seconds, result.copied = time.perf_counter() - link.began, copied
        result.node, result.device = node.id[:8], node.device.type
        for path in sorted(out.iterdir()):
            link.queue(path, path.name)
        link.send(result)
    except Exception as error:
        link.waiting = []
        link.send(_failure(error, node))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _failure(error: Exception, node: Node) -> Failed:
    if isinstance(error, TrainingError):
        return Failed(str(error))
    reason = f"{type(error).__name__}: {error}".strip()[:500]
    if isinstance(error, torch.OutOfMemoryError):
        return Failed(reason, "gpu_memory")
    if isinstance(error, ConnectionError):
        return Failed(reason, "crash")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Failed(f"the disk of node {node.address} is full", "disk")
    return Failed(reason, traceback=traceback.format_exc())
