"""A Student's t for each target. `analysis.distributions.student` has the same in NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor

from analysis.distributions.student import FEWEST_FOR_STD, FREEDOM, SCALE, StudentPrediction
from trainables.estimates.base import Estimate, constant, to_numpy, variance_over_members
from trainables.estimates.gaussian import GaussianEstimate


def _variance_factor(freedom: Tensor) -> Tensor:
    bounded = torch.maximum(freedom, constant(FEWEST_FOR_STD, freedom))
    return bounded / (bounded - 2)


@dataclass(frozen=True)
class StudentEstimate(Estimate):
    """All are (rows, targets)."""

    mean: Tensor
    std_model: Tensor
    scale: Tensor
    freedom: Tensor

    meanings: ClassVar = GaussianEstimate.meanings | {
        SCALE: "(rows, targets): the scale of the prediction's Student's t",
        FREEDOM: "(rows, targets): its degrees of freedom",
    }

    @classmethod
    def of_output(cls, mean: Tensor, scale: Tensor, freedom: Tensor, model_share: Tensor) -> Self:
        return cls(mean, scale * (model_share * _variance_factor(freedom)).sqrt(), scale, freedom)

    def for_blend(self) -> GaussianEstimate:
        return GaussianEstimate(self.mean, self.scale * _variance_factor(self.freedom).sqrt(), self.std_model)

    @classmethod
    def mixed(cls, estimates: Sequence[Self]) -> Self:
        within, moments = cls.joined(estimates, torch.stack), GaussianEstimate.mixed([e.for_blend() for e in estimates])
        freedom = 1 / (1 / within.freedom).mean(0)
        between = variance_over_members(within.mean) / _variance_factor(freedom)
        return cls(moments.mean, moments.std_model, (within.scale.square().mean(0) + between).sqrt(), freedom)

    def softened(self, factors: Sequence[float]) -> Self:
        stretch = constant(factors, self.mean)
        return type(self)(self.mean, self.std_model * stretch, self.scale * stretch, self.freedom)

    def moved(self, scale: Tensor, shift: Tensor | float = 0.0) -> Self:
        return type(self)(self.mean * scale + shift, self.std_model * scale, self.scale * scale, self.freedom)

    def point(self) -> Tensor:
        return self.mean

    def confidence(self, function: str) -> Tensor:
        return self.for_blend().confidence(function)

    def answer(self, conformal: float | Sequence[float], confidence_function: str) -> dict[str, Tensor]:
        squares = (constant(conformal, self.mean) * (8 * self.freedom + 3) / (8 * self.freedom + 1)).square()
        reach = self.scale * (self.freedom * ((squares / self.freedom).exp() - 1)).sqrt()
        interval = {"low": self.mean - reach, "high": self.mean + reach}
        return vars(self.for_blend()) | interval | {SCALE: self.scale, FREEDOM: self.freedom}

    def to_prediction(self) -> StudentPrediction:
        return StudentPrediction.of(*map(to_numpy, (self.mean, self.scale, self.freedom, self.std_model)))

    @classmethod
    def of_prediction(cls, prediction: StudentPrediction) -> Self:
        return cls(*map(torch.tensor, (prediction.mean, prediction.std_model, prediction.scale, prediction.freedom)))
