"""Several findings an image. A target of NaN is unknown, and gives no loss."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from analysis.metrics.findings import rarest_finding, score, youden_thresholds
from analysis.predictions import FindingsPrediction, Floats, Scored
from trainables.estimates.base import Members
from trainables.estimates.findings import FindingsEstimate
from trainables.tasks.base import Task


class IndependentLabels(Task):
    """Each output is the log odds of one label."""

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


class Multilabel(IndependentLabels):
    name = "multilabel"
    estimate_type = FindingsEstimate

    def summarise(self, members: Members) -> FindingsEstimate:
        return FindingsEstimate.of_members(members)

    def fit_constants(self, prediction: FindingsPrediction, targets: NDArray[Any]) -> list[float]:
        return youden_thresholds(targets, prediction.log_odds)

    def bins(self, training: NDArray[Any], count: int, seed: int) -> Callable[[NDArray[Any]], NDArray[np.int64]]:
        return lambda targets: rarest_finding(targets, (training == 1).sum(axis=0))

    def health_warnings(
        self, prediction: FindingsPrediction, targets: Floats, training: Floats, ranks: bool
    ) -> list[str]:
        chance = score("roc_auc", None)(Scored(targets, prediction)) < 0.52
        return ["no gain on chance: the validation ROC AUC is under 0.52"] if chance else []
