"""How long a fit trains, and which epoch it keeps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from search_spaces.budget import LEAST_STEPS, USUAL_EPOCHS

MOST_EPOCHS = 200

WINDOW_SHARE, LEAST_WINDOW = 0.25, 3  # of the epochs so far, in which there must be a gain
LEAST_GAIN = 0.005  # of the error that is left, or in nats of the NLL


class Epoch(NamedTuple):
    loss: float
    score: float  # on validation rows; NaN if they were not looked at
    nll: float  # breaks ties


@dataclass(frozen=True)
class Stopping:
    """`last_epoch`, if not 0, is a length that another fold has found: train that long, and keep the last weights."""

    settings: Mapping[str, Any]
    steps_in_epoch: int
    sign: int  # -1 if a higher score is better; such scores are at most 1
    last_epoch: int = 0

    @property
    def automatic(self) -> bool:
        return self.settings["epochs"] == "auto" and self.settings.get("schedule") != "one_cycle"

    @property
    def horizon(self) -> int:
        """The epochs that the rate's schedule spans."""
        if self.settings["epochs"] != "auto":
            return self.settings["epochs"]
        return MOST_EPOCHS if self.automatic else USUAL_EPOCHS

    def best_epoch(self, log: Sequence[Epoch]) -> int:
        """Counted from 1."""
        if self.last_epoch:
            return len(log)
        return 1 + min(range(len(log)), key=lambda epoch: (self.sign * log[epoch].score, log[epoch].nll))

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
