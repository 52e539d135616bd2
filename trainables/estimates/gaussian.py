"""A Gaussian for each target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from analysis.distributions.gaussian import GaussianPrediction
from trainables.estimates.base import Estimate, Members, constant, to_numpy, variance_over_members


@dataclass(frozen=True)
class GaussianEstimate(Estimate):
    """All are (rows, targets)."""

    mean: Tensor
    std: Tensor  # predictive: model and noise
    std_model: Tensor  # without the noise

    meanings: ClassVar = {
        "mean": "(rows, targets): the prediction",
        "std": "(rows, targets): its standard deviation",
        "std_model": "(rows, targets): the same without the noise",
        "low": "(rows, targets): the lower end of the conformal interval",
        "high": "(rows, targets): its upper end",
    }

    @classmethod
    def of_members(cls, members: Members) -> Self:
        means = torch.cat(list(members())).double()
        # The root of a variance of 0 would give the images' gradients no value.
        spread = variance_over_members(means).sqrt() if len(means) > 1 else torch.zeros_like(means[0])
        return cls(means.mean(0), spread, spread)

    @classmethod
    def mixed(cls, estimates: Sequence[Self]) -> Self:
        """Matched in mean and variance, so the disagreement counts as model variance."""
        within = cls.joined(estimates, torch.stack)
        between = variance_over_members(within.mean)
        std, std_model = ((own.square().mean(0) + between).sqrt() for own in (within.std, within.std_model))
        return cls(within.mean.mean(0), std, std_model)

    def with_constants(self, constants: Sequence[float]) -> Self:
        """The constants are each target's noise variance."""
        return replace(self, std=(self.std_model.square() + constant(constants, self.mean)).sqrt())

    def softened(self, factors: Sequence[float]) -> Self:
        stretch = constant(factors, self.mean)
        return replace(self, std=self.std * stretch, std_model=self.std_model * stretch)

    def moved(self, scale: Tensor, shift: Tensor | float = 0.0) -> Self:
        return type(self)(self.mean * scale + shift, self.std * scale, self.std_model * scale)

    def point(self) -> Tensor:
        return self.mean

    def confidence(self, function: str) -> Tensor:
        return -self.std.square().mean(1)

    def answer(self, conformal: float | Sequence[float], confidence_function: str) -> dict[str, Tensor]:
        reach = constant(conformal, self.std) * self.std
        return vars(self) | {"low": self.mean - reach, "high": self.mean + reach}

    def to_prediction(self) -> GaussianPrediction:
        return GaussianPrediction(*map(to_numpy, (self.mean, self.std, self.std_model)))

    @classmethod
    def of_prediction(cls, prediction: GaussianPrediction) -> Self:
        return cls(*map(torch.tensor, (prediction.mean, prediction.std, prediction.std_model)))
