"""The hook for an ensemble."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor

from search_spaces.catalogue import Count, Positive, Setting
from search_spaces.distributions import Range
from search_spaces.tasks import EVERY_TASK
from trainables.data.fold import Fold
from trainables.models.stochastic_layers import StochasticLayers
from trainables.training.monitor import Monitor


@dataclass(frozen=True)
class Problem:
    """`varied` holds the trained weights. `fold` has features, or images when the whole network varies."""

    varied: StochasticLayers
    fold: Fold
    seed: int
    monitor: Monitor
    refits: Iterator[Tensor]  # the weights of the further fits that the ensemble asked for
    # An ensemble may call `reached` with its count of work done, and the weights to go on from. After an
    # interruption `varied` then has those weights, `done` is that count, and the members until then are kept.
    reached: Callable[[int, Tensor], None] = lambda done, weights: None
    done: int = 0

    @property
    def rows(self) -> int:
        """How many it may train on."""
        return len(self.fold.training)

    def nll(self, positions: Tensor | Sequence[int]) -> Tensor:
        """Each of those training rows' negative log likelihood under the present weights, up to a constant."""
        values, inputs, targets = self.fold.training.take(positions)
        return self.varied.task.nll(self.varied.module(values, inputs), self.varied.task.encode(targets))


class Ensemble(ABC):
    """Makes members. A member is one value of all the varied weights, flattened as by `StochasticLayers.flat`."""

    settings: ClassVar[Mapping[str, Setting]] = {}
    tasks: ClassVar[tuple[str, ...]] = EVERY_TASK
    layers: ClassVar[str] = "any"  # or "last", or "all" to ignore the spec's layers
    dropout_rate = 0.0
    passes = 1  # thinned networks for each member
    refits = 0  # further fits of the parent, with other seeds

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    @abstractmethod
    def members(self, problem: Problem) -> Iterator[Tensor]:
        """Chunks of (members, weights). Each is written to disk before the next is asked for."""


DESCENT_SETTINGS = {
    "lr": Setting(Positive | Literal["auto"], 1e-3, Range(1e-5, 0.1, log=True)),
    "relative_lr": Setting(Positive, 0.5, Range(0.3, 1.2, log=True)),  # times 1 / the curvature, under `lr: auto`
    "batch_size": Setting(Count, 32),
    "prior_variance": Setting(Positive, 0.5),
}
