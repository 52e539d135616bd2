"""One class an image."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from analysis.predictions import ClassPrediction, Integers
from trainables.estimates.base import Members
from trainables.estimates.classes import ClassEstimate
from trainables.tasks.base import Task


class Classification(Task):
    name = "classification"
    estimate_type = ClassEstimate
    relu_before_output = gives_logits = True

    shares: Tensor | None

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.register_buffer("shares", None, persistent=False)

    def balance(self, targets: NDArray[Any]) -> None:
        self.shares = torch.tensor(np.bincount(targets, minlength=self.width).clip(1) / len(targets)).float()

    def encode(self, targets: Tensor) -> Tensor:
        return targets

    def dense(self, encoded: Tensor) -> Tensor:
        return torch.zeros(len(encoded), self.width, device=encoded.device).scatter_(1, encoded[:, None], 1.0)

    def nll(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        if self.shares is None:
            return functional.cross_entropy(outputs, encoded, reduction="none")
        # Weights teach the odds of a balanced world. The loss sees the outputs less the log prevalence, so the outputs
        # themselves stay those of the true prevalence, and nothing that uses them later needs a correction.
        return functional.cross_entropy(
            outputs - self.shares.log(), encoded, 1 / (self.width * self.shares), reduction="none"
        )

    def residual(self, outputs: Tensor, dense: Tensor) -> Tensor:
        return outputs.softmax(0).sub_(dense)

    def curvature(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = outputs.softmax(-1)
        return probabilities, probabilities

    def summarise(self, members: Members) -> ClassEstimate:
        return ClassEstimate.of_members(members)

    def bins(self, training: NDArray[Any], count: int, seed: int) -> Callable[[NDArray[Any]], NDArray[np.int64]]:
        return lambda targets: targets

    def health_warnings(
        self, prediction: ClassPrediction, targets: Integers, training: Integers, ranks: bool
    ) -> list[str]:
        warnings = []
        if len(set(prediction.predicted)) == 1 < len(set(targets)):
            warnings.append("constant predictions: every validation image gets one class")
        if np.mean(prediction.predicted == targets) <= np.mean(np.bincount(training).argmax() == targets):
            warnings.append("no gain on always answering the commonest class")
        return warnings
