"""Quantile regression (Koenker and Bassett, 1978). An export conformalises it, as Romano et al. (2019) do."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.distributions import Quantiles
from trainables.extension.registry import register
from trainables.outputs.base import Output
from trainables.tasks import Task

LEVELS = (0.025, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.975)
LEAST_SPREAD = 0.01  # of the standardised targets
OWN_SHARE = 0.25  # of a gap's own departure from the others


@register("output", "quantile")
class QuantileRegression(Output):
    """Predicts the median and the gaps between the quantiles, so they never cross.

    Loss: the pinball loss max(l e, (l - 1) e) of each level l's error e, as a mean over the levels.
    """

    learns_noise = bounds_spread = True
    replaceable = True  # a user's own output may have this name
    levels: Tensor
    usual_gaps: Tensor
    from_median: Tensor

    def __init__(self, features: int, task: Task, settings: Mapping[str, Any], rows: int) -> None:
        super().__init__(features, task, settings, rows)
        self.dense = nn.Linear(features, task.width * len(LEVELS))
        levels, middle = torch.tensor(LEVELS), len(LEVELS) // 2
        sums = torch.ones(len(LEVELS) - 1, len(LEVELS)).triu(1)  # of the gaps below each quantile
        self.register_buffer("levels", levels, persistent=False)
        self.register_buffer("usual_gaps", torch.special.ndtri(levels).diff(), persistent=False)
        self.register_buffer("from_median", sums - sums[:, middle, None], persistent=False)

    def forward(self, latent: Tensor) -> Quantiles:
        median, raw = self.dense(latent).unflatten(-1, (-1, len(LEVELS))).split([1, len(LEVELS) - 1], dim=-1)
        # Most of a gap is the spread that all share, as few rows fall into any one of them.
        shared = raw.mean(-1, keepdim=True)
        gaps = self.usual_gaps * (functional.softplus(shared + OWN_SHARE * (raw - shared)) + LEAST_SPREAD)
        return Quantiles(LEVELS, median + gaps @ self.from_median)

    def loss(self, latent: Tensor, targets: Tensor) -> Tensor:
        errors = targets[..., None] - self(latent).values
        return torch.maximum(self.levels * errors, (self.levels - 1) * errors).mean(-1).sum(-1).mean()
