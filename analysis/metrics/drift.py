"""Whether a batch of unlabelled cases differs from those that a model was calibrated on, by enough to matter."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.stats import rankdata

from analysis.predictions import Floats

FALSE_ALARMS = 0.05  # for all measures together
TOLERANCE = 0.1  # a gap between two distribution functions that is too small to matter
POINTS = 200  # that stand for a distribution
NEIGHBOURS = 10  # rows on either side, among which those of one patient are looked for


def _group_weights(groups: NDArray[Any]) -> Floats:
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return 1 / sizes[group]


def _points(values: Floats, weights: Floats) -> list[float]:
    shares = (np.arange(POINTS) + 0.5) / POINTS
    return np.quantile(values, shares, method="inverted_cdf", weights=weights).tolist()


def _rounded(measures: Mapping[str, Floats], steps: Mapping[str, float]) -> Mapping[str, Floats]:
    return {**measures, **{name: np.rint(measures[name] / step) * step for name, step in steps.items()}}


class Reference(BaseModel):
    """The distribution of each measure in the calibration groups, with all images or all groups weighed alike."""

    groups: int
    group_size: float  # of the group that an image is in, on average
    by_image: dict[str, list[float]]
    by_group: dict[str, list[float]]
    steps: dict[str, float] = {}  # to which these measures are rounded, here and in every batch

    @classmethod
    def of(cls, measures: Mapping[str, Floats], groups: NDArray[Any], steps: Mapping[str, float] = {}) -> "Reference":
        weights, measures = _group_weights(groups), _rounded(measures, steps)
        return cls(
            steps=dict(steps),
            groups=len(set(groups)),
            group_size=float(np.mean(1 / weights)),
            by_image={name: _points(values, np.ones(len(values))) for name, values in measures.items()},
            by_group={name: _points(values, weights) for name, values in measures.items()},
        )


@dataclass(frozen=True)
class Difference:
    measure: str
    gap: float  # the largest between the two distribution functions; positive if the batch's values are higher


def largest_gap(values: Floats, weights: Floats, points: Floats) -> float:
    """Kolmogorov and Smirnov's statistic, with its sign."""
    order, places = np.argsort(values), np.r_[values, points]
    own = np.r_[0, np.cumsum(weights[order])][np.searchsorted(values[order], places, "right")] / weights.sum()
    gaps = np.searchsorted(points, places, "right") / len(points) - own
    return float(gaps[np.abs(gaps).argmax()])


def design_effect(values: Floats) -> float:
    """By how much the likeness of neighbouring rows, as one patient's files are, multiplies a mean's variance."""
    ranks, effect = rankdata(values) - (len(values) + 1) / 2, 1.0
    for lag in range(1, min(NEIGHBOURS, len(values) // 3) + 1):
        product = ranks[lag:] @ ranks[:-lag]
        if product <= 0:
            break
        effect += 2 * product / (ranks @ ranks)
    return effect


def differences(reference: Reference, measures: Mapping[str, Floats], groups: NDArray[Any] | None) -> list[Difference]:
    """The measures whose gap is shown to exceed TOLERANCE, the largest first. NaN is a value that a row lacks.

    The bound is the two-sample one of Dvoretzky, Kiefer and Wolfowitz, shared among the measures by Bonferroni's rule.
    Each group counts once. If the batch names none, it is taken to have at least as many images a group as the study.
    """
    differing, measures = [], _rounded(measures, reference.steps)
    for name, points in (reference.by_image if groups is None else reference.by_group).items():
        known = ~np.isnan(measures[name])
        values = measures[name][known]
        if not len(values):
            continue
        if groups is None:
            weights = np.ones(len(values))
            cases = len(values) / max(reference.group_size, design_effect(values))
        else:
            weights = _group_weights(groups[known])
            cases = weights.sum()
        chance = math.sqrt(math.log(2 * len(measures) / FALSE_ALARMS) / 2 * (1 / cases + 1 / reference.groups))
        gap = largest_gap(values, weights, np.array(points))
        if abs(gap) > TOLERANCE + chance:
            differing.append(Difference(name, gap))
    return sorted(differing, key=lambda difference: -abs(difference.gap))
