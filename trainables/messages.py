"""What the driver and a worker send each other. It imports no heavy library."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from analysis.records import Cause, EpochRow, History
from trainables.configs import FittedConfig, StageKind, StageParams
from trainables.extension.caller_methods import CallerMethod
from trainables.extension.plugins import Plugin

CHUNK_BYTES = 2**26  # files cross the network in pieces of this size
SNAPSHOT, KEPT = "snapshot", "kept"
# The files that stages write.
NETWORK, MEMBERS, ENCODER = "network.safetensors", "members.f32", "encoder.safetensors"
FEATURES, PREDICTIONS = "images.npy", "predictions.npz"


@dataclass(frozen=True)
class DriverFile:
    """A file on the driver's disk. `key` changes when its content does, so other nodes can keep a copy."""

    key: str
    path: str
    size: int


@dataclass(frozen=True)
class Allowance:
    """The time that a stage may take, with the predictions that follow from it."""

    seconds: float
    predicted_rows: int = 0
    issued: float = field(default_factory=time.time)

    def seconds_left(self) -> float:
        """A worker takes some to start. Its clock may be wrong, so that counts only up to half of them."""
        return self.seconds - min(max(time.time() - self.issued, 0), self.seconds / 2)


@dataclass(frozen=True, repr=False)
class Job:
    """`files` names these, as far as the stage needs them:

    images: a .npy array of images or features. rows, held_out: .npz with each split's index and inputs; only `rows` has
    targets. masks: a .npy array of those rows'. imagenet, encoder, network, refit<n>: weights.
    members, kept: an ensemble's.
    """

    kind: StageKind
    params: StageParams
    files: Mapping[str, DriverFile] = field(default_factory=dict)
    plugins: Sequence[Plugin | CallerMethod] = ()
    constants: list[float] = field(default_factory=list)  # that its model found on validation rows
    precision: str = "auto"
    whole_card: bool = False
    allowance: Allowance | None = None
    # A test has its models' files as network<n> and members<n>. Its splits are one set's name, or else corruptions.
    models: Sequence[FittedConfig] = ()
    splits: Sequence[str] = ()
    degrades: bool = False

    def __deepcopy__(self, memo: Any) -> "Job":
        return self  # Tune copies a trial's config many times


@dataclass(frozen=True)
class Started:
    node: str


@dataclass(frozen=True)
class Step:
    """`share` of the work is done. After an epoch of a fit it has the validation score."""

    share: float
    score: float | None
    epochs: float = 0.0  # that it has trained for
    logged: Mapping[str, float | None] = field(default_factory=dict)  # the epoch's mean loss, and the output's terms
    seconds: float = field(default=0.0, compare=False)  # that the stage has taken

    def row(self) -> EpochRow:
        return {"epoch": self.epochs, "loss": None, "score": self.score, **self.logged}


@dataclass(frozen=True)
class Chunk:
    """Bytes of an output file, of the SNAPSHOT, or of the growing output that is KEPT with it."""

    name: str
    data: bytes
    offset: int
    last: bool


class StageResult(BaseModel):
    """What a finished stage found, and where it ran. Each kind of stage fills only some."""

    value: float | None = None  # the objective on validation rows
    nll: float | None = None  # on them too
    constants: list[float] = []
    stretched: bool = False  # whether they scale its spread
    tta: list[str] = []  # the changed copies of an image that it also predicts from
    warnings: list[str] = []
    history: History | None = None
    precision: str = ""
    members: int = 0
    seconds_per_image: float = 0.0
    seconds: float = 0.0
    node: str = ""
    device: str = ""
    copied: list[str] = []  # the keys of the files that it fetched from the driver


@dataclass(frozen=True)
class Failed:
    reason: str
    cause: Cause = "settings"
    traceback: str = ""


Message = Started | Step | Chunk | StageResult | Failed


@dataclass(repr=False)
class Parcel:
    """Carries messages through a Tune report. Both sides empty it, as Tune keeps and copies every last result."""

    messages: list[Message] = field(default_factory=list)

    def take(self) -> list[Message]:
        messages, self.messages = self.messages, []
        return messages
