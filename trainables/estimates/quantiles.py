"""Quantiles of each target. `analysis.distributions.quantiles` has the same in NumPy, and their distribution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from analysis.distributions.quantiles import Levels, QuantilePrediction, column_of
from analysis.predictions import Floats
from trainables.estimates.base import Estimate, constant, to_numpy
from trainables.estimates.gaussian import GaussianEstimate

_TENSORS = ("quantiles", "std_model", "unit")


@dataclass(frozen=True)
class QuantileEstimate(Estimate):
    levels: tuple[float, ...]
    quantiles: Tensor  # (rows, targets, levels), rising strictly
    std_model: Tensor  # (rows, targets)
    unit: Tensor  # (rows, targets): of the conformal margin

    def _sum(self, weights: Floats) -> Tensor:
        return self.quantiles @ constant(weights.tolist(), self.quantiles)

    def for_blend(self) -> GaussianEstimate:
        of_pieces, of_means, of_stds = Levels(np.array(self.levels)).pieces()
        shares, means = constant(of_pieces.tolist(), self.quantiles), self._sum(of_means)
        mean = (means * shares).sum(-1)
        variances = (means - mean[..., None]).square() + self._sum(of_stds).square()
        return GaussianEstimate(mean, (variances * shares).sum(-1).sqrt(), self.std_model)

    def _stretched(self, factors: Tensor) -> Tensor:
        mean = self.for_blend().mean[..., None]
        return mean + (self.quantiles - mean) * factors[..., None]

    @classmethod
    def mixed(cls, estimates: Sequence[Self]) -> Any:
        moments = GaussianEstimate.mixed([estimate.for_blend() for estimate in estimates])
        if len({estimate.levels for estimate in estimates}) > 1:
            return moments
        within = cls.joined(estimates, torch.stack)
        mean = cls(within.levels, within.quantiles.mean(0), moments.std_model, within.unit.mean(0))
        return replace(mean, quantiles=mean._stretched(moments.std / mean.for_blend().std))

    def softened(self, factors: Sequence[float]) -> Self:
        stretch = constant(factors, self.quantiles)
        return replace(self, quantiles=self._stretched(stretch), std_model=self.std_model * stretch)

    def moved(self, scale: Tensor, shift: Tensor | float = 0.0) -> Self:
        offset = shift[..., None] if isinstance(shift, Tensor) else shift
        quantiles = self.quantiles * scale[..., None] + offset
        return type(self)(self.levels, quantiles, self.std_model * scale, self.unit * scale)

    def point(self) -> Tensor:
        return self.for_blend().mean

    def confidence(self, function: str) -> Tensor:
        return self.for_blend().confidence(function)

    def answer(self, conformal: Any, confidence_function: str) -> dict[str, Tensor]:
        """`conformal` is the margin, and the level of the central interval that it widens."""
        (margin, level), levels = conformal, Levels(np.array(self.levels))
        ends = np.stack([levels.quantile_weights(0.5 + side * level / 2) for side in (-1, 1)], axis=1)
        low, high = self._sum(ends).unbind(-1)
        middle, reach = (low + high) / 2, constant(margin, low) * self.unit
        interval = {"low": torch.minimum(low - reach, middle), "high": torch.maximum(high + reach, middle)}
        own = {column_of(level): self.quantiles[..., place] for place, level in enumerate(self.levels)}
        return vars(self.for_blend()) | interval | own

    def explained(self) -> dict[str, str]:
        own = {column_of(level): "(rows, targets): that quantile of the prediction" for level in self.levels}
        return GaussianEstimate.meanings | own

    def to_prediction(self) -> QuantilePrediction:
        return QuantilePrediction.of(np.array(self.levels), *(to_numpy(getattr(self, name)) for name in _TENSORS))

    @classmethod
    def of_prediction(cls, prediction: QuantilePrediction) -> Self:
        levels = tuple(prediction.levels[0].tolist())
        return cls(levels, *(torch.tensor(getattr(prediction, name)) for name in _TENSORS))

    @classmethod
    def joined(cls, estimates: Sequence[Self], join: Callable[[list[Tensor]], Tensor] = torch.cat) -> Self:
        return cls(estimates[0].levels, *(join([getattr(own, name) for own in estimates]) for name in _TENSORS))

    def to(self, device: torch.device) -> Self:
        return type(self)(self.levels, *(getattr(self, name).to(device) for name in _TENSORS))
