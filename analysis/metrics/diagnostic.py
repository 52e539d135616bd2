"""A classifier as a diagnostic test. Definitions are scikit-learn's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from analysis.metrics import weighted
from analysis.metrics.accuracy import ANYWHERE
from analysis.metrics.base import Metric, Support, Tally, mean_of_defined, ratio, shared, support_of_a_mean, within_fits
from analysis.predictions import Booleans, Floats, Scored

MOST_RANKED = (
    100  # classes, past which ROC AUC and average precision take too long, and a confusion matrix is too large
)
NEWTON_STEPS = 30
_LABELS = {"sensitivity": "Sensitivity", "specificity": "Specificity", "ppv": "PPV", "npv": "NPV", "f1": "F1"}
Classes = int | tuple[int, ...] | None  # one, the macro average of these, or that of all that occur


@shared
def _rates(scored: Scored, counts: Floats) -> dict[str, tuple[Floats, Floats]]:
    """Each rate's numerator and denominator, as (classes, resamples), for the likeliest class."""
    classes, said, rows = scored.prediction.log_probabilities.shape[1], scored.predicted, counts.sum(axis=1)
    true, called = (weighted.sums_by(labels, classes, counts) for labels in (scored.y, said))
    hits = weighted.sums_by(said, classes, counts, said == scored.y)
    rejections = rows - true - called + hits
    return {
        "sensitivity": (hits, true),
        "specificity": (rejections, rows - true),
        "ppv": (hits, called),
        "npv": (rejections, rows - called),
        "f1": (hits, (true + called) / 2),
    }


def _denominator(name: str, scored: Scored, index: int) -> Floats | Booleans:
    """The rows that one class's rate is a share of."""
    true, called = scored.y == index, scored.predicted == index
    if name == "f1":
        return (1.0 * true + called) / 2
    return {"sensitivity": true, "specificity": ~true, "ppv": called, "npv": ~called}[name]


def _classes(scored: Scored, index: Classes) -> Sequence[int]:
    if index is None:
        return range(scored.prediction.log_probabilities.shape[1])
    return [index] if isinstance(index, int) else index


def _lacks_one(scored: Scored, index: Classes) -> bool:
    """A mean over some of the named classes would be compared with one over all of them."""
    return isinstance(index, tuple) and not np.isin(index, scored.y).all()


def rate(name: str, index: Classes, averaged_over: str = "f1") -> Metric:
    """The macro average runs over the classes for which the rate `averaged_over` has a denominator."""

    def resampled(scored: Scored, counts: Floats) -> Floats:
        top, bottom = _rates(scored, counts)[name]
        if isinstance(index, int):
            return ratio(top[index], bottom[index])
        shares = np.where(_rates(scored, counts)[averaged_over][1] > 0, ratio(top, bottom, 0), np.nan)
        return mean_of_defined(shares[list(_classes(scored, index))]) + (np.nan if _lacks_one(scored, index) else 0)

    def support(scored: Scored, tally: Tally) -> Floats:
        return support_of_a_mean([tally(_denominator(name, scored, own)) for own in _classes(scored, index)])

    return Metric(_LABELS[name], resampled, support, sign=-1, bounds=(0, 1))


def rates(index: Classes) -> dict[str, Metric]:
    return {name: rate(name, index) for name in _LABELS}


def balanced_accuracy(index: Classes) -> Metric:
    return replace(rate("sensitivity", index, averaged_over="sensitivity"), label="Balanced accuracy")


@shared
@within_fits
def _rankings(scored: Scored, counts: Floats) -> Floats:
    """(classes, 2, resamples): each class against the rest."""
    logs = scored.prediction.log_probabilities
    scores = logs - logs[:, ::-1] if logs.shape[1] == 2 else logs  # log odds keep their order where p rounds to 1
    return np.array([weighted.ranking(scored.y == index, score, counts) for index, score in enumerate(scores.T)])


