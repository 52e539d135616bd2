"""What a metric is. One function scores the rows as they are and any resample of them."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np

from analysis.metrics import weighted
from analysis.predictions import Floats, Scored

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
    resampled: Resampling

    def __call__(self, scored: Scored) -> float:
        return float(self.resampled(scored, np.ones((1, len(scored.y))))[0])


def mean_of(values: Callable[[Scored], Floats]) -> Resampling:
    """For a score that is a mean over rows, and over targets if `values` has them."""
    return lambda scored, counts: weighted.mean(values(scored).reshape(len(scored.y), -1).mean(axis=1), counts)
