"""Runs one job on a node: fetches its files, runs its stage, and sends back every outcome as a message."""

import errno
import re
import shutil
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from search_spaces.common.files import atomic_file
from search_spaces.common.locks import lease
from trainables.checkup import version_mismatch
from trainables.configs import StageKind, StageParams
from trainables.errors import NotFinite, TrainingError
from trainables.extension import plugins
from trainables.messages import KEPT, SNAPSHOT, DriverFile, Failed, Job, Parcel, StageResult, Started
from trainables.stages import held_out, inference, learning
from trainables.stages.context import Context
from trainables.stages.link import Link
from trainables.stages.warm_up import warm_up

STAGES: dict[StageKind, Callable[[Context], StageResult]] = {
    "pretrain": learning.pretrain,
    "fit": learning.fit,
    "ensemble": learning.ensemble,
    "extract": inference.extract,
    "predict": inference.predict,
    "test": held_out.test,
}
# Only torch's own allocator raises OutOfMemoryError. CUDA and its libraries are known by their texts alone.
NO_GPU_MEMORY = re.compile(
    r"CUDA.* error: out of memory|CU[A-Z]+_(STATUS_)?\w*ALLOC(ATION)?_FAILED"
    r"|unable to find an engine|Unable to find a valid cuDNN algorithm"  # none has room for its work space
)
GPU_FAULT = re.compile(r"CUDA.* error: (?!device-side assert)|no kernel image|CU[A-Z]+_STATUS_(NOT_INIT|INTERNAL|EXEC)")


@dataclass(frozen=True)
class Node:
    id: str
    address: str
    folder: Path  # its own disk space
    device: torch.device
    download: Callable[[DriverFile], Iterable[Any]] | None = None  # gives a file in chunks; None on the driver's node
    card_problem: str = ""  # why it cannot use the GPU that it was given
    is_asked_to_save: Callable[[], bool] = lambda: False  # as the study is about to be interrupted

    def fetch(self, file: DriverFile, folder: Path, copied: list[str]) -> Path:
        """The file on this node. It is copied once, however many trials ask."""
        if self.download is None:
            return Path(file.path)
        path = folder / file.key
        with lease(f"{path}.lease"):
            if not path.exists():
                with atomic_file(path) as copy:
                    copy.writelines(self.download(file))
                copied.append(file.key)
        return path


def run_stage(context: Context) -> StageResult:
    torch.manual_seed(context.params.seed)
    return STAGES[context.job.kind](context)


def run_job(
    job: Job, node: Node, report: Callable[[Parcel], None], versions: Mapping[str, str], snapshot_seconds: float
) -> Failed | None:
    scratch = Path(tempfile.mkdtemp(dir=node.folder))
    link = Link(report, scratch, snapshot_seconds, node.is_asked_to_save)
    try:
        link.send(Started(node.id))
        unusable = node.card_problem and f"node {node.address}: {node.card_problem}"
        problem = version_mismatch(versions, node.address) or unusable
        if problem:
            failed = Failed(problem.rstrip("."), "environment")
            link.send(failed)
            return failed
        plugins.activate(job.plugins)
        copied: list[str] = []
        files = {
            name: node.fetch(file, scratch if name in (SNAPSHOT, KEPT) else node.folder, copied)
            for name, file in job.files.items()
        }
        link.snapshot = files.pop(SNAPSHOT, None)
        out = scratch / "out"
        out.mkdir()
        warm_up(job, node.device)
        link.began = time.perf_counter()
        result = run_stage(Context(job, files, out, node.device, link))
        result.seconds, result.copied = time.perf_counter() - link.began, copied
        result.node, result.device = node.id[:8], node.device.type
        for path in sorted(out.iterdir()):
            link.queue(path, path.name)
        link.send(result)
        return None
    except Exception as error:
        link.waiting = []
        failed = _failure(error, node, job.params)
        link.send(failed)
        return failed
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _failure(error: Exception, node: Node, params: StageParams) -> Failed:
    if isinstance(error, NotFinite) and "lr" in (params.network.settings if params.values is None else params.values):
        return Failed(f"{error}; try a lower rate")
    if isinstance(error, TrainingError):
        return Failed(str(error))
    reason = f"{type(error).__name__}: {error}".strip()[:500]
    if isinstance(error, torch.OutOfMemoryError) or NO_GPU_MEMORY.search(reason):
        return Failed(reason, "gpu_memory")
    if GPU_FAULT.search(reason):
        return Failed(f"the GPU of node {node.address} failed ({reason.splitlines()[0]})", "crash")
    if isinstance(error, ConnectionError):
        return Failed(reason, "crash")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Failed(f"the disk of node {node.address} is full", "disk")
    return Failed(reason, traceback=traceback.format_exc())
