"""SWAG (Maddox et al., 2019): a Gaussian with the mean and the covariance of SGD's iterates."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from search_spaces.catalogue import Count, Setting
from trainables.ensembles.base import DESCENT_SETTINGS, Ensemble, Problem
from trainables.ensembles.descent import descent
from trainables.extension.registry import register

AtLeastTwo = Annotated[int, Field(ge=2)]


def draws(iterates: Iterable[Tensor], rank: int, samples: int) -> Iterator[Tensor]:
    """From N(mean, (diagonal + D^T D / (K - 1)) / 2), their equation 1.

    The K rows of D are the last iterates, each less the running mean at its time.
    """
    deviations: deque[Tensor] = deque(maxlen=rank)
    mean = variance = torch.zeros(())
    for count, weights in enumerate(iterates, start=1):  # Welford's update, as the weights vary in their last digits
        change = weights - mean
        mean = mean + change / count
        variance = variance + (change * (weights - mean) - variance) / count
        deviations.append(weights - mean)
    matrix, std = torch.stack(list(deviations)), variance.clamp(min=0).sqrt()
    for _ in range(samples):
        low_rank = torch.randn(len(matrix), device=mean.device) @ matrix / math.sqrt(len(matrix) - 1)
        yield mean + (std * torch.randn_like(mean) + low_rank) / math.sqrt(2)


@register("ensemble", "swag")
class Swag(Ensemble):
    """It keeps one iterate an epoch."""

    settings = DESCENT_SETTINGS | {
        "epochs": Setting(AtLeastTwo, 20),
        "rank": Setting(AtLeastTwo, 10),
        "samples": Setting(Count, 30),
    }

    def members(self, problem: Problem) -> Iterator[Tensor]:
        chain, epochs = descent(problem, self.values), self.values["epochs"]

        def iterates() -> Iterator[Tensor]:
            for epoch in range(epochs):
                chain.run(chain.steps_per_epoch)
                problem.monitor.progress((epoch + 1) / epochs)
                yield chain.members()[0]

        return (member[None] for member in draws(iterates(), self.values["rank"], self.values["samples"]))
