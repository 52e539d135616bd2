"""Student's t, with degrees of freedom of its own for each row and target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import betaln, stdtr, stdtrit

from analysis.distributions.base import RegressionPrediction
from analysis.distributions.gaussian import GaussianPrediction
from analysis.predictions import Floats

# The variance is infinite at 2 degrees of freedom and below. With fewer than these, `std` is that at these.
FEWEST_FOR_STD = 2.1
MOST_FREEDOM = 1e6  # at which it is a Gaussian to six figures
SCALE, FREEDOM = "t_scale", "t_freedom"  # in tables


def _variance_factor(freedom: Floats) -> Floats:
    """The variance over the square of the scale."""
    bounded = np.maximum(freedom, FEWEST_FOR_STD)
    return bounded / (bounded - 2)


@dataclass(frozen=True)
class StudentPrediction(RegressionPrediction):
    scale: Floats
    freedom: Floats  # above 1, so that it has a mean

    @classmethod
    def of(cls, mean: Floats, scale: Floats, freedom: Floats, std_model: Floats) -> Self:
        return cls(mean, scale * np.sqrt(_variance_factor(freedom)), std_model, scale, freedom)

    def _log_peak(self) -> Floats:
        """Of the density at a scale of 1."""
        return -betaln(0.5, self.freedom / 2) - 0.5 * np.log(self.freedom)

    def misfit(self, y: Floats) -> Floats:
        return (self.freedom + 1) / 2 * np.log1p(((y - self.mean) / self.scale) ** 2 / self.freedom)

    def nll(self, y: Floats) -> Floats:
        return self.misfit(y) + np.log(self.scale) - self._log_peak()

    def crps(self, y: Floats) -> Floats:
        """E|X - y| - E|X - X'| / 2, each in closed form."""
        z, freedom = (y - self.mean) / self.scale, self.freedom
        density = np.exp(self._log_peak() - self.misfit(y))
        from_truth = z * (2 * stdtr(freedom, z) - 1) + 2 * density * (freedom + z**2) / (freedom - 1)
        betas = np.exp(betaln(0.5, freedom - 0.5) - 2 * betaln(0.5, freedom / 2))
        return self.scale * (from_truth - 2 * np.sqrt(freedom) / (freedom - 1) * betas)

    def quantile(self, level: float) -> Floats:
        return self.mean + stdtrit(self.freedom, level) * self.scale

    def interval(self, level: float) -> tuple[Floats, Floats]:
        high = self.quantile(0.5 + level / 2)
        return 2 * self.mean - high, high

    def columns(self) -> dict[str, Floats]:
        return vars(GaussianPrediction.like(self)) | {SCALE: self.scale, FREEDOM: self.freedom}

    def for_blend(self) -> GaussianPrediction:
        return GaussianPrediction.like(self)

    def softened(self, factors: Sequence[float]) -> Self:
        return self.of(self.mean, self.scale * factors, self.freedom, self.std_model * factors)

    @classmethod
    def mixed(cls, predictions: Sequence[Self]) -> Self:
        """With the harmonic mean of their degrees of freedom. Their disagreement adds to the variance."""
        moments = GaussianPrediction.mixed(predictions)
        freedom = 1 / np.mean([1 / own.freedom for own in predictions], axis=0)
        within = np.mean([own.scale**2 for own in predictions], axis=0)
        between = np.var([own.mean for own in predictions], axis=0) / _variance_factor(freedom)
        return cls.of(moments.mean, np.sqrt(within + between), freedom, moments.std_model)

    def nonconformity(self, y: Floats, level: float) -> Floats:
        """About the Gaussian residual that is as far out in the tail (Wallace, 1959). ONNX can invert this one."""
        squares = self.freedom * np.log1p(((y - self.mean) / self.scale) ** 2 / self.freedom)
        return np.sqrt(squares) * (8 * self.freedom + 1) / (8 * self.freedom + 3)

    def conformal_interval(self, rule: Any) -> tuple[Floats, Floats]:
        squares = (rule * (8 * self.freedom + 3) / (8 * self.freedom + 1)) ** 2
        reach = self.scale * np.sqrt(self.freedom * np.expm1(squares / self.freedom))
        return self.mean - reach, self.mean + reach
