"""Thresholds for calling a case positive: chosen on each fold's validation rows, and scored on test."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from analysis.comparison.intervals import Interval, own_interval
from analysis.comparison.resampling import Resampler
from analysis.experiment import VariantResult
from analysis.metrics import diagnostic
from analysis.metrics.base import finite_mean
from analysis.predictions import Booleans, ClassPrediction, Floats, Scored

WANTED = (0.9, 0.95)
RATES = ("sensitivity", "specificity", "ppv", "npv")


@dataclass(frozen=True)
class OperatingPoint:
    name: str
    threshold: float  # on the positive class's probability; the mean over folds
    validation: Mapping[str, float]
    test: Mapping[str, Interval]


def thresholds(odds: Floats, positive: Booleans) -> dict[str, float]:
    """The least log odds that are called positive, each midway between two rows'."""
    values = np.unique(odds)
    cuts = np.r_[-np.inf, (values[1:] + values[:-1]) / 2, np.inf]
    sensitivity = 1 - np.searchsorted(np.sort(odds[positive]), cuts) / positive.sum()
    specificity = np.searchsorted(np.sort(odds[~positive]), cuts) / (~positive).sum()
    return {
        "Youden's": cuts[(sensitivity + specificity).argmax()],
        **{f"sensitivity {share:.0%}": cuts[sensitivity >= share - 1e-9][-1] for share in WANTED},
        **{f"specificity {share:.0%}": cuts[specificity >= share - 1e-9][0] for share in WANTED},
    }


def _called(scored: Scored, positive: int, threshold: float | None) -> Scored:
    """As a test with two classes, of which the second is positive."""
    said = scored.prediction
    called = said.predicted == positive if threshold is None else said.log_odds(positive) >= threshold
    return Scored((scored.y == positive).astype(np.int64), ClassPrediction.single(np.eye(2)[called.astype(int)] - 1))


def operating_points(result: VariantResult, positive: int, resampler: Resampler) -> list[OperatingPoint]:
    """Without both kinds of case in each fold's validation rows, there is the likeliest class alone."""
    validation, test = result.by_fold("validation"), result.by_fold("test")
    choices: dict[str, dict[int, float | None]] = {"likeliest class": dict.fromkeys(test)}
    if all(fold in validation and len(set(validation[fold].y == positive)) == 2 for fold in test):
        for fold in test:
            for name, cut in thresholds(
                validation[fold].prediction.log_odds(positive), validation[fold].y == positive
            ).items():
                choices.setdefault(name, {})[fold] = cut
    metrics, points = {name: diagnostic.rate(name, 1) for name in RATES}, []
    for name, cuts in choices.items():
        seen, tested = (
            [_called(split[fold], positive, cuts[fold]) for fold in cuts if fold in split]
            for split in (validation, test)
        )
        scores = resampler.score([Scored.pooled(tested)] if result.crossed else tested, metrics)
        points.append(
            OperatingPoint(
                name + (" (only by one answer for all)" if np.isinf([cut or 0 for cut in cuts.values()]).any() else ""),
                finite_mean([math.nan if cut is None else expit(cut) for cut in cuts.values()]),
                {rate: finite_mean([metrics[rate](point) for point in seen]) for rate in RATES[:2]},
                {rate: own_interval(scores[rate], metrics[rate]) for rate in RATES},
            )
        )
    return points
