"""The hook for a task in training and prediction."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from trainables.estimates.base import Estimate, Members


class Task(nn.Module, ABC):
    """`width` is the number of targets or classes."""

    name: ClassVar[str]
    estimate_type: ClassVar[type[Estimate]]
    relu_before_output: ClassVar[bool]
    gives_logits: ClassVar[bool] = False
    targets_move: ClassVar[bool] = False  # they are places in the image, so augmentation and resizing move them

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    @property
    def own_constants(self) -> int:
        """How many numbers it fits on validation rows."""
        return self.width

    def adapt(self, targets: NDArray[Any]) -> None:
        """Learn what `encode` needs from the training rows."""

    def balance(self, targets: NDArray[Any]) -> None:
        """From now on `nll` weighs all classes equally."""
        raise NotImplementedError(f"{self.name} has no classes to weigh")

    def move(self, targets: Tensor, maps: Tensor) -> Tensor:
        """The targets of augmented images."""
        return targets

    @abstractmethod
    def encode(self, targets: Tensor) -> Tensor:
        """From the user's units to what the network is trained on."""

    @abstractmethod
    def dense(self, encoded: Tensor) -> Tensor:
        """Encoded targets as (rows, width) floats."""

    @abstractmethod
    def nll(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """Each row's negative log likelihood, up to a constant."""

    @abstractmethod
    def residual(self, outputs: Tensor, dense: Tensor) -> Tensor:
        """The gradient of `nll` in the outputs. Both arguments have the outputs on their first axis."""

    @abstractmethod
    def curvature(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """(d, v), each (rows, width): a row's Hessian of `nll` in its outputs is diag(d) - v v^T."""

    @abstractmethod
    def summarise(self, members: Members) -> Estimate:
        """The equal mixture of the members' raw outputs, in the user's units, with no constant noise yet."""

    def decode(self, distribution: Any) -> Estimate:
        """The estimate of an output that learns its own noise."""
        raise NotImplementedError(f"an output for {self.name} cannot learn its noise")

    def fit_constants(self, prediction: Any, targets: NDArray[Any]) -> list[float]:
        """What validation rows add to a model that learns no noise: each target's noise variance, or its threshold."""
        return []

    def fit_stretch(self, prediction: Any, targets: NDArray[Any]) -> list[float]:
        """The factors that bring a spread near its error on validation rows. None if it is near already."""
        return []

    def assume_noise(self, constants: list[float]) -> None:
        """Set the noise variance of the likelihood, from the constants of a model that learns none."""

    def bins(self, training: NDArray[Any], count: int, seed: int) -> Callable[[NDArray[Any]], NDArray[np.int64]]:
        """A function, fitted on training targets, that gives targets a class for metric learning."""
        raise NotImplementedError(f"{self.name} has no classes for metric learning")

    def health_warnings(self, prediction: Any, targets: NDArray[Any], training: NDArray[Any], ranks: bool) -> list[str]:
        """Signs, on validation rows, of a failure without an error. `ranks` if the method claims to rank cases."""
        return []
