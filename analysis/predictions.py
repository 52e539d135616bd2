"""What a model says of some images. Every array has a row for each image."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_softmax, logsumexp

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]


class Prediction(ABC):
    confidence_functions: ClassVar[tuple[str, ...]]

    @abstractmethod
    def errors(self, y: NDArray[Any]) -> Floats:
        """Each row's loss."""

    @abstractmethod
    def confidence(self, function: str) -> Floats:
        """What ranks the rows, the most confident highest."""

    @abstractmethod
    def softened(self, factors: Sequence[float]) -> Self:
        """Less confident where a factor is above 1. There is one temperature, or a scale for each target."""

    @abstractmethod
    def shift_from(self, before: Self) -> Floats:
        """How far each row has moved away from the answer of `before`, which has one row."""

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(batch, name) for batch in batches]) for name in vars(batches[0])))


@dataclass(frozen=True)
class GaussianPrediction(Prediction):
    """Arrays are (rows, targets), in the user's units."""

    confidence_functions = ("variance",)
    mean: Floats
    std: Floats  # predictive: model and noise
    std_model: Floats  # without the noise

    @property
    def variance(self) -> Floats:
        """The mean over targets."""
        return np.mean(self.std**2, axis=1)

    def errors(self, y: Floats) -> Floats:
        return np.mean((y - self.mean) ** 2, axis=1)

    def confidence(self, function: str) -> Floats:
        return -self.variance

    def softened(self, factors: Sequence[float]) -> Self:
        return replace(self, std=self.std * factors, std_model=self.std_model * factors)

    def shift_from(self, before: Self) -> Floats:
        """In its standard deviations."""
        return np.sqrt(np.mean(((self.mean - before.mean) / before.std) ** 2, axis=1))


@dataclass(frozen=True)
class ClassPrediction(Prediction):
    """One classifier, the argmax of the mean probability, and four confidences in it."""

    confidence_functions = ("sr", "std", "entropy", "distance")
    log_probabilities: Floats  # (rows, classes)
    confidence_sr: Floats  # softmax response p, as -log(1 - p)
    confidence_std: Floats  # minus the standard deviation of p over the members
    confidence_entropy: Floats  # minus the entropy of the members' votes
    # Minus the distance from the nearest class in feature space. It is 0 where the model does not measure that.
    confidence_distance: Floats = field(default_factory=lambda: np.zeros(0))

    def __post_init__(self) -> None:
        if not len(self.confidence_distance):
            object.__setattr__(self, "confidence_distance", np.zeros(len(self.confidence_sr)))

    @classmethod
    def single(cls, log_probabilities: Floats) -> Self:
        """The prediction of one network. It has no spread, so the other confidences are constant."""
        constant = np.zeros(len(log_probabilities))
        return cls(log_probabilities, softmax_response(log_probabilities), constant, constant)

    @property
    def predicted(self) -> Integers:
        return self.log_probabilities.argmax(axis=1)

    @property
    def probability(self) -> Floats:
        return np.exp(self.log_probabilities.max(axis=1))

    def errors(self, y: Integers) -> Floats:
        return (self.predicted != y).astype(np.float64)

    def confidence(self, function: str) -> Floats:
        return getattr(self, f"confidence_{function}")

    def softened(self, factors: Sequence[float]) -> Self:
        logs = log_softmax(self.log_probabilities / factors[0], axis=1)
        return replace(self, log_probabilities=logs, confidence_sr=softmax_response(logs))

    def shift_from(self, before: Self) -> Floats:
        """In the log odds of its class, either way: a patch over a lesion can look like more of a lesion."""
        return np.abs(before.log_odds(before.predicted[0]) - self.log_odds(before.predicted[0]))

    def log_odds(self, index: int) -> Floats:
        """Of one class against all others."""
        return self.log_probabilities[:, index] - logsumexp(np.delete(self.log_probabilities, index, axis=1), axis=1)


@dataclass(frozen=True)
class FindingsPrediction(Prediction):
    """Arrays are (rows, findings). A finding is called from its threshold on."""

    confidence_functions = ("sr", "std")
    log_odds: Floats  # of the members' mean probability
    thresholds: Floats  # in log odds, from validation rows
    std_model: Floats  # of the probability, over the members

    @property
    def called(self) -> Booleans:
        return self.log_odds >= self.thresholds

    def wrong(self, y: Floats) -> Booleans:
        return np.isfinite(y) & (self.called != (y == 1))

    def errors(self, y: Floats) -> Floats:
        """The share of the known findings that are called wrongly."""
        return self.wrong(y).sum(axis=1) / np.maximum(np.isfinite(y).sum(axis=1), 1)

    def confidence(self, function: str) -> Floats:
        """Minus the share of wrong calls that the model itself expects, or minus its members' mean spread."""
        doubt = self.std_model if function == "std" else expit(np.where(self.called, -self.log_odds, self.log_odds))
        return -doubt.mean(axis=1)

    def softened(self, factors: Sequence[float]) -> Self:
        return replace(self, log_odds=self.log_odds / factors[0], thresholds=self.thresholds / factors[0])

    def shift_from(self, before: Self) -> Floats:
        """The largest change in a finding's probability."""
        return np.abs(expit(self.log_odds) - expit(before.log_odds)).max(axis=1)


def softmax_response(log_probabilities: Floats) -> Floats:
    """-log(1 - p) of the likeliest class. It is summed from the other classes, as p itself rounds to 1."""
    others = np.array(log_probabilities, dtype=np.float64)
    others[np.arange(len(others)), others.argmax(axis=1)] = -np.inf
    return -logsumexp(others, axis=1)


@dataclass(frozen=True)
class Scored:
    """The truth, a prediction of it, and the confidence function in use."""

    y: NDArray[Any]
    prediction: Any
    confidence_function: str = "sr"

    def __getitem__(self, rows: Any) -> "Scored":
        return Scored(self.y[rows], self.prediction[rows], self.confidence_function)

    @classmethod
    def pooled(cls, parts: Sequence["Scored"]) -> "Scored":
        prediction = parts[0].prediction.concatenate([part.prediction for part in parts])
        return cls(np.concatenate([part.y for part in parts]), prediction, parts[0].confidence_function)

    @property
    def gaussian(self) -> tuple[Floats, Floats, Floats]:
        return self.y, self.prediction.mean, self.prediction.std

    @cached_property
    def errors(self) -> Floats:
        return self.prediction.errors(self.y)

    @property
    def confidence(self) -> Floats:
        return self.prediction.confidence(self.confidence_function)
