"""What a metric is. One function scores the rows as they are and any resample of them."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

import numpy as np

from analysis.metrics import weighted
from analysis.predictions import Booleans, Floats, Scored

T = TypeVar("T")
Resampling = Callable[[Scored, Floats], Floats]  # counts (resamples, rows) -> (resamples,)
# From a weight for each row to their sum, and to the number of equal groups that they are worth: two numbers.
Tally = Callable[[Floats | Booleans], Floats]
Support = Callable[[Scored, Tally], Floats]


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
    """Its interval depends on what kind of score it is.

    A share, such as a sensitivity, has a `support`: the rows and groups that it is a share of. A score that rises or
    falls with a mean of `losses`, none of them negative, has those for each row.
    """

    resampled: Resampling
    support: Support | None = None
    floor: Callable[[Scored], float] | None = None  # what a perfect model would score on these rows, if not 0
    losses: Callable[[Scored], Floats] | None = None
    is_root: bool = False  # of the mean of its losses

    def __call__(self, scored: Scored) -> float:
        return float(self.resampled(scored, np.ones((1, len(scored.y))))[0])


def every_row(scored: Scored, tally: Tally) -> Floats:
    return tally(np.ones(len(scored.y)))


def support_of_a_mean(supports: Sequence[Floats]) -> Floats:
    """A mean of shares is about as sure as one share of this many rows and groups."""
    sizes = np.array([own for own in supports if own[0] > 0]).reshape(-1, 2)
    return ratio(np.full(2, len(sizes) ** 2.0), (1 / sizes).sum(axis=0), 0)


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


def mean_loss(label: str, values: Callable[[Scored], Floats], **column: Any) -> Metric:
    """The mean of `values`, none of which is negative."""
    return Metric(label, mean_of(values), losses=values, **column)


def mean_of_defined(values: Floats) -> Floats:
    """Along the first axis, without NaN."""
    return ratio(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))


def within_fits(function: Callable[[Scored, Floats], Floats]) -> Callable[[Scored, Floats], Floats]:
    """For a score of a ranking. Two fits' confidences are not on one scale, so each ranks its own rows."""

    def averaged(scored: Scored, counts: Floats) -> Floats:
        if scored.fits is None:
            return function(scored, counts)
        with np.errstate(invalid="ignore", divide="ignore"):  # a resample may have none of a fit's rows
            return mean_of_defined(np.array([function(own, counts[:, rows]) for rows, own in scored.by_fit]))

    return averaged


def finite_mean(values: Any) -> float:
    known = np.asarray(values, float)[np.isfinite(values)]
    return float(known.mean()) if len(known) else math.nan
