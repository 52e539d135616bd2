"""Split-conformal thresholds, and thresholds for referral whose risk is bounded. Neither assumes a good model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from analysis.metrics.selective import selective_risk
from analysis.predictions import Booleans, Floats, Integers

CANDIDATES = 20


def one_row_a_group(groups: NDArray[Any], seed: int) -> Integers:
    """At random. Rows of one patient are not independent, so a guarantee may count each patient only once."""
    shuffled = np.random.default_rng([seed, 3]).permutation(len(groups))
    return np.sort(shuffled[np.unique(groups[shuffled], return_index=True)[1]])


def conformal_threshold(scores: Floats, level: float) -> float:
    """The ceil((n + 1) level)-th smallest score. A new exchangeable row's is at most that with probability `level`."""
    rank = math.ceil((len(scores) + 1) * level - 1e-9)
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else math.inf


def lowest_coverage(rows: int, level: float, confidence: float) -> float:
    """The true coverage of a conformal threshold from so many rows is a Beta variable (Vovk, 2012). Its lower bound."""
    rank = math.ceil((rows + 1) * level - 1e-9)
    return float(betaincinv(rank, rows + 1 - rank, 1 - confidence)) if rank <= rows else 1.0


def rows_for_rate(rate: float, confidence: float) -> int:
    """The fewest that show a rate of success, if none of them fails."""
    return math.ceil(math.log(1 - confidence) / math.log(rate))


def rows_for_level(level: float) -> int:
    """The fewest that give a finite conformal threshold."""
    return math.ceil(level / (1 - level) - 1e-6)


def thresholds_by_class(scores: Floats, y: Integers, classes: int, level: float) -> tuple[Floats, Booleans]:
    """Each class's threshold, and which have too few rows for their own. Those share one, which may be infinite."""
    few = np.bincount(y, minlength=classes) < rows_for_level(level)
    return np.array(
        [conformal_threshold(scores[few[y] if few[index] else y == index], level) for index in range(classes)]
    ), few


def upper_bound(wrong: Any, rows: Any, level: float) -> Floats:
    """Clopper and Pearson's, on a rate."""
    return np.where(wrong < rows, betaincinv(wrong + 1, np.maximum(rows - wrong, 1e-9), level), 1.0)


def sensitivity_threshold(positives: Floats, sensitivity: float, level: float) -> float | None:
    """The highest score that, at this `level`, at least that share of new positives reach. None if they are too few."""
    missable = np.flatnonzero(upper_bound(np.arange(len(positives)), len(positives), level) <= 1 - sensitivity)
    return float(np.sort(positives)[missable[-1]]) if len(missable) else None


def _rounding(confidence: Floats) -> Floats:
    """A threshold keeps this far from a confidence that many cases may share, so every runtime treats them alike."""
    return np.maximum(1e-9 * np.abs(confidence), 1e-300)


def share_threshold(confidence: Floats, eligible: Booleans, referred: float) -> float:
    """The least confidence to accept, so that the share of rows that are referred is nearest to that.

    It lies just above a row's own and looks at no label, so the rows above it are a fair sample of those accepted.
    """
    values, sizes = np.unique(confidence[eligible], return_counts=True)
    shares = ((~eligible).sum() + np.r_[0, sizes.cumsum()[:-1]]) / len(confidence)
    thresholds = np.r_[-np.inf, values[:-1] + _rounding(values[:-1])]
    return float(thresholds[np.abs(shares - referred).argmin()])


def candidate_thresholds(confidence: Floats) -> Floats:
    """From rows other than the calibration rows: the thresholds that accept 100%, 95%, ... 5% of those."""
    inner = np.quantile(confidence, np.arange(1, CANDIDATES) / CANDIDATES, method="lower")
    inner = np.unique(inner[inner > confidence.min()])
    return np.r_[-np.inf, inner - _rounding(inner)]


def threshold_sequence(
    confidence: Floats, validation: Sequence[tuple[Booleans, Floats]], rows: int, level: float
) -> Floats:
    """The candidates to test, the most lenient first. The last is the one most likely to pass, on `rows` rows.

    `confidence` is the model's on other rows than those. `validation` holds each fold's mistakes and confidence on its
    own validation rows, as a combined model has trained on most of them.
    """
    thresholds = candidate_thresholds(confidence)
    shares = (confidence >= thresholds[:, None]).mean(axis=1)
    kept = [np.ceil(shares * len(wrong)).astype(int) for wrong, _ in validation]
    mistakes = sum(
        selective_risk(*fold)[accepted - 1] * accepted for fold, accepted in zip(validation, kept, strict=True)
    )
    expected = upper_bound((mistakes + 1) / (sum(kept) + 1) * shares * rows, shares * rows, level)
    return thresholds[: expected.argmin() + 1]


@dataclass(frozen=True)
class TradeOff:
    """For each threshold, the most lenient first: the rows it accepts, their mistakes, and the bound on its risk."""

    thresholds: Floats
    accepted: NDArray[np.int64]
    wrong: NDArray[np.int64]
    bounds: Floats
    rows: int

    def choose(self, risk: float) -> int | None:
        """The most lenient threshold whose bound is at most `risk`."""
        passing = np.flatnonzero(self.bounds <= risk)
        return int(passing[0]) if len(passing) else None


def trade_off(thresholds: Floats, confidence: Floats, wrong: Booleans, level: float, familiar: Any = True) -> TradeOff:
    """Bounds that all hold at once at this `level`, so any may be picked.

    Thresholds are tested from the last to the first, and a risk passes until the first that fails (Learn then Test,
    Angelopoulos et al., 2021). So each bound is the largest Clopper-Pearson bound up to it.
    """
    accepts = (confidence >= thresholds[:, None]) & familiar
    accepted, errors = accepts.sum(axis=1), (accepts & wrong).sum(axis=1)
    bounds = np.maximum.accumulate(upper_bound(errors, accepted, level)[::-1])[::-1]
    return TradeOff(thresholds, accepted, errors, bounds, len(confidence))
