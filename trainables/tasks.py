"""What differs between regression, boxes and classification during training and prediction."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from analysis.classification import ClassPrediction, softmax_response
from analysis.regression import GaussianPrediction
from trainables.augment import move_boxes

NOISE_FLOOR = 0.01  # share of the validation MSE

# Gives the members' raw outputs for one batch, in chunks of (members, rows, outputs). It may be called twice.
Members = Callable[[], Iterable[Tensor]]


class Gaussian(NamedTuple):
    """What an output that learns its own noise returns. All are (rows, targets), for standardised targets."""

    mean: Tensor
    model_variance: Tensor
    noise_variance: Tensor


def _numpy(tensor: Tensor) -> NDArray[np.float64]:
    return tensor.detach().double().cpu().numpy()


class Task(nn.Module, ABC):
    """`width` is the number of targets or classes."""

    name: ClassVar[str]
    relu_before_output: ClassVar[bool]

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def adapt(self, targets: NDArray[Any]) -> None:
        """Learn what `encode` needs from the training rows."""

    def move(self, targets: Tensor, maps: Tensor) -> Tensor:
        """The targets of augmented images."""
        return targets

    @abstractmethod
    def encode(self, targets: Tensor) -> Tensor:
        """From the user's units to what the network is trained on."""

    @abstractmethod
    def dense(self, encoded: Tensor) -> Tensor:
        """Encoded targets as (rows, width) floats."""

    @abstractmethod
    def nll(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """Each row's negative log likelihood, up to a constant."""

    @abstractmethod
    def residual(self, outputs: Tensor, dense: Tensor) -> Tensor:
        """The gradient of `nll` in the outputs. Both arguments have the outputs on their first axis."""

    @abstractmethod
    def curvature(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """(d, v), each (rows, width): a row's Hessian of `nll` in its outputs is diag(d) - v v^T."""

    @abstractmethod
    def summarise(self, members: Members) -> Any:
        """The prediction of an ensemble, or of one network, with no constant noise yet."""

    def fit_noise(self, prediction: Any, targets: NDArray[Any]) -> list[float]:
        """The constant noise variance of each target, in the user's units, from validation rows."""
        return []

    def with_noise(self, prediction: Any, noise: list[float]) -> Any:
        return prediction

    def assume_noise(self, noise: list[float]) -> None:
        """Set the noise variance of the likelihood, in the user's units."""

    @abstractmethod
    def bins(self, training: NDArray[Any], count: int, seed: int) -> Callable[[NDArray[Any]], NDArray[np.int64]]:
        """A function, fitted on training targets, that gives targets a class for metric learning."""

    @abstractmethod
    def symptoms(self, prediction: Any, targets: NDArray[Any], training: NDArray[Any]) -> list[str]:
        """What a validation prediction shows of a model that has learned nothing."""


class Regression(Task):
    name = "regression"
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

    def decode(self, gaussian: Gaussian) -> GaussianPrediction:
        mean, model, noise = map(_numpy, gaussian)
        centre, scale = _numpy(self.centre), _numpy(self.scale)
        return GaussianPrediction(mean * scale + centre, np.sqrt(model + noise) * scale, np.sqrt(model) * scale)

    def summarise(self, members: Members) -> GaussianPrediction:
        outputs = torch.cat(list(members())).double()
        variance = outputs.var(0, correction=0)
        return self.decode(Gaussian(outputs.mean(0), variance, torch.zeros_like(variance)))

    def fit_noise(self, prediction: GaussianPrediction, targets: NDArray[Any]) -> list[float]:
        error = np.mean((prediction.mean - targets) ** 2, axis=0)
        floor = NOISE_FLOOR * error + 1e-12 * _numpy(self.scale) ** 2
        return np.maximum(error - np.mean(prediction.std_model**2, axis=0), floor).tolist()

    def with_noise(self, prediction: GaussianPrediction, noise: list[float]) -> GaussianPrediction:
        return replace(prediction, std=np.sqrt(prediction.std_model**2 + noise)) if noise else prediction

    def assume_noise(self, noise: list[float]) -> None:
        self.precision.copy_(self.scale**2 / torch.tensor(noise, dtype=torch.float64, device=self.scale.device))

    def bins(self, training: NDArray[Any], count: int, seed: int) -> Callable[[NDArray[Any]], NDArray[np.int64]]:
        if self.width == 1:
            edges = np.histogram_bin_edges(training, bins=count)[1:-1]
            return lambda targets: np.digitize(targets[:, 0], edges)
        from sklearn.cluster import KMeans

        scale = _numpy(self.scale)
        clusters = min(count, len(np.unique(training, axis=0)))
        model = KMeans(clusters, n_init=3, random_state=seed % 2**32).fit(training / scale)
        return lambda targets: model.predict(targets / scale).astype(np.int64)

    def symptoms(self, prediction: GaussianPrediction, targets: NDArray[Any], training: NDArray[Any]) -> list[str]:
        found = []
        if len(targets) > 1 and (prediction.mean.std(axis=0) < 0.01 * training.std(axis=0)).any():
            found.append("constant predictions: they vary by less than 1% of the target's spread")
        if np.mean((prediction.mean - targets) ** 2) >= 0.98**2 * np.mean((training.mean(axis=0) - targets) ** 2):
            found.append("no gain on the training mean: the validation RMSE is not even 2% lower")
        return found


class Box(Regression):
    """Four targets, x1, y1, x2, y2, as shares of the image's side. They move with the image."""

    name = "box"

    def move(self, targets: Tensor, maps: Tensor) -> Tensor:
        return move_boxes(targets, maps)


class Classification(Task):
    name = "classification"
    relu_before_output = True

    def encode(self, targets: Tensor) -> Tensor:
        return targets

    def dense(self, encoded: Tensor) -> Tensor:
        return torch.zeros(len(encoded), self.width, device=encoded.device).scatter_(1, encoded[:, None], 1.0)

    def nll(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, encoded, reduction="none")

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
            return ClassPrediction.single(_numpy(log_mean))
        # The spread of p is that of 1 - p, which keeps its digits when p rounds to 1.
        others = 1 - self.dense(log_mean.argmax(-1)).double()
        doubt = (log_mean.exp() * others).sum(-1)
        squares = torch.zeros_like(doubt)
        for chunk in members():
            squares += (((chunk.double().softmax(-1) * others).sum(-1) - doubt) ** 2).sum(0)
        # Sorted, so that equal splits of the vote tie exactly, whichever classes they fall on.
        entropy = torch.special.entr(votes.sort(-1).values / count).sum(-1)
        log_probabilities = _numpy(log_mean)
        spread = _numpy((squares / count).sqrt())
        return ClassPrediction(log_probabilities, softmax_response(log_probabilities), -spread, -_numpy(entropy))

    def bins(self, training: NDArray[Any], count: int, seed: int) -> Callable[[NDArray[Any]], NDArray[np.int64]]:
        return lambda targets: targets

    def symptoms(self, prediction: ClassPrediction, targets: NDArray[Any], training: NDArray[Any]) -> list[str]:
        found = []
        if len(set(prediction.predicted)) == 1 < len(set(targets)):
            found.append("constant predictions: every validation image gets one class")
        if np.mean(prediction.predicted == targets) <= np.mean(np.bincount(training).argmax() == targets):
            found.append("no gain on always answering the commonest class")
        return found


TASKS: dict[str, type[Task]] = {"regression": Regression, "box": Box, "classification": Classification}
