"""A deep kernel for classes: sparse GPs whose mixture gives the logits (Wilson et al., 2016). Its name is `svgp`."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from trainables.errors import TrainingError
from trainables.outputs.base import Output, fixed_normals
from trainables.outputs.processes import FrozenProcesses, Processes
from trainables.tasks.base import Task

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of its own use of torch.jit
    import gpytorch
    from linear_operator.utils.errors import NanError, NotPSDError

MOST_PROCESSES = 10  # each costs a Cholesky factorisation in every step
TRAINING_DRAWS = 8
CHUNK_DRAWS = 8


class GpClassifier(Output):
    """Loss: -E_q[log softmax(W f)_y] + beta KL(q(u) || p(u)) / N. The expectation is by Monte Carlo."""

    draws = 64
    normals: Tensor

    def __init__(self, features: int, task: Task, settings: Mapping[str, Any], rows: int) -> None:
        super().__init__(features, task, settings, rows)
        count = min(task.width, MOST_PROCESSES)
        self.processes: Any = Processes(count, min(settings["inducing_points"], rows), features, settings["kernel"])
        self.likelihood = gpytorch.likelihoods.SoftmaxLikelihood(num_features=count, num_classes=task.width)
        with torch.no_grad():
            self.likelihood.mixing_weights.copy_(
                2 * torch.eye(count) if count == task.width else torch.randn(task.width, count)
            )
        self.register_buffer("normals", fixed_normals(self.draws, count))
        self._nll, self._penalty = task.nll, settings["beta"] / rows

    def prepare(self, sample: Callable[[int], Tensor]) -> None:
        self.processes.start_at(sample)

    def freeze(self) -> None:
        self.processes = FrozenProcesses(self.processes)

    def _terms(self, latent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The processes' means and standard deviations, (rows, processes), and their KL."""
        try:
            mean, variance, divergence = self.processes.terms(latent)
        except (NanError, NotPSDError):
            raise TrainingError(
                "the GP's Cholesky factorisation failed; try fewer inducing points or a lower rate"
            ) from None
        return mean.T, variance.T.sqrt(), divergence.sum()

    def _logits(self, values: Tensor) -> Tensor:
        return functional.linear(values, self.likelihood.mixing_weights)

    def forward(self, latent: Tensor) -> Tensor:
        return self._logits(self._terms(latent)[0])

    def sample(self, latent: Tensor) -> Iterator[Tensor]:
        mean, std, _ = self._terms(latent)
        return (self._logits(mean + std * normals[:, None]) for normals in self.normals.split(CHUNK_DRAWS))

    def loss(self, latent: Tensor, targets: Tensor) -> Tensor:
        mean, std, divergence = self._terms(latent)
        logits = self._logits(mean + std * torch.randn(TRAINING_DRAWS, *mean.shape, device=mean.device))
        return (
            self._nll(logits.flatten(0, 1), torch.cat([targets] * TRAINING_DRAWS)).mean() + self._penalty * divergence
        )
