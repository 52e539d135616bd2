"""What a regression's output may return. All tensors are (rows, targets), for standardised targets."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from analysis.distributions.student import MOST_FREEDOM
from trainables.errors import TrainingError
from trainables.estimates.base import constant
from trainables.estimates.gaussian import GaussianEstimate
from trainables.estimates.quantiles import QuantileEstimate
from trainables.estimates.student import StudentEstimate

LEAST_GAP = 1e-6  # between two quantiles, so that the density is finite


class Gaussian(NamedTuple):
    """A normal distribution, whose variance is the sum of the model's and the noise's."""

    mean: Tensor
    model_variance: Tensor
    noise_variance: Tensor

    def estimate(self) -> GaussianEstimate:
        mean, model, noise = (part.double() for part in self)
        return GaussianEstimate(mean, (model + noise).sqrt(), model.sqrt())


class StudentT(NamedTuple):
    """Student's t with over 1 degree of freedom. `model_share` is the part of its variance that is no noise."""

    mean: Tensor
    scale: Tensor
    freedom: Tensor | float
    model_share: Tensor | float = 0.0

    def estimate(self) -> StudentEstimate:
        mean = self.mean.double()

        def of_each_row(part: Tensor | float) -> Tensor:
            return torch.zeros_like(mean) + (part.double() if isinstance(part, Tensor) else constant(part, mean))

        scale, freedom, share = map(of_each_row, self[1:])
        return StudentEstimate.of_output(mean, scale, torch.minimum(freedom, constant(MOST_FREEDOM, mean)), share)


class Quantiles(NamedTuple):
    """`values` is (rows, targets, levels), at two or more rising `levels` between 0 and 1. They are sorted."""

    levels: Sequence[float]
    values: Tensor

    def checked_levels(self) -> tuple[float, ...]:
        levels = tuple(float(f"{level:.6g}") for level in self.levels)  # a float32's 0.05 is 0.05000000074
        if len(levels) < 2 or sorted({0, *levels, 1}) != [0, *levels, 1]:
            raise TrainingError(f"the levels of Quantiles must be two or more, and rise within 0 to 1: {levels}")
        return levels

    def estimate(self) -> QuantileEstimate:
        levels, values = self.checked_levels(), self.values.sort(-1).values.double()
        apart = values + constant([LEAST_GAP * place for place in range(len(levels))], values)
        return QuantileEstimate(levels, apart, torch.zeros_like(values[..., 0]), torch.ones_like(values[..., 0]))


Distribution = Gaussian | StudentT | Quantiles
