"""Deep evidential regression (Amini et al., 2020): a Normal-Inverse-Gamma prior on each target's mean and variance."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from search_spaces.catalogue import NonNegative, Setting
from search_spaces.distributions import Range
from trainables.distributions import StudentT
from trainables.extension.registry import register
from trainables.outputs.base import Output
from trainables.tasks import Task

FLOOR = 1e-4  # of nu, alpha - 1 and beta


@register("output", "evidential")
class Evidential(Output):
    """Its prediction is a Student's t with 2 alpha degrees of freedom and the squared scale beta (1 + nu) / (nu alpha).

    Loss: that t's NLL, plus `evidence_penalty` |y - gamma| (2 nu + alpha), which takes evidence from wrong answers.
    """

    learns_noise = bounds_spread = True
    replaceable = True  # a user's own output may have this name
    settings = {"evidence_penalty": Setting(NonNegative, 0.01, Range(1e-3, 0.3, log=True))}  # noqa: RUF012

    def __init__(self, features: int, task: Task, settings: Mapping[str, Any], rows: int) -> None:
        super().__init__(features, task, settings, rows)
        self.dense, self.penalty = nn.Linear(features, 4 * task.width), settings["evidence_penalty"]

    def _prior(self, latent: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        gamma, *raw = self.dense(latent).chunk(4, dim=-1)
        nu, excess, beta = (functional.softplus(part) + FLOOR for part in raw)
        return gamma, nu, 1 + excess, beta

    def forward(self, latent: Tensor) -> StudentT:
        return _marginal(*self._prior(latent))

    def loss(self, latent: Tensor, targets: Tensor) -> Tensor:
        gamma, nu, alpha, beta = self._prior(latent)
        scale, errors = _marginal(gamma, nu, alpha, beta).scale, targets - gamma
        log_peak = torch.lgamma(alpha + 0.5) - torch.lgamma(alpha) - 0.5 * (2 * math.pi * alpha).log() - scale.log()
        nll = ((alpha + 0.5) * torch.log1p((errors / scale) ** 2 / (2 * alpha)) - log_peak).sum(-1).mean()
        evidence = (errors.abs() * (2 * nu + alpha)).sum(-1).mean()
        self.log("nll", nll)
        self.log("misplaced_evidence", evidence)
        return nll + self.penalty * evidence


def _marginal(gamma: Tensor, nu: Tensor, alpha: Tensor, beta: Tensor) -> StudentT:
    return StudentT(gamma, (beta * (1 + nu) / (nu * alpha)).sqrt(), 2 * alpha, model_share=1 / (1 + nu))
