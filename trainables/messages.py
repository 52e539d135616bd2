"""What the driver and a worker send each other. It imports no heavy library."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trainables.plugins import Plugin

CHUNK_BYTES = 2**26  # files cross the network in pieces of this size
SNAPSHOT, KEPT = "snapshot", "kept"


@dataclass(frozen=True)
class Blob:
    """A file on the driver's disk. `key` changes when its content does, so other nodes can keep a copy."""

    key: str
    path: str
    size: int


@dataclass(frozen=True, repr=False)
class Job:
    kind: str
    params: Mapping[str, Any]
    files: Mapping[str, Blob]
    plugins: tuple[Plugin, ...] = ()
    whole_card: bool = False

    def __deepcopy__(self, memo: Any) -> "Job":
        return self  # Tune copies a trial's config many times


@dataclass(frozen=True)
class Started:
    node: str


@dataclass(frozen=True)
class Progress:
    share: float
    score: float | None


@dataclass(frozen=True)
class Piece:
    """Bytes of an output file, of the SNAPSHOT, or of the growing output that is KEPT with it."""

    name: str
    data: bytes
    offset: int
    last: bool


@dataclass(frozen=True)
class Done:
    record: dict[str, Any]


@dataclass(frozen=True)
class Failed:
    """`cause` is settings, gpu_memory, crash, disk or environment. Only the first is the trial's own fault."""

    reason: str
    cause: str = "settings"
    traceback: str = ""


Message = Started | Progress | Piece | Done | Failed


@dataclass(repr=False)
class Parcel:
    """Carries messages through a Tune report. Both sides empty it, as Tune keeps and copies every last result."""

    messages: list[Message] = field(default_factory=list)

    def take(self) -> list[Message]:
        messages, self.messages = self.messages, []
        return messages
