"""A worker's side of its talk with the driver: progress, snapshots and files, as messages."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from trainables.messages import CHUNK_BYTES, KEPT, SNAPSHOT, Chunk, Message, Parcel, Step
from trainables.models import weights
from trainables.training.monitor import Monitor

PROGRESS_SECONDS = 1.0  # between reports that carry no score


class Link(Monitor):
    """Sends a stage's progress and files to the driver. `report` returns once the driver has read the parcel."""

    def __init__(
        self,
        report: Callable[[Parcel], None],
        scratch: Path,
        snapshot_seconds: float,
        is_asked_to_save: Callable[[], bool],
    ) -> None:
        self.is_asked_to_save = is_asked_to_save
        self.report, self.scratch, self.snapshot_seconds = report, scratch, snapshot_seconds
        self.snapshot: Path | None = None
        self.kept_bytes, self.began = 0, time.perf_counter()
        self.waiting: list[Message] = []
        self.reported = self.saved = self.asked = time.monotonic()

    def send(self, *messages: Message) -> None:
        parcel, self.waiting = Parcel([*self.waiting, *messages]), []
        self.report(parcel)
        parcel.take()
        self.reported = time.monotonic()

    def queue(self, path: Path, name: str, start: int = 0) -> None:
        """Small files ride with the next message."""
        size = path.stat().st_size
        with path.open("rb") as file:
            file.seek(start)
            for offset in range(start, max(size, 1), CHUNK_BYTES):
                if sum(len(piece.data) for piece in self.waiting if isinstance(piece, Chunk)) >= CHUNK_BYTES // 2:
                    self.send()
                self.waiting.append(Chunk(name, file.read(CHUNK_BYTES), offset, offset + CHUNK_BYTES >= size))

    def progress(self, share: float, score: float | None = None) -> None:
        if score is not None or time.monotonic() - self.reported > PROGRESS_SECONDS:
            self.send(Step(share, score))

    def trained(self, step: Step) -> None:
        """An epoch with no score can wait for the next message."""
        self.waiting.append(replace(step, seconds=time.perf_counter() - self.began))
        if step.score is not None or time.monotonic() - self.reported > PROGRESS_SECONDS:
            self.send()

    def glanced(self, step: Step) -> None:
        self.trained(step)

    def recall(self, steps: Sequence[Step]) -> None:
        self.send(*steps)

    def snapshot_due(self) -> bool:
        now = time.monotonic()
        if now - self.saved >= self.snapshot_seconds:
            return True
        if now - self.asked < PROGRESS_SECONDS:
            return False
        self.asked = now
        return self.is_asked_to_save()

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
