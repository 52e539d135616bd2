"""The hook for an output layer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from search_spaces.catalogue import Setting
from trainables.distributions import Distribution
from trainables.tasks import Task
from trainables.terms import Terms


class Constraint:
    """Keeps weights within bounds. This one leaves them alone."""

    def restart(self) -> None:
        """Before each epoch. Whatever it keeps must be made anew here, as no snapshot holds it."""

    def apply(self) -> None:
        """After each step."""


def fixed_normals(draws: int, width: int) -> Tensor:
    """Standard normal draws in opposite pairs, each column with a mean of exactly 0 and a variance of exactly 1."""
    half = torch.randn(draws // 2, width)
    return torch.cat([half, -half]) / half.square().mean(0).sqrt()


class Output(nn.Module, ABC):
    """Maps latent vectors (rows, features) to a prediction. Regression targets arrive standardised.

    `forward` returns logits or means, (rows, task.width). If `learns_noise`, it returns a Gaussian, a StudentT
    or Quantiles instead.
    """

    settings: ClassVar[Mapping[str, Setting]] = {}
    tasks: ClassVar[tuple[str, ...]] = ("regression", "box")
    learns_noise: ClassVar[bool] = False
    bounds_spread: ClassVar[bool] = False  # whether a regression's spread is brought near its validation error
    needs_noise: ClassVar[bool] = False  # of a regression, in `finish`; in training it counts as the target's spread
    dropout_rate = 0.0  # in the backbone, during training and prediction
    passes = 1  # through the network for one prediction
    logged: Terms | None = None  # while it trains
    draws = 0  # of its outputs that `sample` gives, if it has a posterior of its own

    @classmethod
    def for_task(cls, task: Task) -> "type[Output]":
        """The class that does this output's work there."""
        return cls

    def __init__(self, features: int, task: Task, settings: Mapping[str, Any], rows: int) -> None:
        """`rows` is the number of training rows."""
        super().__init__()

    def log(self, name: str, value: Tensor | float) -> None:
        """Records a term of the loss, or any other number. The history and the trackers get each epoch's mean."""
        if self.logged is not None:
            self.logged.add(name, value)

    def confidence(self, latent: Tensor) -> Tensor | None:
        """A classifier's own, as (rows,), with the most confident highest. It then ranks the cases."""
        return None

    @property
    def has_confidence(self) -> bool:
        return type(self).confidence is not Output.confidence

    def prepare(self, sample: Callable[[int], Tensor]) -> None:
        """Runs once before training. `sample(n)` gives the latent vectors of n distinct training images."""

    def constraint(self, body: Sequence[Tensor]) -> Constraint:
        """What it needs of the weights before it."""
        return Constraint()

    def finish(self, latents: Iterable[Tensor]) -> None:
        """Runs once after training. Reading `latents` passes all training rows through the network."""

    def freeze(self) -> None:
        """Runs on a copy that will only predict. It replaces what ONNX lacks, such as a Cholesky factorisation."""

    def sample(self, latent: Tensor) -> Iterator[Tensor]:
        """Chunks of (draws, rows, task.width). A row's draws must not depend on its batch."""
        yield self(latent)[None]

    @abstractmethod
    def forward(self, latent: Tensor) -> Tensor | Distribution: ...

    @abstractmethod
    def loss(self, latent: Tensor, targets: Tensor) -> Tensor:
        """The mean over the batch."""
