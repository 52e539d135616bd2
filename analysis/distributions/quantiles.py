"""The distribution that some quantiles describe.

It is uniform between each two of them. Beyond the outermost it falls exponentially, from the density next to it.
"""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from analysis.distributions.base import RegressionPrediction
from analysis.distributions.gaussian import GaussianPrediction
from analysis.predictions import Floats

QUANTILE_COLUMN = re.compile(r"quantile_(0\.\d+)")


def column_of(level: float) -> str:
    return f"quantile_{np.format_float_positional(level, 10, trim='-')}"


@dataclass(frozen=True)
class Levels:
    """Rising probabilities. Most of what follows from the quantiles at them is a weighted sum of those."""

    values: Floats

    def tail_weights(self) -> tuple[Floats, Floats]:
        """Of the lower and of the upper tail's scale."""
        picks, steps = np.eye(len(self.values)), np.diff(self.values)
        lower = self.values[0] * (picks[1] - picks[0]) / steps[0]
        upper = (1 - self.values[-1]) * (picks[-1] - picks[-2]) / steps[-1]
        return lower, upper

    def quantile_weights(self, level: float) -> Floats:
        picks, (lower, upper) = np.eye(len(self.values)), self.tail_weights()
        if level < self.values[0]:
            return picks[0] + lower * math.log(level / self.values[0])
        if level > self.values[-1]:
            return picks[-1] - upper * math.log((1 - level) / (1 - self.values[-1]))
        return np.array([np.interp(level, self.values, pick) for pick in picks])

    def pieces(self) -> tuple[Floats, Floats, Floats]:
        """Of the lower tail, each range and the upper tail: its probability, and weights of its mean and its std."""
        picks, (lower, upper) = np.eye(len(self.values)), self.tail_weights()
        means = np.vstack([picks[0] - lower, (picks[:-1] + picks[1:]) / 2, picks[-1] + upper])
        stds = np.vstack([lower, (picks[1:] - picks[:-1]) / math.sqrt(12), upper])
        return np.diff(self.values, prepend=0, append=1), means.T, stds.T


@dataclass(frozen=True)
class QuantilePrediction(RegressionPrediction):
    levels: Floats  # (rows, levels): the same in each row
    quantiles: Floats  # (rows, targets, levels), rising strictly
    unit: Floats  # the training targets' standard deviation, in which one conformal margin suits all targets

    @classmethod
    def of(cls, levels: Floats, quantiles: Floats, std_model: Floats, unit: Floats) -> Self:
        shares, of_means, of_stds = Levels(levels).pieces()
        means = quantiles @ of_means
        mean = means @ shares
        variance = ((means - mean[..., None]) ** 2 + (quantiles @ of_stds) ** 2) @ shares
        return cls(mean, np.sqrt(variance), std_model, np.tile(levels, (len(mean), 1)), quantiles, unit)

    @property
    def _levels(self) -> Levels:
        return Levels(self.levels[0])

    @property
    def form(self) -> Hashable:
        return tuple(self.levels[0])

    def _densities(self) -> Floats:
        """(rows, targets, ranges)."""
        return np.diff(self.levels[0]) / np.diff(self.quantiles)

    def _tails(self, y: Floats) -> list[tuple[float, Floats, Floats]]:
        """Of each: its probability, its scale, and how far into it the truth lies."""
        lower, upper = self._levels.tail_weights()
        return [
            (self.levels[0, 0], self.quantiles @ lower, np.maximum(self.quantiles[..., 0] - y, 0)),
            (1 - self.levels[0, -1], self.quantiles @ upper, np.maximum(y - self.quantiles[..., -1], 0)),
        ]

    def nll(self, y: Floats) -> Floats:
        nearest_range = (self.quantiles[..., 1:-1] <= y[..., None]).sum(axis=2, keepdims=True)
        density = np.take_along_axis(self._densities(), nearest_range, axis=2)[..., 0]
        return sum((depth / scale for _, scale, depth in self._tails(y)), -np.log(density))

    def misfit(self, y: Floats) -> Floats:
        return self.nll(y) + np.log(self._densities().max(axis=2))

    def crps(self, y: Floats) -> Floats:
        """The integral of (F(x) - [x >= y])^2, piece by piece."""
        starts, ends = self.quantiles[..., :-1], self.quantiles[..., 1:]
        cuts = np.clip(y[..., None], starts, ends)
        at_start, at_end = self.levels[0, :-1], self.levels[0, 1:]
        at_cut = at_start + (cuts - starts) * self._densities()
        below = (cuts - starts) * _mean_square(at_start, at_cut)
        above = (ends - cuts) * _mean_square(1 - at_cut, 1 - at_end)
        total = (below + above).sum(axis=2)
        for share, scale, depth in self._tails(y):
            total += depth + 2 * scale * share * np.expm1(-depth / scale) + scale * share**2 / 2
        return total

    def quantile(self, level: float) -> Floats:
        return self.quantiles @ self._levels.quantile_weights(level)

    def columns(self) -> dict[str, Floats]:
        own = {column_of(level): self.quantiles[..., place] for place, level in enumerate(self.levels[0])}
        return vars(GaussianPrediction.like(self)) | own

    def for_blend(self) -> GaussianPrediction:
        return GaussianPrediction.like(self)

    def _stretched(self, factors: Floats) -> Floats:
        return self.mean[..., None] + (self.quantiles - self.mean[..., None]) * factors[..., None]

    def softened(self, factors: Sequence[float]) -> Self:
        quantiles = self._stretched(np.asarray(factors))
        return replace(self, std=self.std * factors, std_model=self.std_model * factors, quantiles=quantiles)

    @classmethod
    def mixed(cls, predictions: Sequence[Self]) -> Any:
        """The mean of their quantiles, stretched to the mixture's variance. With unlike levels, a Gaussian."""
        moments = GaussianPrediction.mixed(predictions)
        if len({own.form for own in predictions}) > 1:
            return moments
        quantiles = np.mean([own.quantiles for own in predictions], axis=0)
        unit = np.mean([own.unit for own in predictions], axis=0)
        mean = cls.of(predictions[0].levels[0], quantiles, moments.std_model, unit)
        return replace(mean, std=moments.std, quantiles=mean._stretched(moments.std / mean.std))

    # Conformalised quantile regression (Romano et al., 2019)

    def nonconformity(self, y: Floats, level: float) -> Floats:
        """How far the truth lies outside the central interval of that level. Inside it, this is negative."""
        low, high = self.interval(level)
        return np.maximum(low - y, y - high) / self.unit

    def conformal_rule(self, threshold: float, level: float) -> list[float]:
        return [threshold, level]

    def conformal_interval(self, rule: Any) -> tuple[Floats, Floats]:
        """An interval that a negative margin would turn inside out shrinks to its middle."""
        (margin, level), unit = rule, self.unit
        low, high = self.interval(level)
        middle = (low + high) / 2
        return np.minimum(low - margin * unit, middle), np.maximum(high + margin * unit, middle)

    def holds(self, y: Floats, rule: Any) -> NDArray[np.bool_]:
        margin, level = rule
        return self.nonconformity(y, level) <= margin


def _mean_square(first: Floats, last: Floats) -> Floats:
    """Of a straight line between two values."""
    return (first**2 + first * last + last**2) / 3
