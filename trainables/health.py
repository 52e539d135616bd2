"""Signs that a model failed without an error. All are read from validation rows."""

from typing import Any

import numpy as np
import torch

from analysis.regression import GaussianPrediction
from trainables.fit import Fold
from trainables.network import Network

FLAT_STD = 0.01  # the predictive std's spread over images, as a share of its mean
COLLAPSED = 1e-3  # the latent vectors' spread over images, as a share of their length


def prediction_symptoms(network: Network, prediction: Any, fold: Fold, ranks: bool) -> list[str]:
    """`ranks` says whether the method claims to tell sure cases from doubtful ones."""
    found = network.task.symptoms(prediction, fold.validation.rows.targets, fold.training.rows.targets)
    if ranks and isinstance(prediction, GaussianPrediction) and len(prediction.std) > 1:
        std = np.sqrt(prediction.variance)
        if std.std() < FLAT_STD * std.mean():
            found.append("the variance hardly varies: the predictive std differs by less than 1% between images")
    return found


@torch.no_grad()
def feature_symptoms(network: Network, fold: Fold) -> list[str]:
    latent = network.eval().latent(*next(fold.validation.in_order()))
    spread, length = (latent - latent.mean(0)).norm(dim=1).mean(), latent.norm(dim=1).mean()
    collapsed = len(latent) > 1 and bool(spread <= COLLAPSED * length)
    return ["collapsed features: all images map to nearly one point"] if collapsed else []
