"""The Gaussian, which is also what a blend makes of any other distribution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from analysis.distributions.base import SCALE_LIMITS, RegressionPrediction
from analysis.predictions import Floats


def gaussian_crps(y: Floats, mean: Floats, std: Floats) -> Floats:
    """std (z (2 Phi(z) - 1) + 2 phi(z) - 1 / sqrt(pi)) with z = (y - mean) / std, for each entry."""
    z = (y - mean) / std
    return std * (z * (2 * ndtr(z) - 1) + np.sqrt(2 / np.pi) * np.exp(-(z**2) / 2) - 1 / np.sqrt(np.pi))


@dataclass(frozen=True)
class GaussianPrediction(RegressionPrediction):
    @classmethod
    def like(cls, other: RegressionPrediction) -> Self:
        """With its mean and variance."""
        return cls(other.mean, other.std, other.std_model)

    def misfit(self, y: Floats) -> Floats:
        return 0.5 * ((y - self.mean) / self.std) ** 2

    def nll(self, y: Floats) -> Floats:
        return self.misfit(y) + np.log(self.std) + 0.5 * np.log(2 * np.pi)

    def crps(self, y: Floats) -> Floats:
        return gaussian_crps(y, self.mean, self.std)

    def quantile(self, level: float) -> Floats:
        return self.mean + ndtri(level) * self.std

    def softened(self, factors: Sequence[float]) -> Self:
        return replace(self, std=self.std * factors, std_model=self.std_model * factors)

    def best_scales(self, y: Floats) -> Floats:
        return np.sqrt(2 * self.misfit(y).mean(axis=0)).clip(*SCALE_LIMITS)

    def error_over_spread(self, y: Floats) -> Floats:
        error, spread = (np.sqrt(np.mean(own**2, axis=0)) for own in (self.mean - y, self.std))
        return np.clip(error / spread, *SCALE_LIMITS)

    @classmethod
    def mixed(cls, predictions: Sequence[RegressionPrediction]) -> Self:
        """Matched in mean and variance, so the disagreement counts as model variance."""
        means = np.stack([own.mean for own in predictions])
        variance = np.mean([own.std**2 for own in predictions], axis=0)
        of_models = np.mean([own.std_model**2 for own in predictions], axis=0)
        return cls(means.mean(axis=0), np.sqrt(variance + means.var(axis=0)), np.sqrt(of_models + means.var(axis=0)))

    @classmethod
    def mixture_losses(cls, predictions: Sequence[Self], y: Floats) -> Callable[[Floats], Floats]:
        """The CRPS. Each model's variance is that of its whole error already, so their disagreement is not added."""
        means, stds = np.stack([own.mean for own in predictions]), np.stack([own.std for own in predictions])

        def losses(weights: Floats) -> Floats:
            std = np.sqrt(np.tensordot(weights, stds**2, 1))
            return gaussian_crps(y, np.tensordot(weights, means, 1), std).mean(axis=2)

        return losses
