"""The hook for an output layer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from search_spaces.catalogue import Setting
from trainables.tasks import Task
from trainables.tasks.regression import Gaussian


class Output(nn.Module, ABC):
    """Maps latent vectors (rows, features) to a prediction. Regression targets arrive standardised.

    `forward` returns logits or means, (rows, task.width). If `learns_noise`, it returns a Gaussian instead.
    """

    settings: ClassVar[Mapping[str, Setting]] = {}
    tasks: ClassVar[tuple[str, ...]] = ("regression", "box")
    learns_noise: ClassVar[bool] = False
    dropout_rate = 0.0  # in the backbone, during training and prediction
    passes = 1  # through the network for one prediction

    def __init__(self, features: int, task: Task, settings: Mapping[str, Any], rows: int) -> None:
        """`rows` is the number of training rows."""
        super().__init__()

    def prepare(self, sample: Callable[[int], Tensor]) -> None:
        """Runs once before training. `sample(n)` gives the latent vectors of n distinct training images."""

    @abstractmethod
    def forward(self, latent: Tensor) -> Tensor | Gaussian: ...

    @abstractmethod
    def loss(self, latent: Tensor, targets: Tensor) -> Tensor:
        """The mean over the batch."""
