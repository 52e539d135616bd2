"""A learned mean and variance for each target (Nix and Weigend, 1994)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.distributions import Gaussian
from trainables.extension.registry import register
from trainables.outputs.base import Output
from trainables.tasks import Task

MIN_VARIANCE = 1e-4  # of standardised targets; GPyTorch puts the same floor under its noise


@register("output", "gaussian")
class MeanAndVariance(Output):
    """Loss: sum over targets of (log v + (y - m)^2 / v) / 2. All of its variance is noise."""

    learns_noise = bounds_spread = True

    def __init__(self, features: int, task: Task, settings: Mapping[str, Any], rows: int) -> None:
        super().__init__(features, task, settings, rows)
        self.dense = nn.Linear(features, 2 * task.width)

    def forward(self, latent: Tensor) -> Gaussian:
        mean, raw = self.dense(latent).chunk(2, dim=-1)
        return Gaussian(mean, torch.zeros_like(mean), functional.softplus(raw) + MIN_VARIANCE)

    def loss(self, latent: Tensor, targets: Tensor) -> Tensor:
        mean, _, variance = self(latent)
        return 0.5 * (variance.log() + (targets - mean) ** 2 / variance).sum(-1).mean()
