"""What a metric is. One function scores the rows as they are and any resample of them."""

import math
import threading
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

import numpy as np

from analysis.metrics import weighted
from analysis.predictions import Floats, Scored

T = TypeVar("T")
Resampling = Callable[[Scored, Floats], Floats]  # counts (resamples, rows) -> (resamples,)


@dataclass(frozen=True)
class Column:
    """How a score is shown."""

    label: str
    _: KW_ONLY
    sign: int = 1  # 1 if lower is better, -1 if higher is, 0 if neither
    unit: str | None = ""  # None stands for the target's unit
    bounds: tuple[float, float] = (0, math.inf)
    meaning: str = ""  # for a reader who does not know the label


@dataclass(frozen=True)
class Metric(Column):
    """`support` is for a share, such as a sensitivity: the number of cases that it is a share of."""

    resampled: Resampling
    support: Resampling | None = None
    floor: Callable[[Scored], float] | None = None  # what a perfect model would score on these rows, if not 0

    def __call__(self, scored: Scored) -> float:
        return float(self.resampled(scored, np.ones((1, len(scored.y))))[0])


def every_row(scored: Scored, counts: Floats) -> Floats:
    return counts.sum(axis=1)


def ratio(top: Floats, bottom: Floats, undefined: float = math.nan) -> Floats:
    return np.divide(top, bottom, out=np.full(np.shape(top), undefined, float), where=bottom > 0)


def shared(function: Callable[[Scored, Floats], T]) -> Callable[[Scored, Floats], T]:
    """For a costly step that several metrics take in turn, on the same rows and the same resamples."""
    last = threading.local()

    def remembered(scored: Scored, counts: Floats) -> T:
        if getattr(last, "scored", None) is not scored or last.counts is not counts:
            last.result, last.scored, last.counts = function(scored, counts), scored, counts
        return last.result

    return remembered


def mean_of(values: Callable[[Scored], Floats]) -> Resampling:
    """For a score that is a mean over rows, and over targets if `values` has them."""
    return lambda scored, counts: weighted.mean(values(scored).reshape(len(scored.y), -1).mean(axis=1), counts)


def finite_mean(values: Any) -> float:
    known = np.asarray(values, float)[np.isfinite(values)]
    return float(known.mean()) if len(known) else math.nan
