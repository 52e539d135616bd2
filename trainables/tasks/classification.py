"""One class an image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from analysis.predictions import ClassPrediction, Integers, softmax_response
from trainables.tasks.base import Members, Task, to_numpy


class Classification(Task):
    name = "classification"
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

    def summarise(self, members: Members) -> ClassPrediction:
        """Two passes over the members, so that memory does not grow with their number and the variance is exact."""
        count, total, votes = 0, torch.empty(0), torch.empty(0)
        for chunk in members():
            summed = chunk.double().log_softmax(-1).logsumexp(0)
            total, votes = (torch.logaddexp(total, summed), votes) if count else (summed, torch.zeros_like(summed))
            choices = chunk.argmax(-1).T
            votes.scatter_add_(1, choices, torch.ones_like(choices, dtype=votes.dtype))
            count += len(chunk)
        log_mean = total - math.log(count)
        if count == 1:
            return ClassPrediction.single(to_numpy(log_mean))
        # The spread of p is that of 1 - p, which keeps its digits when p rounds to 1.
        others = 1 - self.dense(log_mean.argmax(-1)).double()
        doubt = (log_mean.exp() * others).sum(-1)
        squares = torch.zeros_like(doubt)
        for chunk in members():
            squares += (((chunk.double().softmax(-1) * others).sum(-1) - doubt) ** 2).sum(0)
        # Sorted, so that equal splits of the vote tie exactly, whichever classes they fall on.
        entropy = torch.special.entr(votes.sort(-1).values / count).sum(-1)
        log_probabilities = to_numpy(log_mean)
        spread = to_numpy((squares / count).sqrt())
        return ClassPrediction(log_probabilities, softmax_response(log_probabilities), -spread, -to_numpy(entropy))

    def mix(self, predictions: Sequence[ClassPrediction]) -> ClassPrediction:
        between = self.summarise(lambda: [torch.tensor(np.stack([each.log_probabilities for each in predictions]))])
        variance = between.confidence_std**2 + np.mean([each.confidence_std**2 for each in predictions], axis=0)
        entropy = between.confidence_entropy + np.mean([each.confidence_entropy for each in predictions], axis=0)
        distance = np.mean([each.confidence_distance for each in predictions], axis=0)
        return replace(
            between, confidence_std=-np.sqrt(variance), confidence_entropy=entropy, confidence_distance=distance
        )

    def bins(self, training: NDArray[Any], count: int, seed: int) -> Callable[[NDArray[Any]], NDArray[np.int64]]:
        return lambda targets: targets

    def health_warnings(
        self, prediction: ClassPrediction, targets: Integers, training: Integers, ranks: bool
    ) -> list[str]:
        found = []
        if len(set(prediction.predicted)) == 1 < len(set(targets)):
            found.append("constant predictions: every validation image gets one class")
        if np.mean(prediction.predicted == targets) <= np.mean(np.bincount(training).argmax() == targets):
            found.append("no gain on always answering the commonest class")
        return found
