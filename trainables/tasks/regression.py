"""One or more numbers. The network sees them standardised."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from analysis.distributions.base import RegressionPrediction
from analysis.metrics.calibration import SPREAD_BOUND
from analysis.predictions import Floats
from trainables.distributions import Distribution
from trainables.estimates.base import Estimate, Members, to_numpy
from trainables.estimates.gaussian import GaussianEstimate
from trainables.tasks.base import Task

NOISE_FLOOR = 0.01  # share of the validation MSE
FLAT_STD = 0.01  # the predictive std's spread over images, as a share of its mean


class Regression(Task):
    name = "regression"
    estimate_type = GaussianEstimate
    relu_before_output = False  # Wu et al. feed the GP a linear map, and the linear output gets the same
    centre: Tensor
    scale: Tensor
    precision: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.register_buffer("centre", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(width, dtype=torch.float64))
        self.register_buffer("precision", torch.ones(width), persistent=False)

    def adapt(self, targets: NDArray[Any]) -> None:
        self.centre.copy_(torch.tensor(targets.mean(axis=0)))
        self.scale.copy_(torch.tensor(np.where(np.ptp(targets, axis=0) > 0, targets.std(axis=0), 1.0)))

    def encode(self, targets: Tensor) -> Tensor:
        return ((targets - self.centre) / self.scale).float()

    def dense(self, encoded: Tensor) -> Tensor:
        return encoded

    def nll(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        return 0.5 * ((outputs - encoded) ** 2 * self.precision).sum(-1)

    def residual(self, outputs: Tensor, dense: Tensor) -> Tensor:
        return outputs.sub_(dense).mul_(self.precision.view(-1, *[1] * (outputs.ndim - 1)))

    def curvature(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.precision.to(outputs.dtype).expand_as(outputs), torch.zeros_like(outputs)

    def decode(self, distribution: Distribution) -> Estimate:
        return distribution.estimate().moved(self.scale, self.centre)

    def summarise(self, members: Members) -> GaussianEstimate:
        return GaussianEstimate.of_members(members).moved(self.scale, self.centre)

    def fit_constants(self, prediction: RegressionPrediction, targets: NDArray[Any]) -> list[float]:
        error = np.mean((prediction.mean - targets) ** 2, axis=0)
        floor = NOISE_FLOOR * error + 1e-12 * to_numpy(self.scale) ** 2
        return np.maximum(error - np.mean(prediction.std_model**2, axis=0), floor).tolist()

    def fit_stretch(self, prediction: RegressionPrediction, targets: NDArray[Any]) -> list[float]:
        """A learned noise lags behind the error as that falls, and a posterior may be wider than the whole error."""
        ratio = prediction.error_over_spread(targets)
        stretch = ratio / ratio.clip(1 / SPREAD_BOUND, SPREAD_BOUND)
        return stretch.tolist() if (stretch != 1).any() else []

    def assume_noise(self, constants: list[float]) -> None:
        noise = constants[: self.width]
        self.precision.copy_(self.scale**2 / torch.tensor(noise, dtype=torch.float64, device=self.scale.device))

    def bins(self, training: NDArray[Any], count: int, seed: int) -> Callable[[NDArray[Any]], NDArray[np.int64]]:
        if self.width == 1:
            edges = np.histogram_bin_edges(training, bins=count)[1:-1]
            return lambda targets: np.digitize(targets[:, 0], edges)
        from sklearn.cluster import KMeans

        scale = to_numpy(self.scale)
        clusters = min(count, len(np.unique(training, axis=0)))
        model = KMeans(clusters, n_init=3, random_state=seed % 2**32).fit(training / scale)
        return lambda targets: model.predict(targets / scale).astype(np.int64)

    def health_warnings(
        self, prediction: RegressionPrediction, targets: Floats, training: Floats, ranks: bool
    ) -> list[str]:
        warnings, std = [], np.sqrt(prediction.variance)
        if len(targets) > 1 and (prediction.mean.std(axis=0) < 0.01 * training.std(axis=0)).any():
            warnings.append("constant predictions: they vary by less than 1% of the target's spread")
        if np.mean((prediction.mean - targets) ** 2) >= 0.98**2 * np.mean((training.mean(axis=0) - targets) ** 2):
            warnings.append("no gain on the training mean: the validation RMSE is not even 2% lower")
        if ranks and len(std) > 1 and std.std() < FLAT_STD * std.mean():
            warnings.append("the variance hardly varies: the predictive std differs by less than 1% between images")
        return warnings
