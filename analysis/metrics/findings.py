"""Scores of several findings an image. A truth of NaN is unknown, and counts in none of them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, logit

from analysis.metrics import weighted
from analysis.metrics.base import Metric, Tally, mean_of_defined, ratio, shared, support_of_a_mean, within_fits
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
_RANKINGS = ("roc_auc", "average_precision")
_NEEDED_TRUTHS = dict.fromkeys(_RANKINGS, (0, 1)) | dict.fromkeys(("specificity", "npv"), (0,))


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
@within_fits
def _rankings(scored: Scored, counts: Floats) -> Floats:
    """(findings, 2, resamples): ROC AUC and average precision."""
    pairs = zip(scored.y.T, scored.prediction.log_odds.T, strict=True)
    return np.array([weighted.ranking(y == 1, odds, counts * np.isfinite(y)) for y, odds in pairs])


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


def usually_averaged(y: Floats) -> Booleans:
    """The findings with enough cases, or if none has, those with a case of each kind, or else all."""
    choices = has_enough(y), has_both(y), np.isfinite(y).sum(axis=0) > 0
    return next((chosen for chosen in choices if chosen.any()), choices[-1])


def has_both(y: Floats) -> Booleans:
    return (y == 1).any(axis=0) & (y == 0).any(axis=0)


def _support(name: str, scored: Scored, index: int, tally: Tally) -> Floats:
    y = scored.y[:, index]
    if name == "roc_auc":
        return weighted.AUC_WORTH * np.minimum(tally(y == 1), tally(y == 0))
    if name == "average_precision":
        return tally(y == 1)
    called, known = scored.prediction.log_odds[:, index] >= scored.prediction.thresholds[:, index], np.isfinite(y)
    rows = {"sensitivity": y == 1, "specificity": y == 0, "ppv": known & called, "npv": known & ~called}
    return tally((1.0 * rows["sensitivity"] + rows["ppv"]) / 2 if name == "f1" else rows[name])


def score(name: str, index: int | tuple[int, ...] | None) -> Metric:
    """Of one finding, or the mean of these, or that of the `usually_averaged`.

    A mean is undefined if one of its findings has no case. One that is never called has a PPV of 0 in it.
    """

    def chosen(scored: Scored) -> list[int]:
        return np.flatnonzero(usually_averaged(scored.y)).tolist() if index is None else np.ravel(index).tolist()

    def resampled(scored: Scored, counts: Floats) -> Floats:
        if name in _RANKINGS:
            by_finding = _rankings(scored, counts)[:, _RANKINGS.index(name)]
        else:
            is_in_a_mean = not isinstance(index, int) and name in ("ppv", "npv")
            by_finding = ratio(*_rates(scored, counts)[name], 0 if is_in_a_mean else math.nan)
        if isinstance(index, int):
            return by_finding[index]
        own = chosen(scored)
        is_defined = all((scored.y[:, own] == truth).any(axis=0).all() for truth in _NEEDED_TRUTHS.get(name, (1,)))
        return mean_of_defined(by_finding[own]) + (0 if is_defined else math.nan)

    def support(scored: Scored, tally: Tally) -> Floats:
        return support_of_a_mean([_support(name, scored, own, tally) for own in chosen(scored)])

    meaning = ""
    if name == "roc_auc":
        meaning = "the chance that a case with a finding outranks one without, averaged over the findings"
    return Metric(LABELS[name], resampled, support, sign=-1, bounds=(0, 1), meaning=meaning)


def _mean_of_known(label: str, values: Callable[[Floats, Floats], Floats], **column: Any) -> Metric:
    def sums(scored: Scored) -> Floats:
        return (np.isfinite(scored.y) * values(np.nan_to_num(scored.y), scored.prediction.log_odds)).sum(axis=1)

    def resampled(scored: Scored, counts: Floats) -> Floats:
        return ratio(counts @ sums(scored), counts @ np.isfinite(scored.y).sum(axis=1))

    def losses(scored: Scored) -> Floats:
        return sums(scored) * len(scored.y) / max(np.isfinite(scored.y).sum(), 1)

    return Metric(label, resampled, losses=losses, **column)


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


NLL = _mean_of_known("NLL", log_loss, unit="nats", meaning="the negative log likelihood of one finding")
BRIER = _mean_of_known("Brier", lambda y, odds: (expit(odds) - y) ** 2, bounds=(0, 1))
ECE = Metric("ECE", _ece, bounds=(0, 1), meaning="the gap between probabilities and frequencies")
WRONG_CALLS = Metric(
    "Wrong calls",
    lambda scored, counts: ratio(
        counts @ scored.prediction.wrong(scored.y).sum(axis=1), counts @ np.isfinite(scored.y).sum(axis=1)
    ),
    lambda scored, tally: tally(np.isfinite(scored.y).sum(axis=1)),
    bounds=(0, 1),
)
