"""The two Ray Tune trainables: any stage of a study, and one model in a user's own Tuner."""

import gc
import socket
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import ray
import torch
from ray import tune
from ray.experimental import internal_kv
from torch import Tensor

from search_spaces.common.files import make_private, write_atomically
from trainables import devices, node_folder
from trainables.checkup import NodeFacts, node_facts
from trainables.messages import CHUNK_BYTES, KEPT, MEMBERS, SNAPSHOT, DriverFile, Job
from trainables.models import weights
from trainables.stages.context import Context
from trainables.stages.worker import Node, run_job, run_stage
from trainables.training.monitor import Monitor


@dataclass(frozen=True)
class WorkerOptions:
    """What all trials of one study share."""

    driver_node: str
    file_server: Any  # the actor that serves the driver's files to other nodes; None on one machine
    versions: Mapping[str, str]
    snapshot_seconds: float
    threads: int

    def download(self, file: DriverFile) -> Iterator[bytes]:
        try:
            for offset in range(0, file.size, CHUNK_BYTES):
                yield ray.get(self.file_server.read.remote(file.path, offset, CHUNK_BYTES))
        except ray.exceptions.RayError as error:
            raise ConnectionError(error) from None


def _request_key() -> bytes:
    return f"uq-study/save/{ray.get_runtime_context().get_job_id()}".encode()


def ask_to_save() -> None:
    """From now on, each of this driver's stages saves a snapshot whenever it can."""
    internal_kv._internal_kv_put(_request_key(), b"1")


def _is_asked_to_save() -> bool:
    return internal_kv._internal_kv_exists(_request_key())


def _node_name() -> str:
    return f"{ray.util.get_node_ip_address()} ({socket.gethostname()})"


def describe_node(versions: Mapping[str, str]) -> NodeFacts:
    return node_facts(versions, _node_name())


@contextmanager
def trial_node(threads: int = 0) -> Iterator[Node]:
    """Sets this worker up for one trial, and gives back what the trial held. By default each core has a thread."""
    if not gc.get_freeze_count():
        gc.freeze()  # the libraries' objects stay, and collecting after each trial need not walk them
    torch.set_num_threads(threads or max(int(tune.get_context().get_trial_resources().head_cpus), 1))
    torch.set_flush_denormal(True)
    torch.distributions.Distribution.set_default_validate_args(False)  # each check would wait for the GPU
    context = ray.get_runtime_context()
    folder = node_folder.copies_folder()
    make_private(folder.parent)  # it holds copies of the images, inside a folder that Ray opens to all
    node_folder.keep_while_alive(folder)
    folder.mkdir(exist_ok=True)
    # A CPU trial on a GPU node still sees the cards, so Ray's grant decides.
    cards = devices.find_cards() if ray.get_gpu_ids() and not devices.pretends() else devices.Cards([])
    device = torch.device("cuda" if cards.usable else "cpu")
    try:
        yield Node(context.get_node_id(), _node_name(), folder, device, card_problem=cards.problem)
    finally:
        gc.collect()  # a network's hooks make cycles, which would hold its tensors through the next trials
        if torch.cuda.is_initialized():  # trials share cards
            torch.cuda.empty_cache()


def stage_trainable(config: Mapping[str, Job], options: WorkerOptions) -> None:
    """Every outcome is a message, as Tune passes on an exception without its text."""
    with trial_node(options.threads) as node:
        node = replace(node, is_asked_to_save=_is_asked_to_save)
        if node.id != options.driver_node:
            node = replace(node, download=options.download)
        failed = run_job(
            config["job"],
            node,
            lambda parcel: tune.report({"parcel": parcel}),
            options.versions,
            options.snapshot_seconds,
        )
    if failed and failed.cause != "settings" and node.device.type == "cuda":
        raise RuntimeError(failed.reason)  # CUDA may stay broken in this process, and now Tune will not reuse it


class _TuneMonitor(Monitor):
    """Reports each epoch to Tune, with a checkpoint. The last epoch's report waits for the final score."""

    scores_members = True

    def __init__(self, folder: Path, objective: str, sign: int) -> None:
        self.folder, self.objective, self.sign = folder, objective, sign
        self.can_checkpoint = _reaches_storage()

    def progress(self, share: float, score: float | None = None) -> None:
        if score is not None and share < 1:
            self.report(score)

    def report(self, score: float) -> None:
        checkpoint = tune.Checkpoint.from_directory(self.folder) if self.can_checkpoint else None
        tune.report({"score": self.sign * score, self.objective: score}, checkpoint=checkpoint)

    def snapshot_due(self) -> bool:
        return self.can_checkpoint

    def save_snapshot(self, tensors: Mapping[str, Tensor], output: Path | None = None) -> None:
        """The growing output lies in the folder already. The last snapshot may still be mapped, so it is replaced."""
        write_atomically(self.folder / SNAPSHOT, weights.to_bytes(tensors))

    def last_snapshot(self) -> dict[str, Tensor] | None:
        return weights.load(self.folder / SNAPSHOT) if (self.folder / SNAPSHOT).exists() else None


def _reaches_storage() -> bool:
    """Tune fails a trial that reports a checkpoint from a node that cannot see the Tuner's storage_path."""
    try:
        tune.get_context().get_storage()._check_validation_file()
    except RuntimeError:
        warnings.warn("This node cannot see the Tuner's storage_path, so its trials save no checkpoints.", stacklevel=1)
        return False
    return True


def model_trainable(context: Context, sign: int) -> None:
    """Runs a fit or an ensemble from the trial's checkpoint, if it has one. `context.out` is an empty folder."""
    files, out = dict(context.files), context.out / "checkpoint"
    out.mkdir()
    checkpoint = tune.get_checkpoint()
    if checkpoint:
        checkpoint.to_directory(out)
        if (out / MEMBERS).exists():
            files[KEPT] = (out / MEMBERS).rename(context.out / KEPT)
    monitor = _TuneMonitor(out, context.params.objective, sign)
    monitor.report(cast(float, run_stage(replace(context, files=files, out=out, monitor=monitor)).value))
