"""Scores of several findings an image. A truth of NaN is unknown, and counts in none of them."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit

from analysis.metrics import weighted
from analysis.metrics.base import Metric, ratio, shared
from analysis.metrics.calibration import ECE_BINS, probability_bins
from analysis.predictions import Booleans, Floats, Integers, Scored

FEWEST_CASES = 5  # with a finding and without it, for it to count in an average or to set its own threshold
LABELS = {
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "f1": "F1",
}


def rarest_finding(y: Floats, sizes: Integers) -> Integers:
    """Each row's, by those sizes. A row with none gets the number of findings."""
    return np.where((y == 1).any(axis=1), np.where(y == 1, sizes, np.inf).argmin(axis=1), y.shape[1])


def has_enough(y: Floats) -> Booleans:
    return np.minimum((y == 1).sum(axis=0), (y == 0).sum(axis=0)) >= FEWEST_CASES


def youden_thresholds(y: Floats, log_odds: Floats) -> list[float]:
    """For each finding, the log odds with the largest sum of sensitivity and specificity.

    With too few cases it is that of the prevalence, where the largest sum lies for a calibrated model.
    """
    thresholds = logit(((y == 1).sum(axis=0) + 1) / (np.isfinite(y).sum(axis=0) + 2))
    for index in np.flatnonzero(has_enough(y)):
        present, absent = (np.sort(log_odds[y[:, index] == value, index]) for value in (1, 0))
        values = np.unique(np.r_[present, absent])
        cuts = np.r_[(values[1:] + values[:-1]) / 2, values[-1] + 1]
        specificity = np.searchsorted(absent, cuts) / len(absent)
        missed = np.searchsorted(present, cuts) / len(present)
        thresholds[index] = cuts[(specificity - missed).argmax()]
    return thresholds.tolist()


@shared
def _rankings(scored: Scored, counts: Floats) -> dict[str, Floats]:
    """Each as (findings, resamples)."""
    pairs = zip(scored.y.T, scored.prediction.log_odds.T, strict=True)
    by_finding = np.array([weighted.ranking(y == 1, odds, counts * np.isfinite(y)) for y, odds in pairs])
    return {"roc_auc": by_finding[:, 0], "average_precision": by_finding[:, 1]}


@shared
def _rates(scored: Scored, counts: Floats) -> dict[str, tuple[Floats, Floats]]:
    """Each rate's numerator and denominator, as (findings, resamples)."""
    called = scored.prediction.called
    hits, misses, alarms, rejections = (
        ((scored.y == value) & said).T @ counts.T for value in (1, 0) for said in (called, ~called)
    )
    return {
        "sensitivity": (hits, hits + misses),
        "specificity": (rejections, rejections + alarms),
        "ppv": (hits, hits + alarms),
        "npv": (rejections, rejections + misses),
        "f1": (hits, hits + (misses + alarms) / 2),
    }


def score(name: str, index: int | None) -> Metric:
    """Of one finding, or the mean over those with enough cases; if none has, over those for which it is defined."""
    ranks = name in ("roc_auc", "average_precision")

    def resampled(scored: Scored, counts: Floats) -> Floats:
        by_finding = _rankings(scored, counts)[name] if ranks else ratio(*_rates(scored, counts)[name])
        if index is not None:
            return by_finding[index]
        enough = has_enough(scored.y)
        by_finding = by_finding[enough] if enough.any() else by_finding
        return ratio(np.nansum(by_finding, axis=0), np.isfinite(by_finding).sum(axis=0))

    def support(scored: Scored, counts: Floats) -> Floats:
        rates = _rates(scored, counts)
        if name == "roc_auc":  # a case of the rarer kind is compared with many others, so it counts as up to three
            return 3 * np.minimum(rates["sensitivity"][1], rates["specificity"][1])[index]
        return (1.5 * rates["sensitivity"][1] if ranks else rates[name][1])[index]

    meaning = ""
    if name == "roc_auc":
        meaning = "the chance that a case with a finding outranks one without, averaged over the findings"
    return Metric(LABELS[name], resampled, None if index is None else support, sign=-1, bounds=(0, 1), meaning=meaning)


def _mean_of_known(values: Callable[[Floats, Floats], Floats]) -> Callable[[Scored, Floats], Floats]:
    def resampled(scored: Scored, counts: Floats) -> Floats:
        known = np.isfinite(scored.y)
        by_finding = known * values(np.nan_to_num(scored.y), scored.prediction.log_odds)
        return ratio(counts @ by_finding.sum(axis=1), counts @ known.sum(axis=1))

    return resampled


def log_loss(y: Floats, log_odds: Floats) -> Floats:
    return np.logaddexp(0, log_odds) - y * log_odds


def _ece(scored: Scored, counts: Floats) -> Floats:
    rows, _ = known = np.nonzero(np.isfinite(scored.y))
    probability, gaps = expit(scored.prediction.log_odds[known]), np.zeros((len(scored.y), ECE_BINS))
    np.add.at(gaps, (rows, probability_bins(probability)), scored.y[known] - probability)
    return ratio(np.abs(counts @ gaps).sum(axis=1), counts @ np.isfinite(scored.y).sum(axis=1))


def missed_share_threshold(scores: Floats, present: Booleans, level: float) -> float:
    """The least threshold on the scores at which a new case misses, on average, at most 1 - level of its findings.

    Conformal risk control (Angelopoulos et al., 2022): the n cases with a finding miss at most (n + 1)(1 - level) - 1.
    """
    sizes = present.sum(axis=1)
    allowed = (np.count_nonzero(sizes) + 1) * (1 - level) - 1 + 1e-9
    if allowed < 0:
        return math.inf
    order = np.argsort(scores[present])
    shares = np.repeat(1 / np.maximum(sizes, 1), sizes)[order]
    return float(scores[present][order][np.argmax(shares.sum() - shares.cumsum() <= allowed)])


NLL = Metric("NLL", _mean_of_known(log_loss), unit="nats", meaning="the negative log likelihood of one finding")
BRIER = Metric("Brier", _mean_of_known(lambda y, odds: (expit(odds) - y) ** 2), bounds=(0, 1))
ECE = Metric("ECE", _ece, bounds=(0, 1), meaning="the gap between probabilities and frequencies")
WRONG_CALLS = Metric(
    "Wrong calls",
    lambda scored, counts: ratio(
        counts @ scored.prediction.wrong(scored.y).sum(axis=1), counts @ np.isfinite(scored.y).sum(axis=1)
    ),
    bounds=(0, 1),
)
