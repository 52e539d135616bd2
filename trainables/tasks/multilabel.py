"""Several findings an image. A target of NaN is unknown, and gives no loss."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from analysis.metrics.findings import rarest_finding, score, youden_thresholds
from analysis.predictions import FindingsPrediction, Floats, Scored
from trainables.tasks.base import Members, Task, to_numpy


class Multilabel(Task):
    name = "multilabel"
    relu_before_output = gives_logits = True

    def encode(self, targets: Tensor) -> Tensor:
        return targets

    def dense(self, encoded: Tensor) -> Tensor:
        return encoded

    def nll(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        losses = functional.binary_cross_entropy_with_logits(outputs, encoded.nan_to_num(), reduction="none")
        return (losses * ~encoded.isnan()).sum(-1)

    def residual(self, outputs: Tensor, dense: Tensor) -> Tensor:
        return outputs.sigmoid_().sub_(dense.nan_to_num()).mul_(~dense.isnan())

    def curvature(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """As if every finding were known."""
        return outputs.sigmoid() * (-outputs).sigmoid(), torch.zeros_like(outputs)

    def summarise(self, members: Members) -> FindingsPrediction:
        """Two passes, so that memory does not grow with the members. Both tails keep their digits."""
        count, tails = 0, torch.empty(0)
        for chunk in members():
            summed = functional.logsigmoid(torch.stack([chunk, -chunk], dim=1).double()).logsumexp(0)
            tails, count = torch.logaddexp(tails, summed) if count else summed, count + len(chunk)
        mean = (tails[0] - math.log(count)).exp()
        squares = sum(
            (((chunk.double().sigmoid() - mean) ** 2).sum(0) for chunk in members() if count > 1),
            torch.zeros_like(mean),
        )
        return FindingsPrediction(
            to_numpy(tails[0] - tails[1]), np.zeros(mean.shape), to_numpy((squares / count).sqrt())
        )

    def mix(self, predictions: Sequence[FindingsPrediction]) -> FindingsPrediction:
        """The thresholds are mixed as the probabilities are."""
        odds, thresholds, spreads = (
            np.stack(each) for each in zip(*(vars(each).values() for each in predictions), strict=True)
        )
        between = self.summarise(lambda: [torch.tensor(odds)])
        spread = np.sqrt(between.std_model**2 + (spreads**2).mean(axis=0))
        return FindingsPrediction(between.log_odds, self.summarise(lambda: [torch.tensor(thresholds)]).log_odds, spread)

    def fit_constants(self, prediction: FindingsPrediction, targets: NDArray[Any]) -> list[float]:
        return youden_thresholds(targets, prediction.log_odds)

    def with_constants(self, prediction: FindingsPrediction, constants: list[float]) -> FindingsPrediction:
        return replace(prediction, thresholds=np.zeros_like(prediction.log_odds) + (constants or 0))

    def bins(self, training: NDArray[Any], count: int, seed: int) -> Callable[[NDArray[Any]], NDArray[np.int64]]:
        return lambda targets: rarest_finding(targets, (training == 1).sum(axis=0))

    def health_warnings(
        self, prediction: FindingsPrediction, targets: Floats, training: Floats, ranks: bool
    ) -> list[str]:
        chance = score("roc_auc", None)(Scored(targets, prediction)) < 0.52
        return ["no gain on chance: the validation ROC AUC is under 0.52"] if chance else []
