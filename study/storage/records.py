"""The JSON files of a run folder. docs/run-folder.md describes the format. A trial's record is in `analysis`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field

from analysis.formats import duration
from analysis.records import Note, Status, TrialState
from search_spaces.catalogue import Settings
from search_spaces.common.errors import InputError, count
from search_spaces.common.files import write_atomically
from search_spaces.schema import Setup, Spec
from study.data.dataset import Frame
from study.data.images.decoding import READING, Decoding
from study.data.tables.inputs import InputColumn
from trainables.configs import StageKind, StageParams
from trainables.messages import StageResult

FORMAT = 3
NO_OUTLIERS = "e3b0c44298fc1c14"  # the digest of nothing


class VariantRecord(BaseModel):
    definition: Settings  # all that must stay as it is for its trials to be comparable
    searches: list[str] = []  # that belong to this definition


class DataRecord(BaseModel):
    rows: int
    names: list[str]  # of the targets or classes
    decoding: Decoding
    inputs: list[InputColumn]
    views: int = 0  # the most images of one case, if rows are gathered into cases
    grouped: bool
    repeats: bool
    dropped: dict[str, int]
    warnings: list[Note]

    @property
    def row_kind(self) -> str:
        return Frame(self.decoding, self.inputs, self.views).row_kind


class SetupRecord(BaseModel):
    changes: Setup
    fingerprint: dict[str, str]
    decoding: Decoding
    inputs: list[InputColumn]


class Manifest(BaseModel):
    """run.json"""

    format: int = FORMAT
    spec: Spec
    fingerprint: dict[str, str]
    keyed_outliers: str = NO_OUTLIERS  # a run that began in format 1 has its outliers' digest in every key
    ensembles_fold: int = 0  # on which they are searched
    reading: int = READING  # the version of the rules by which its files were read
    environments: list[dict[str, str]]
    variants: dict[str, VariantRecord]
    left_out: dict[str, list[str]]
    data: DataRecord
    setups: dict[str, SetupRecord] = {}

    def under(self, setup: str) -> "Manifest":
        """As if that setup were the study's plain data."""
        if not setup:
            return self
        own = self.setups[setup]
        data = self.data.model_copy(update={"decoding": own.decoding, "inputs": own.inputs})
        return self.model_copy(
            update={"spec": self.spec.under(own.changes), "fingerprint": own.fingerprint, "data": data}
        )


class StageRecord(StageResult):
    """stages/KEY/stage.json"""

    kind: StageKind
    label: str
    fold: int
    params: StageParams
    held_out: str | None = None  # the set that it was for; None in format 1, whose stages served all sets at once
    checksums: dict[str, str] = Field(default_factory=dict)  # SHA-256 of each of its files; format 1 has none


class FoldStages(BaseModel):
    """The keys of one finished fold's stages."""

    predictions: str
    model: str
    network: str
    lineage: list[str]
    other_sets: dict[str, str] = {}  # the predictions of each set that has a stage of its own
    pending_sets: list[str] = []  # that are still to be predicted


class BestTrial(BaseModel, from_attributes=True):
    number: int
    value: float
    settings: Settings


class VariantProgress(BaseModel):
    id: str
    label: str
    state: Literal["waiting", "searching", "fitting", "done", "stopped", "failed"]  # stopped early, by racing
    failure: str | None
    search: str | None
    later_searches: dict[int, str] = {}  # by fold, if each has its own
    budget: int
    trials: dict[TrialState, int]
    best: BestTrial | None
    folds: dict[int, FoldStages]
    warnings: list[str]

    @property
    def notes(self) -> list[str]:
        return [self.failure, *self.warnings] if self.failure else self.warnings

    @property
    def ended_trials(self) -> int:
        return sum(number for state, number in self.trials.items() if state != "running")

    def folds_due(self, spec: Spec) -> int:
        return len(self.folds) if self.state == "stopped" else spec.protocol.folds


class StageProgress(BaseModel):
    label: str
    share: float


class Progress(BaseModel):
    """progress.json"""

    variants: list[VariantProgress] = []
    running: list[StageProgress] = []
    starting: bool = False
    waiting_for: str = ""  # a node, with the autoscaler's reason
    complete: bool = False
    budget: int = 0  # trials for each variant, which a time limit may have lowered
    asked: tuple[int, float | None] | None = None  # the spec's trials and time limit when that budget was set
    seconds: float = 0.0
    seconds_left: float | None = None

    def state(self, running: bool) -> Literal["running", "complete", "failed", "stopped"]:
        if running or self.complete:
            return "running" if running else "complete"
        ended = self.variants and all(each.state in ("done", "stopped", "failed") for each in self.variants)
        return "failed" if ended else "stopped"

    def in_words(self, running: bool) -> str:
        failed = sum(each.state == "failed" for each in self.variants)
        return {
            "failed": f"finished, but {failed} of {count(len(self.variants), 'variant')} failed",
            "stopped": "stopped before its end; the same `study run` resumes it",
        }.get(state := self.state(running), state)

    def totals(self, spec: Spec) -> str:
        variants = self.variants
        left = f" so far, about {duration(self.seconds_left)} left" if self.seconds_left else ""
        return (
            f"{sum(each.ended_trials for each in variants)}/{sum(each.budget for each in variants)} trials, "
            f"{sum(len(each.folds) for each in variants)}/{sum(each.folds_due(spec) for each in variants)} folds, "
            f"{duration(self.seconds)}{left}"
        )

    def status(self, running: bool, spec: Spec) -> Status:
        state, now = self.state(running), self if running else self.at_rest()
        words = "finished" if state == "complete" else self.in_words(running)
        waiting = f" Waiting for {now.waiting_for}" if now.waiting_for else ""
        return Status(state=state, text=f"{words[0].upper()}{words[1:]}. {now.totals(spec)}.{waiting}")

    def at_rest(self) -> Self:
        """As it is when no driver runs."""
        return self.model_copy(update={"running": [], "seconds_left": None, "starting": False, "waiting_for": ""})


class MirrorClaim(BaseModel):
    """mirror.json, in a mirror: who writes it."""

    format: int = 1
    writer: str  # a random name, new for each `study run`
    time: float  # of its last sign of life
    running: bool


class MirrorLedger(BaseModel):
    """.mirrored.json, in a run folder."""

    writers: list[str] = []  # all that have written a mirror from this folder, or from the one that it continues
    sent: dict[str, tuple[int, int]] = {}  # by the last of them: each file's size and time of change


R = TypeVar("R", bound=BaseModel)


def write_record(path: Path, record: BaseModel) -> None:
    """pydantic's own JSON would lose an infinite setting, and refuse a path that is not UTF-8."""
    write_atomically(path, json.dumps(record.model_dump(by_alias=True), indent=1, default=str).encode())


def read_record(path: Path, kind: type[R], migrate: Callable[[Any], Any] = lambda stored: stored) -> R:
    try:
        return kind.model_validate(migrate(json.loads(path.read_bytes())))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError):
        remedy = "Restore it from a copy of the run folder" if kind is Manifest else "`study run` makes it again"
        raise InputError(f"{path}: this file is damaged. {remedy}.") from None
