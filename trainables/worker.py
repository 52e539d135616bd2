"""Runs a stage as a Ray Tune trial: fetches its files, trains, and streams the results to the driver."""

import errno
import gc
import importlib.metadata
import os
import shutil
import tempfile
import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import ray
import torch
from filelock import FileLock
from ray import tune
from torch import Tensor

from trainables import plugins, stages, weights
from trainables.loop import Monitor, TrainingError
from trainables.messages import (
    CHUNK_BYTES,
    KEPT,
    SNAPSHOT,
    Blob,
    Done,
    Failed,
    Job,
    Message,
    Parcel,
    Piece,
    Progress,
    Started,
)

PROGRESS_SECONDS = 1.0  # between reports that carry no score


@dataclass(frozen=True)
class Site:
    """What all trials of one run share."""

    driver_node: str
    files: Any  # the actor that serves the driver's files to other nodes; None on one machine
    versions: Mapping[str, str]
    threads: int
    snapshot_seconds: float
    precision: str = "auto"


@cache
def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package).split("+")[0]  # a CPU head may serve CUDA workers
    except importlib.metadata.PackageNotFoundError:
        return "none"


def version_mismatch(versions: Mapping[str, str]) -> str | None:
    """How this node's packages differ from the driver's."""
    differing = [
        f"{name} {_version(name)} (the driver has {version})"
        for name, version in versions.items()
        if _version(name) != version.split("+")[0]
    ]
    if not differing:
        return None
    return f"node {ray.util.get_node_ip_address()} has {', '.join(differing)}. Install the same versions on every node."


def _node_folder() -> Path:
    """This node's own disk space for the life of its Ray."""
    context = ray.get_runtime_context()
    folder = Path(context.worker.node.get_session_dir_path()) / "study" / context.get_node_id()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _fetch(blob: Blob, site: Site, folder: Path, copied: list[str]) -> Path:
    """The file on this node. It is copied once, in pieces, however many trials ask and however large it is."""
    if ray.get_runtime_context().get_node_id() == site.driver_node:
        return Path(blob.path)
    path = folder / blob.key
    with FileLock(f"{path}.lock"):
        if not path.exists():
            with open(f"{path}.part", "wb") as file:
                for offset in range(0, blob.size, CHUNK_BYTES):
                    file.write(ray.get(site.files.read.remote(blob.path, offset, CHUNK_BYTES)))
            os.replace(f"{path}.part", path)
            copied.append(blob.key)
    return path


class _Link(Monitor):
    def __init__(self, site: Site, scratch: Path) -> None:
        self.site, self.scratch = site, scratch
        self.snapshot: Path | None = None
        self.kept_bytes, self.began = 0, time.perf_counter()
        self.waiting: list[Message] = []
        self.reported = self.saved = time.monotonic()

    def send(self, *messages: Message) -> None:
        parcel, self.waiting = Parcel([*self.waiting, *messages]), []
        tune.report({"parcel": parcel})  # returns once the driver has read it
        parcel.take()
        self.reported = time.monotonic()

    def queue(self, path: Path, name: str, start: int = 0) -> None:
        """Small files ride with the next message."""
        size = path.stat().st_size
        with path.open("rb") as file:
            file.seek(start)
            for offset in range(start, max(size, 1), CHUNK_BYTES):
                if sum(len(piece.data) for piece in self.waiting if isinstance(piece, Piece)) >= CHUNK_BYTES // 2:
                    self.send()
                self.waiting.append(Piece(name, file.read(CHUNK_BYTES), offset, offset + CHUNK_BYTES >= size))

    def progress(self, share: float, score: float | None = None) -> None:
        if score is not None or time.monotonic() - self.reported > PROGRESS_SECONDS:
            self.send(Progress(share, score))

    def snapshot_due(self) -> bool:
        return time.monotonic() - self.saved >= self.site.snapshot_seconds

    def save_snapshot(self, tensors: Mapping[str, Tensor], output: Path | None = None) -> None:
        if output:
            self.queue(output, KEPT, self.kept_bytes)
            self.kept_bytes = output.stat().st_size
        about = {"seconds": torch.tensor(time.perf_counter() - self.began), "kept_bytes": torch.tensor(self.kept_bytes)}
        weights.save({**tensors, **about}, self.scratch / "new-snapshot")
        self.queue(self.scratch / "new-snapshot", SNAPSHOT)
        self.send()
        self.saved = time.monotonic()

    def last_snapshot(self) -> dict[str, Tensor] | None:
        if self.snapshot is None:
            return None
        tensors = weights.load(self.snapshot)
        self.began -= float(tensors["seconds"])  # the stage's time includes what it did before it was lost
        self.kept_bytes = int(tensors["kept_bytes"])
        return tensors


def _failure(error: Exception) -> Failed:
    if isinstance(error, TrainingError):
        return Failed(str(error))
    reason = f"{type(error).__name__}: {error}".strip()[:500]
    if isinstance(error, torch.OutOfMemoryError):
        return Failed(reason, "gpu_memory")
    if isinstance(error, ray.exceptions.RayError):
        return Failed(reason, "crash")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Failed(f"the disk of node {ray.util.get_node_ip_address()} is full", "disk")
    return Failed(reason, traceback=traceback.format_exc())


def run_trial(config: Mapping[str, Any], site: Site) -> None:
    """The Tune trainable. Every outcome is a message, as Tune passes on an exception without its text."""
    job: Job = config["job"]
    if not gc.get_freeze_count():
        gc.freeze()  # the libraries' objects stay, and collecting after each trial need not walk them
    folder = _node_folder()
    scratch = Path(tempfile.mkdtemp(dir=folder))
    link = _Link(site, scratch)
    node = ray.get_runtime_context().get_node_id()
    try:
        link.send(Started(node))
        if mismatch := version_mismatch(site.versions):
            link.send(Failed(mismatch, "environment"))
            return
        torch.set_num_threads(site.threads)
        torch.set_flush_denormal(True)
        torch.distributions.Distribution.set_default_validate_args(False)  # each check would wait for the GPU
        # A CPU trial on a GPU node still sees the cards, so Ray's grant decides.
        device = torch.device("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu")
        plugins.activate(job.plugins)
        copied: list[str] = []
        files = {
            name: _fetch(blob, site, scratch if name in (SNAPSHOT, KEPT) else folder, copied)
            for name, blob in job.files.items()
        }
        link.snapshot = files.pop(SNAPSHOT, None)
        (out := scratch / "out").mkdir()
        record = stages.run(job.kind, stages.Context(job.params, files, out, device, link, site.precision))
        record |= {
            "seconds": time.perf_counter() - link.began,
            "node": node[:8],
            "device": device.type,
            "copied": copied,
        }
        for path in sorted(out.iterdir()):
            link.queue(path, path.name)
        link.send(Done(record))
    except Exception as error:
        link.waiting = []
        link.send(_failure(error))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        gc.collect()  # a network's hooks make cycles, which would hold its tensors through the next trials
        if torch.cuda.is_initialized():  # trials share cards, so give back what this one held
            torch.cuda.empty_cache()
