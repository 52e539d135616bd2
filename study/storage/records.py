"""The JSON files of a run folder. docs/run-folder.md describes the format. A trial's record is in `analysis`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field

from analysis.formats import duration
from analysis.records import Note, Status, TrialState
from search_spaces.catalogue import Settings
from search_spaces.common.errors import DamagedFileError, InputError, count
from search_spaces.common.files import write_atomically
from search_spaces.data_schema import Setup
from search_spaces.schema import Spec
from study.data.dataset import Intake
from study.data.images.decoding import READING
from study.migrations import FORMAT
from trainables.configs import StageKind, StageParams
from trainables.extension.registry import METHOD_KINDS
from trainables.messages import StageResult

# A stopped variant has ended with fewer folds than the others, and takes no part in the verdict.
VariantState = Literal["waiting", "searching", "fitting", "done", "stopped", "failed"]
# The entries of a variant's definition that are no settings.
SOURCE_NAMES = {kind: f"the plug-in of its {kind}" for kind in (*METHOD_KINDS, "space")} | {
    "weights": "the weights file"
}
SETUP_NAME, REDONE_NAME = "its setup", "how often its methods were trained again"


class VariantRecord(BaseModel):
    definition: Settings  # all that must stay as it is for its trials to be comparable
    searches: list[str] = []  # that belong to this definition


class DataRecord(BaseModel):
    rows: int
    names: list[str]  # of the targets or classes
    intake: Intake
    grouped: bool
    grouped_by: list[str] = []  # the signs of a patient, each as it follows "by"
    default_positive: str | None = None  # the positive class, where the spec names none
    fixed_parts: list[str] = []  # of train, validation and test, where the data has a split of its own
    repeats: bool
    dropped: dict[str, int]
    warnings: list[Note]


class SetupRecord(BaseModel):
    changes: Setup
    fingerprint: dict[str, str]
    intake: Intake


class Manifest(BaseModel):
    """run.json"""

    format: int = FORMAT  # of the release that trained it
    spec: Spec
    fingerprint: dict[str, str]
    ensembles_fold: int = 0  # on which they are searched
    folds_pick_epochs: bool = False  # each on its own validation rows, as no search came before them
    default_confidence: str | None = None  # where the spec names none
    began_near_defaults: bool = True  # the networks' searches did
    reading: int = READING  # the version of the rules by which its files were read
    environments: list[dict[str, str]]
    hub_commits: dict[str, str] = {}  # of the backbones that came from the hub
    variants: dict[str, VariantRecord]
    redone: dict[str, int] = {}  # how often each method was trained again
    left_out: dict[str, list[str]]
    data: DataRecord
    setups: dict[str, SetupRecord] = {}

    @property
    def is_of_this_release(self) -> bool:
        return self.format == FORMAT

    def under(self, setup: str) -> "Manifest":
        """As if that setup were the study's plain data."""
        if not setup:
            return self
        own = self.setups[setup]
        data = self.data.model_copy(update={"intake": own.intake})
        return self.model_copy(
            update={"spec": self.spec.under(own.changes), "fingerprint": own.fingerprint, "data": data}
        )


class StageRecord(StageResult):
    """stages/KEY/stage.json"""

    kind: StageKind
    label: str
    fold: int
    params: StageParams
    checksums: dict[str, str] = Field(default_factory=dict)  # SHA-256 of each of its files

    @property
    def was_cut_short(self) -> bool:
        """Whether a time limit ended a fit that was to have another length. `auto` under `decay` asks for none."""
        settings = self.params.network.settings
        fills_its_time = (settings.get("epochs"), settings.get("schedule")) == ("auto", "decay")
        return bool(self.history and self.history.out_of_time) and not fills_its_time

    @property
    def was_starved(self) -> bool:
        """Whether a fit that was to fill its time had no more than one epoch in it."""
        history = self.history
        return bool(history and history.out_of_time and len(history.loss) == 1) and not self.was_cut_short


class FoldStages(BaseModel):
    """The keys of one finished fold's stages."""

    predictions: str
    model: str
    network: str
    lineage: list[str]


class BestTrial(BaseModel, from_attributes=True):
    number: int
    value: float
    settings: Settings


class VariantProgress(BaseModel):
    id: str
    label: str
    state: VariantState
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
    job: str = ""  # the Slurm job that last ran it
    earlier_seconds: float = 0.0  # of earlier commands
    seconds: float = 0.0  # of this one, in all the turns that its job has had
    seconds_left: float | None = None

    def state(self, running: bool) -> Literal["running", "complete", "failed", "stopped"]:
        if running:
            return "running"
        if self.complete:
            return "complete"
        ended = [variant.state in ("done", "stopped", "failed") for variant in self.variants]
        has_failures = any(variant.state == "failed" for variant in self.variants)
        return "failed" if has_failures and all(ended) else "stopped"

    def in_words(self, running: bool) -> str:
        state = self.state(running)
        if state == "failed":
            failed = sum(variant.state == "failed" for variant in self.variants)
            return f"finished, but {failed} of {count(len(self.variants), 'variant')} failed"
        if state == "stopped":
            return "stopped before its end; the same `study run` resumes it"
        return state

    def totals(self, spec: Spec) -> str:
        trials = sum(variant.ended_trials for variant in self.variants)
        budget = sum(variant.budget for variant in self.variants)
        folds = sum(len(variant.folds) for variant in self.variants)
        folds_due = sum(variant.folds_due(spec) for variant in self.variants)
        left = f" so far, about {duration(self.seconds_left)} left" if self.seconds_left else ""
        taken = duration(self.earlier_seconds + self.seconds)
        return f"{trials}/{budget} trials, {folds}/{folds_due} folds, {taken}{left}"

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
    write_atomically(path, json.dumps(record.model_dump(), indent=1, default=str).encode())


def read_record(path: Path, kind: type[R], migrate: Callable[[Any], Any] = lambda stored: stored) -> R:
    try:
        return kind.model_validate(migrate(json.loads(path.read_bytes())))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError):
        remedy = "Restore it from a copy of the run folder" if kind is Manifest else "`study run` makes it again"
        raise DamagedFileError(f"{path}: this file is damaged.", f"{remedy}.") from None
