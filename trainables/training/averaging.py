"""A running average of the weights, which at a constant rate is as good as a decayed rate would make them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

RECENCY = 8  # the average covers about the last 1 / RECENCY of the steps


class Average:
    """Polynomial-decay averaging (Shamir and Zhang, 2013), which needs no horizon."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = [parameter.detach() for parameter in parameters]
        self.means = [parameter.clone() for parameter in self.parameters]

    def update(self, steps: int) -> None:
        """After that many steps in all."""
        if self.means:
            torch._foreach_lerp_(self.means, self.parameters, RECENCY / (steps + RECENCY - 1))

    @contextmanager
    def in_place_of_weights(self) -> Iterator[None]:
        own = [parameter.clone() for parameter in self.parameters]
        self._load(self.means)
        try:
            yield
        finally:
            self._load(own)

    def _load(self, values: Sequence[Tensor]) -> None:
        for parameter, value in zip(self.parameters, values, strict=True):
            parameter.copy_(value)
