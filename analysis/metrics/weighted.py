"""Rank-based scores of many resamples at once. `counts` is (resamples, rows): how often each row was drawn."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from analysis.predictions import Floats

AUC_WORTH = 3  # yes-or-no answers that a case of the rarer kind counts for at most, as it is compared with many others


def mean(values: Floats, counts: Floats) -> Floats:
    return counts @ values / counts.sum(axis=1)


def sums_by(bins: NDArray[np.int64], size: int, counts: Floats, among: Any = slice(None)) -> Floats:
    """(size, resamples): how often the rows of each bin were drawn. `among` picks the rows that count."""
    rows = np.arange(len(bins))[among]
    return csr_array((np.ones(len(rows)), (bins[rows], rows)), shape=(size, len(bins))) @ counts.T


def ranking(positive: NDArray[np.bool_], score: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """ROC AUC and average precision, as scikit-learn defines them. NaN without both kinds of row."""
    levels = np.unique(score[positive])
    place = np.searchsorted(levels, score)
    hits = sums_by(place, len(levels), counts, positive)
    # Even bins lie between the positives' scores, and odd ones tie with them.
    others = sums_by(place + np.searchsorted(levels, score, "right"), 2 * len(levels) + 1, counts, ~positive)
    below, negatives, positives = others.cumsum(axis=0)[:-1:2], others.sum(axis=0), hits.sum(axis=0)
    true_positives = positives - hits.cumsum(axis=0) + hits
    with np.errstate(invalid="ignore"):
        area = (hits * (below + others[1::2] / 2)).sum(axis=0) / (positives * negatives)
        precision = (hits * true_positives / np.maximum(true_positives + negatives - below, 1e-300)).sum(
            axis=0
        ) / positives
    return area, np.where(negatives > 0, precision, np.nan)


def _ties(order_by: Floats, values: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The number of rows and the sum of values in each tie, in rising order: two (resamples, ties) arrays."""
    order = np.argsort(order_by, kind="stable")
    ranked, drawn = order_by[order], counts[:, order]
    starts = np.flatnonzero(np.r_[True, ranked[1:] != ranked[:-1]])
    if len(starts) == len(order):
        return drawn, drawn * values[order]
    return np.add.reduceat(drawn, starts, axis=1), np.add.reduceat(drawn * values[order], starts, axis=1)


def aurc(errors: Floats, confidence: Floats, counts: Floats) -> Floats:
    """A tie's risks (E + j r) / (a + j), j = 1..m, sum to m r + (E - a r)(H(a + m) - H(a)), H harmonic."""
    sizes, wrong = _ties(-confidence, errors, counts)
    through = np.cumsum(sizes, axis=1)
    before = through - sizes
    harmonic = np.r_[0, np.cumsum(1 / np.arange(1, through[:, -1].max() + 1))]
    rate = wrong / np.maximum(sizes, 1)
    excess = np.cumsum(wrong, axis=1) - wrong - before * rate
    steps = harmonic[through.astype(np.int64)] - harmonic[before.astype(np.int64)]
    return (wrong + excess * steps).sum(axis=1) / through[:, -1]


def quantile_rank(quantile: ArrayLike, rows: ArrayLike) -> NDArray[np.int64]:
    """The place, from 0, of the last sorted value that is at most the interpolated quantile."""
    return np.floor(np.multiply(quantile, np.subtract(rows, 1)) + 1e-9).astype(np.int64)


def mean_below_quantile(values: Floats, order_by: Floats, quantile: float, counts: Floats) -> Floats:
    """The mean of `values` over the rows whose `order_by` is at most its quantile."""
    sizes, sums = _ties(order_by, values, counts)
    through = np.cumsum(sizes, axis=1)
    last = (through <= quantile_rank(quantile, through[:, -1:])).sum(axis=1)
    draws = np.arange(len(counts))
    return np.cumsum(sums, axis=1)[draws, last] / through[draws, last]