def _ranking(label: str, part: int, index: Classes, support: Support, meaning: str = "") -> Metric:
    def resampled(scored: Scored, counts: Floats) -> Floats:
        by_class = _rankings(scored, counts)[list(_classes(scored, index)), part]
        return mean_of_defined(by_class) + (np.nan if _lacks_one(scored, index) else 0)

    return Metric(label, resampled, support, sign=-1, bounds=(0, 1), meaning=meaning)


def roc_auc(index: Classes = None) -> Metric:
    def support(scored: Scored, tally: Tally) -> Floats:
        both = [np.minimum(tally(scored.y == own), tally(scored.y != own)) for own in _classes(scored, index)]
        are_one_score = scored.prediction.log_probabilities.shape[1] == 2
        return weighted.AUC_WORTH * support_of_a_mean(both[:1] if are_one_score else both)

    return _ranking("ROC AUC", 0, index, support, "the chance that a case of a class outranks one of another")


def average_precision(index: Classes) -> Metric:
    def support(scored: Scored, tally: Tally) -> Floats:
        return support_of_a_mean([tally(scored.y == own) for own in _classes(scored, index)])

    return _ranking("Average precision", 1, index, support)


def quadratic_kappa(grades: Sequence[int]) -> Metric:
    """`grades` gives each class its place in the order."""

    def resampled(scored: Scored, counts: Floats) -> Floats:
        true, said = (np.array(grades, float)[labels] for labels in (scored.y, scored.prediction.predicted))
        by_chance = weighted.mean(true**2 + said**2, counts) - 2 * weighted.mean(true, counts) * weighted.mean(
            said, counts
        )
        return 1 - ratio(weighted.mean((true - said) ** 2, counts), by_chance.round(12))

    return Metric("Quadratic kappa", resampled, sign=-1, bounds=(-1, 1))


def _logistic_fit(hit: Booleans, terms: Floats, offset: Floats | float, counts: Floats) -> Floats:
    """(resamples, terms) by Newton's method, or NaN where it does not settle, as when the classes are separated."""
    weights, width = np.zeros((len(counts), terms.shape[1])), terms.shape[1]
    products = (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)
    if len(counts) > 1:  # each resample lies near their mean, which spares most steps
        weights += np.nan_to_num(_logistic_fit(hit, terms, offset, counts.mean(axis=0, keepdims=True)))
    moving = np.arange(len(counts))
    for _ in range(NEWTON_STEPS):
        p, drawn = expit(weights[moving] @ terms.T + offset), counts[moving]
        hessian = ((drawn * p * (1 - p)) @ products).reshape(-1, width, width) + 1e-12 * np.eye(width)
        step = (np.linalg.pinv(hessian) @ ((drawn * (hit - p)) @ terms)[..., None])[..., 0]
        size = np.abs(step).max(axis=1)
        weights[moving] += step / np.maximum(size, 1)[:, None]
        moving = moving[size > 1e-3]
        if not len(moving):
            break
    weights[moving] = np.nan
    return weights


def calibration_line(index: int) -> dict[str, Metric]:
    """The truth, regressed on the log odds. The intercept is fitted with the slope held at 1."""

    def slope(scored: Scored, counts: Floats) -> Floats:
        odds, hit = scored.prediction.log_odds(index), scored.y == index
        overlap = hit.any() and not hit.all() and odds[hit].min() < odds[~hit].max()
        terms = np.c_[np.ones(len(odds)), odds]
        return _logistic_fit(hit, terms, 0, counts)[:, 1] if overlap else np.full(len(counts), np.nan)

    def intercept(scored: Scored, counts: Floats) -> Floats:
        hit = scored.y == index
        if hit.all() or not hit.any():
            return np.full(len(counts), np.nan)
        return _logistic_fit(hit, np.ones((len(hit), 1)), scored.prediction.log_odds(index), counts)[:, 0]

    return {
        "calibration_slope": Metric("Calibration slope", slope, sign=0, bounds=ANYWHERE),
        "calibration_intercept": Metric("Calibration intercept", intercept, sign=0, bounds=ANYWHERE),
    }
