"""The spectral-normalised neural Gaussian process of Liu et al. (2020): random features under a Laplace posterior."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from search_spaces.catalogue import Count, Positive, Setting
from search_spaces.distributions import Range
from search_spaces.tasks import WHOLE_IMAGE_TASKS
from trainables.extension.registry import register
from trainables.outputs.base import Constraint, Output, fixed_normals
from trainables.tasks.base import Task

FIRST_ITERATIONS = 20  # of the power method, at the start of an epoch; each step adds one
CHUNK_DRAWS = 8


class SpectralBound(Constraint):
    """W <- W min(1, c / s), s being the largest singular value of each matrix or flattened kernel (their equation 15).

    A layer that starts above c is held to its start instead, so that pretrained weights stay what they are.
    """

    def __init__(self, weights: Sequence[Tensor], bound: float) -> None:
        self.weights = [weight.detach() for weight in weights if weight.requires_grad and weight.ndim in (2, 4)]
        self.restart()
        self.bounds = [self._norm(number).clamp(min=bound) for number in range(len(self.weights))]

    def _norm(self, number: int) -> Tensor:
        matrix = self.weights[number].movedim(1, -1).flatten(1)  # a view of channels-last memory
        stretched = matrix @ functional.normalize(self.vectors[number] @ matrix, dim=0)
        self.vectors[number] = functional.normalize(stretched, dim=0)
        return stretched.norm()

    def restart(self) -> None:
        self.vectors = [weight.new_ones(len(weight)) for weight in self.weights]
        for number in list(range(len(self.weights))) * FIRST_ITERATIONS:
            self._norm(number)

    def apply(self) -> None:
        for number, (weight, bound) in enumerate(zip(self.weights, self.bounds, strict=True)):
            weight.mul_((bound / self._norm(number)).clamp(max=1))


@register("output", "sngp")
class Sngp(Output):
    """f(x) = B phi(x), with phi(x) = sqrt(2 / D) cos(W x / l + b), whose products approximate an RBF kernel.

    B has the prior N(0, v), and is trained to its mode. Its posterior precision is I / v + sum_i h_i phi_i phi_i^T,
    shared by all outputs, where h_i is the largest second derivative of row i's loss in an output.
    """

    tasks = WHOLE_IMAGE_TASKS
    needs_noise = bounds_spread = True
    draws = 64
    settings = {  # noqa: RUF012
        "random_features": Setting(Count, 512),
        "spectral_bound": Setting(Positive, 6.0),
        "prior_variance": Setting(Positive, 3.0, Range(0.3, 30.0, log=True)),
        "head_lr": Setting(Positive, 0.03, Range(3e-3, 0.2, log=True)),
    }
    frequencies: Tensor
    phases: Tensor
    root: Tensor  # of the posterior covariance; 0 until training has ended
    normals: Tensor

    def __init__(self, features: int, task: Task, settings: Mapping[str, Any], rows: int) -> None:
        super().__init__(features, task, settings, rows)
        count, self._bound, self._prior = (
            settings["random_features"],
            settings["spectral_bound"],
            settings["prior_variance"],
        )
        self.register_buffer("frequencies", torch.randn(count, features))
        self.register_buffer("phases", 2 * math.pi * torch.rand(count))
        self.register_buffer("root", torch.zeros(count, count))
        self.register_buffer("normals", fixed_normals(self.draws, task.width))
        self.dense = nn.Linear(count, task.width)
        self._nll, self._curvature, self._rows = task.nll, task.curvature, rows

    def prepare(self, sample: Callable[[int], Tensor]) -> None:
        """The lengthscale is the median distance between images."""
        distances = torch.pdist(sample(128))
        distances = distances[distances > 1e-6]
        if len(distances):
            self.frequencies /= distances.median()

    def constraint(self, body: Sequence[Tensor]) -> Constraint:
        return SpectralBound(body, self._bound)

    def features(self, latent: Tensor) -> Tensor:
        return math.sqrt(2 / len(self.phases)) * functional.linear(latent, self.frequencies, self.phases).cos()

    def forward(self, latent: Tensor) -> Tensor:
        return self.dense(self.features(latent))

    def loss(self, latent: Tensor, targets: Tensor) -> Tensor:
        return self._nll(self(latent), targets).mean() + self.dense.weight.square().sum() / (
            2 * self._prior * self._rows
        )

    def finish(self, latents: Iterable[Tensor]) -> None:
        identity = torch.eye(len(self.phases), dtype=torch.float64, device=self.phases.device)
        precision = identity / self._prior
        for features in map(self.features, latents):
            diagonal, outer = self._curvature(self.dense(features))
            weighted = features.double() * (diagonal - outer**2).amax(1, keepdim=True).clamp(min=0).sqrt()
            precision += weighted.T @ weighted
        self.root.copy_(torch.linalg.solve_triangular(torch.linalg.cholesky(precision), identity, upper=False))

    def sample(self, latent: Tensor) -> Iterator[Tensor]:
        features = self.features(latent)
        mean, std = self.dense(features), functional.linear(features, self.root).norm(dim=1, keepdim=True)
        return (mean + std * normals[:, None] for normals in self.normals.split(CHUNK_DRAWS))
