"""How long a fit trains, and which epoch it keeps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from search_spaces.budget import LEAST_STEPS, USUAL_EPOCHS

MOST_EPOCHS = 200
CHECKS = 12  # on validation rows under `decay`, whose early epochs are seldom the best

WINDOW_SHARE, LEAST_WINDOW = 0.25, 3  # of the epochs so far, in which there must be a gain
LEAST_GAIN = 0.005  # of the error that is left, or in nats of the NLL


class Epoch(NamedTuple):
    loss: float
    score: float  # on validation rows; NaN if they were not looked at
    nll: float  # breaks ties


def setbacks(log: Sequence[Epoch]) -> int:
    """How often the validation NLL was above its lowest until then."""
    nlls = [entry.nll for entry in log if not math.isnan(entry.nll)]
    return sum(nll > min(nlls[:place]) for place, nll in enumerate(nlls) if place)


@dataclass(frozen=True)
class Stopping:
    """`last_epoch`, if not 0, is a length that another fold has found: train that long, and keep the last weights."""

    settings: Mapping[str, Any]
    steps_in_epoch: int
    sign: int  # -1 if a higher score is better; such scores are at most 1
    last_epoch: int = 0
    ample_epochs: int = USUAL_EPOCHS

    @property
    def automatic(self) -> bool:
        return self.settings["epochs"] == "auto" and self.settings.get("schedule") not in ("one_cycle", "decay")

    @property
    def decays(self) -> bool:
        return self.settings.get("schedule") == "decay"

    @property
    def horizon(self) -> int:
        """The epochs that the rate's schedule spans."""
        if self.settings["epochs"] != "auto":
            return self.settings["epochs"]
        if self.automatic:
            return MOST_EPOCHS
        return self.ample_epochs if self.decays else USUAL_EPOCHS

    def is_checked(self, log: Sequence[Epoch], share_done: float) -> bool:
        """Whether the epoch that follows the log, and ends with that share of the fit done, is scored."""
        if share_done >= 1:
            return True
        if self.last_epoch:
            return len(log) + 1 >= self.last_epoch
        checks = sum(not math.isnan(entry.score) for entry in log)
        return not self.decays or bool(self.settings.get("patience")) or int(CHECKS * share_done) > checks

    def best_epoch(self, log: Sequence[Epoch]) -> int:
        """Counted from 1."""
        if self.last_epoch:
            return len(log)
        scored = (epoch for epoch, entry in enumerate(log) if not math.isnan(entry.score))
        return 1 + min(scored, key=lambda epoch: (self.sign * log[epoch].score, log[epoch].nll))

    def is_over(self, log: Sequence[Epoch]) -> bool:
        if self.last_epoch or not log or len(log) >= self.horizon:
            return len(log) >= (self.last_epoch or self.horizon)
        patience = self.settings.get("patience", 0)
        if patience:
            return len(log) - self.best_epoch(log) >= patience
        return self.automatic and len(log) * self.steps_in_epoch >= LEAST_STEPS and not self._is_gaining(log)

    def _is_gaining(self, log: Sequence[Epoch]) -> bool:
        window = max(round(WINDOW_SHARE * len(log)), LEAST_WINDOW)
        if len(log) <= window:
            return True
        errors, nlls = (
            [entry.score if self.sign > 0 else 1 - entry.score for entry in log],
            [entry.nll for entry in log],
        )
        before, now = min(errors[:-window]), min(errors[-window:])
        return now < before - LEAST_GAIN * abs(before) or min(nlls[-window:]) < min(nlls[:-window]) - LEAST_GAIN

    def share_done(self, log: Sequence[Epoch]) -> float:
        """Under `epochs: auto` this is a guess, which is 1 only at the end."""
        if self.automatic and not self.last_epoch:
            expected = max(USUAL_EPOCHS, math.ceil(1.1 * len(log)))
            return 1.0 if self.is_over(log) else len(log) / expected
        return len(log) / (self.last_epoch or self.horizon)
