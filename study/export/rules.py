"""What turns a prediction into an answer: an interval or a set of classes, and whether to refer the case."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.metrics import sureness
from analysis.weighted import Floats

BLANK, UNFAMILIAR, UNCERTAIN = "blank image", "unlike the training images", "too uncertain"


@dataclass(frozen=True)
class Outcome:
    """What the model makes of some images."""

    prediction: Any
    distance: Floats
    blank: NDArray[np.bool_]


@dataclass(frozen=True)
class Rules:
    level: float
    conformal: float  # the largest nonconformity that an interval or a set includes
    confidence_function: str
    max_distance: float
    min_sureness: float | None = None  # None refers nothing for its uncertainty

    def familiar(self, outcome: Outcome) -> NDArray[np.bool_]:
        return (outcome.distance <= self.max_distance) & ~outcome.blank

    def reasons(self, outcome: Outcome) -> NDArray[np.str_]:
        """Why each case is referred, or an empty text. Whatever is not a number is referred."""
        least = -np.inf if self.min_sureness is None else self.min_sureness
        sure = sureness(outcome.prediction, self.confidence_function) >= least
        return np.select([outcome.blank, ~self.familiar(outcome), ~sure], [BLANK, UNFAMILIAR, UNCERTAIN], "")

    def interval(self, prediction: Any) -> tuple[Floats, Floats]:
        return prediction.mean - self.conformal * prediction.std, prediction.mean + self.conformal * prediction.std

    def class_sets(self, prediction: Any) -> NDArray[np.bool_]:
        """(rows, classes). The likeliest class is always in, which can only raise the coverage."""
        logs = prediction.log_probabilities
        return (-logs <= self.conformal) | (logs == logs.max(axis=1, keepdims=True))

    def covers(self, prediction: Any, y: NDArray[Any]) -> NDArray[np.bool_]:
        if y.ndim == 1:
            return self.class_sets(prediction)[np.arange(len(y)), y]
        low, high = self.interval(prediction)
        return np.asarray(((low <= y) & (y <= high)).all(axis=1))
