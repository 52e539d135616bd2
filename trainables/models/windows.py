"""A scan of any size, predicted by a network that takes one patch."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from search_spaces.geometry import Geometry, window_starts
from trainables.data.scans import overlap_of
from trainables.estimates.base import Estimate

SPREAD = 1 / 8  # of the Gaussian that weighs a window's cells, as a share of its side: its edges see the least
LEAST_PROBABILITY = 1e-7


def _weights(side: int, window: int) -> dict[int, Tensor]:
    """For each window along one axis, by its start. Over the windows they add up to 1 in every cell."""
    bell = (-0.5 * ((torch.arange(window) - (window - 1) / 2) / (SPREAD * window)) ** 2).exp()
    starts, total = window_starts(side, window), torch.zeros(side)
    spans = {start: overlap_of([start], [window], [side]) for start in starts}
    for covered, inside in spans.values():
        total[covered] += bell[inside]
    return {start: bell[inside] / total[covered] for start, (covered, inside) in spans.items()}


class _Stitching:
    """The weighted mean of the windows' probabilities. Their members' agreement counts by how much each draws."""

    def __init__(self, first: Any, sides: Sequence[int]) -> None:
        self.first, self.probability = first, first.log_odds.new_zeros(1, first.log_odds.shape[1], *sides)
        self.drawn = self.agreed = torch.zeros_like(first.agreement)

    def add(self, estimate: Any, covered: Any, inside: Any, weights: Tensor) -> None:
        log_odds = estimate.log_odds[inside]
        self.probability[covered] += log_odds.sigmoid() * weights
        drawn = ((log_odds > 0) * weights).sum() + 1e-9
        self.drawn, self.agreed = self.drawn + drawn, self.agreed + drawn * estimate.agreement

    def estimate(self) -> Estimate:
        log_odds = self.probability.logit_(LEAST_PROBABILITY)
        return self.first.of_maps(log_odds, self.agreed / self.drawn, self.first.dice_shift, self.first.least_peak)


def over_windows(
    geometry: Geometry, examples: Tensor, predict: Callable[[Tensor], Sequence[Estimate]]
) -> list[Estimate]:
    """What `predict` says of a batch. One scan of another shape than the model's goes through it in windows."""
    if not geometry.patching or tuple(examples.shape[2:]) == geometry.frame:
        return list(predict(examples))
    sides, stitchings = geometry.on_maps(examples.shape[2:]), list[_Stitching]()
    by_axis = [_weights(side, window) for side, window in zip(sides, geometry.map_frame, strict=True)]
    for corner in itertools.product(*by_axis):
        start = [cell * stride for cell, stride in zip(corner, geometry.patching.stride, strict=True)]
        covered, inside = overlap_of(start, geometry.frame, examples.shape[2:])
        patch = examples.new_zeros(1, *geometry.shape)
        patch[inside] = examples[covered]
        estimates: Any = predict(patch)
        stitchings = stitchings or [_Stitching(own, sides) for own in estimates]
        weights = torch.einsum("d,h,w->dhw", *(own[cell] for own, cell in zip(by_axis, corner, strict=True)))
        for stitching, estimate in zip(stitchings, estimates, strict=True):
            stitching.add(
                estimate, *overlap_of(corner, geometry.map_frame, sides), weights.to(estimate.log_odds.device)
            )
    return [stitchings.pop(0).estimate() for _ in range(len(stitchings))]
