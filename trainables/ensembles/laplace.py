"""The last-layer Laplace approximation: a Gaussian around the trained weights, with the loss's curvature."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from search_spaces.catalogue import Count, Positive, Setting
from search_spaces.distributions import Range
from trainables.ensembles.base import Ensemble, Problem
from trainables.extension.registry import register
from trainables.models.stochastic_layers import CHUNK_VALUES

FULL_WEIGHTS = 1100  # up to this many weights the Hessian is whole; past it, Kronecker-factored

Shaper = Callable[[Tensor], Tensor]  # standard normal (samples, outputs, features + 1) to posterior offsets


@register("ensemble", "laplace")
class Laplace(Ensemble):
    """Members are draws from N(w*, (H + I / prior_variance)^-1), H = sum_i Hessian_i (x) x_i x_i^T."""

    layers = "last"
    settings = {  # noqa: RUF012
        "prior_variance": Setting(Positive, 0.01, Range(1e-5, 10.0, log=True)),
        "samples": Setting(Count, 100),
    }

    @torch.no_grad()
    def members(self, problem: Problem) -> Iterator[Tensor]:
        matrix, bias = problem.varied.parameters
        centre = torch.cat([matrix, bias[:, None]], dim=1).double()
        shape = (_full if centre.numel() <= FULL_WEIGHTS else _factored)(problem, centre, self.values["prior_variance"])
        size = max(CHUNK_VALUES // centre.numel(), 1)
        for start in range(0, self.values["samples"], size):
            count = min(size, self.values["samples"] - start)
            drawn = centre + shape(torch.randn(count, *centre.shape, dtype=centre.dtype, device=centre.device))
            yield torch.cat([drawn[:, :, :-1].flatten(1), drawn[:, :, -1]], dim=1).float()


def _terms(problem: Problem, centre: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    for features, _ in problem.fold.training.in_order():
        x = functional.pad(features.double(), (0, 1), value=1.0)
        yield x, *problem.varied.task.curvature(x @ centre.T)


def _full(problem: Problem, centre: Tensor, prior_variance: float) -> Shaper:
    hessian = centre.new_zeros(centre.numel(), centre.numel())
    for x, diagonal, outer in _terms(problem, centre):
        joint = (outer[:, :, None] * x[:, None]).flatten(1)
        hessian += torch.block_diag(*((x.T * diagonal.T[:, None]) @ x)) - joint.T @ joint
    values, vectors = torch.linalg.eigh(hessian)
    scale = (values.clamp(min=0) + 1 / prior_variance).rsqrt()
    return lambda normal: ((normal.flatten(1) * scale) @ vectors.T).view(normal.shape)


def _factored(problem: Problem, centre: Tensor, prior_variance: float) -> Shaper:
    """H is taken as (mean Hessian) (x) (sum x x^T), which is exact for regression."""
    outputs, inputs = (centre.new_zeros(size, size) for size in centre.shape)
    for x, diagonal, outer in _terms(problem, centre):
        outputs += diagonal.sum(0).diag() - outer.T @ outer
        inputs += x.T @ x
    left_values, left = torch.linalg.eigh(outputs / len(problem.fold.training))
    right_values, right = torch.linalg.eigh(inputs)
    scale = (left_values.clamp(min=0).outer(right_values.clamp(min=0)) + 1 / prior_variance).rsqrt()
    return lambda normal: left @ (normal * scale) @ right.T
