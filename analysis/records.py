"""What a study records for the analysis besides predictions: trials, learning curves and notes."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, field_serializer, field_validator

from search_spaces.catalogue import Settings

if TYPE_CHECKING:
    import optuna

CORRUPTIONS = ("blur", "noise", "brightness", "contrast", "jpeg", "resolution")
UNCHANGED = "unchanged"
# The name of the split that has each corruption at each severity.
SEVERITIES = {(name, step): f"{name} {step}" if step else UNCHANGED for name in CORRUPTIONS for step in range(6)}
TrialState = Literal["running", "complete", "pruned", "failed", "interrupted"]
HISTORY_COLUMNS = ("trial", "fold", "epoch", "loss", "score")
EpochRow = dict[str, float | None]  # epoch, loss, score, and what the output logged
# Only "settings" is a trial's own fault. The next run tries the others again.
Cause = Literal["settings", "gpu_memory", "crash", "disk", "environment"]


def rank_of(sign: int, score: float, nll: float | None) -> tuple[float, float]:
    """By the score, and then by the NLL. Scores that differ only by rounding are a tie."""
    return float(f"{sign * score:.12g}"), math.inf if nll is None or math.isnan(nll) else nll


class Trial(BaseModel):
    number: int
    settings: Settings
    params: Settings  # what Optuna drew
    distributions: dict[str, str]  # of those, in Optuna's JSON
    state: TrialState = "running"
    value: float = math.nan  # on validation rows; a pruned trial has its best so far
    nll: float | None = None  # on validation rows, of a complete trial
    seconds: float = 0.0
    curve: list[tuple[int, float]] = []  # a step of its pruner's (see docs/run-folder.md), and the score then
    best_epoch: int = 0  # of a complete fit
    epochs: list[EpochRow] = []  # of a pruned or failed fit. A complete one's are in its stage's history.
    ended: float | None = None  # in Unix time
    stage: str = ""  # its key, once the trial is complete
    reason: str = ""
    cause: Cause = "settings"
    traceback: str = ""

    @field_validator("value", mode="before")
    @classmethod
    def _null_is_nan(cls, value: float | None) -> float:
        return math.nan if value is None else value

    @field_serializer("value")
    def _nan_is_null(self, value: float) -> float | None:
        return None if math.isnan(value) else value

    def rank(self, sign: int) -> tuple[float, float, int]:
        """The lower the better. The earlier wins if the NLL ties too."""
        return *rank_of(sign, self.value, self.nll), self.number

    def for_optuna(self, sign: int = 1) -> "optuna.trial.FrozenTrial":
        import optuna

        states = {"complete": optuna.trial.TrialState.COMPLETE, "pruned": optuna.trial.TrialState.PRUNED}
        return optuna.trial.create_trial(
            state=states.get(self.state, optuna.trial.TrialState.FAIL),
            value=sign * self.value if self.state in states else None,
            params=self.params,
            distributions={
                name: optuna.distributions.json_to_distribution(text) for name, text in self.distributions.items()
            },
            intermediate_values=dict(self.curve),
            user_attrs={"number": self.number, "seconds": self.seconds, "reason": self.reason},
        )


def best_trial(trials: Iterable[Trial], sign: int) -> Trial | None:
    """Of the complete ones. `sign` is 1 if lower scores are better, else -1."""
    complete = (trial for trial in trials if trial.state == "complete")
    return min(complete, key=lambda trial: trial.rank(sign), default=None)


def state_in_words(state: str, at_rest: bool = False) -> str:
    """A variant's. `at_rest` if its study is not running."""
    if at_rest and state in ("waiting", "searching", "fitting"):
        return "unfinished"
    return "stopped early" if state == "stopped" else state


class Status(BaseModel):
    """Of a study."""

    state: Literal["running", "complete", "failed", "stopped"]
    text: str


class History(BaseModel):
    """A value for each epoch."""

    loss: list[float]
    score: list[float | None]  # None where the epoch was not scored
    best_epoch: int  # counted from 1
    out_of_time: bool = False  # a time limit set its length, and the last epoch may not be whole
    terms: dict[str, list[float | None]] = {}  # that the output logged

    def rows(self) -> list[EpochRow]:
        columns: dict[str, Sequence[float | None]] = {"loss": self.loss, "score": self.score, **self.terms}
        return [
            {"epoch": epoch + 1} | {name: values[epoch] for name, values in columns.items()}
            for epoch in range(len(self.loss))
        ]


class Note(BaseModel):
    """Something to beware of. `details` may name rows, files or patients, so a shareable report leaves it out."""

    text: str
    details: str = ""
    is_warning: bool = True  # else it only says which safe reading of the data was taken

    def __str__(self) -> str:
        return f"{self.text}: {self.details}" if self.details else f"{self.text}."
