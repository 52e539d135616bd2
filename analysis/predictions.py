"""What a model says of some images. Every array has a row for each image."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, expit, log_expit, log_softmax, logsumexp

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]
OWN = "own"  # the confidence function that an output brings with it
TINY = 1e-300  # keeps the logarithm of a probability finite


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

    def shift_from(self, before: Self) -> Floats:
        """How far each row has moved away from the answer of `before`, which has one row."""
        raise NotImplementedError(f"a {type(self).__name__} has no saliency")

    @property
    def usual_confidence(self) -> str:
        """The function that ranks its rows, unless the spec or validation rows choose another."""
        return self.confidence_functions[0]

    def for_blend(self) -> "Prediction":
        """In the form that all methods have in common."""
        return self

    @classmethod
    def mixed(cls, predictions: Sequence[Self]) -> Self | None:
        """The equal mixture of several models' predictions of the same rows, as an export makes it, if it has one."""
        return None

    @classmethod
    def mixture_losses(cls, predictions: Sequence[Self], y: NDArray[Any]) -> Callable[[Floats], Floats]:
        """A function from (mixtures, models) weights, which sum to 1, to a proper score for each mixture and row."""
        raise NotImplementedError(f"a {cls.__name__} cannot be blended")

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(batch, name) for batch in batches]) for name in vars(batches[0])))


@dataclass(frozen=True)
class ClassPrediction(Prediction):
    """One classifier, the argmax of the mean probability, and five confidences in it."""

    confidence_functions = ("sr", "std", "entropy", "distance", OWN)
    log_probabilities: Floats  # (rows, classes)
    confidence_sr: Floats  # softmax response p, as -log(1 - p)
    confidence_std: Floats  # minus the standard deviation of p over the members
    confidence_entropy: Floats  # minus the entropy of the members' votes
    # Minus the distance from the nearest class in feature space. It is 0 where the model does not measure that.
    confidence_distance: Floats = field(default_factory=lambda: np.zeros(0))
    confidence_own: Floats = field(default_factory=lambda: np.zeros(0))  # the output's own, or 0 if it has none

    def __post_init__(self) -> None:
        for name in ("confidence_distance", "confidence_own"):
            if not len(getattr(self, name)):
                object.__setattr__(self, name, np.zeros(len(self.confidence_sr)))

    @property
    def usual_confidence(self) -> str:
        return OWN if self.confidence_own.any() else "sr"

    def for_blend(self) -> Self:
        """Two methods' own confidences are not on one scale."""
        return replace(self, confidence_own=np.zeros(len(self.confidence_own)))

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

    @classmethod
    def mixed(cls, predictions: Sequence[Self]) -> Self:
        each_logs, _, stds, entropies, distances, owns = _stacked(predictions)
        logs = _log_of_mean(each_logs)
        classes = np.arange(logs.shape[1])
        doubts = np.where(classes == logs.argmax(axis=1)[:, None], 0, np.exp(each_logs)).sum(axis=2)
        votes = np.sort((classes == each_logs.argmax(axis=2)[..., None]).mean(axis=0))  # so that equal splits tie
        std = np.sqrt(doubts.var(axis=0) + np.mean(stds**2, axis=0))
        entropy = entr(votes).sum(axis=1) - entropies.mean(axis=0)
        return cls(logs, softmax_response(logs), -std, -entropy, distances.mean(axis=0), owns.mean(axis=0))

    @classmethod
    def mixture_losses(cls, predictions: Sequence[Self], y: Integers) -> Callable[[Floats], Floats]:
        """The NLL."""
        of_the_truth = np.exp([one.log_probabilities[np.arange(len(y)), y] for one in predictions])
        return lambda weights: -np.log(weights @ of_the_truth + TINY)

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

    @classmethod
    def mixed(cls, predictions: Sequence[Self]) -> Self:
        odds, thresholds, stds = _stacked(predictions)
        mixed_odds, mixed_thresholds = (
            _log_of_mean(log_expit(own)) - _log_of_mean(log_expit(-own)) for own in (odds, thresholds)
        )
        return cls(mixed_odds, mixed_thresholds, np.sqrt(expit(odds).var(axis=0) + np.mean(stds**2, axis=0)))

    @classmethod
    def mixture_losses(cls, predictions: Sequence[Self], y: Floats) -> Callable[[Floats], Floats]:
        """The NLL, summed over the findings that are known."""
        odds = np.stack([one.log_odds for one in predictions])
        of_the_truth = np.where(np.isfinite(y), expit(np.where(y == 1, odds, -odds)), 1.0)
        return lambda weights: -np.log(np.tensordot(weights, of_the_truth, 1) + TINY).sum(axis=2)

    def shift_from(self, before: Self) -> Floats:
        """How far each finding's probability has fallen: (rows, findings)."""
        return expit(before.log_odds) - expit(self.log_odds)


def _stacked(predictions: Sequence[Prediction]) -> list[Floats]:
    """Each field, with the models along a new first axis."""
    return [np.stack([getattr(one, name) for one in predictions]) for name in vars(predictions[0])]


def _log_of_mean(logs: Floats) -> Floats:
    return logsumexp(logs, axis=0) - np.log(len(logs))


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
    fits: Integers | None = None  # which one predicted each row, if several did

    def __getitem__(self, rows: Any) -> "Scored":
        fits = None if self.fits is None else self.fits[rows]
        return Scored(self.y[rows], self.prediction[rows], self.confidence_function, fits)

    @classmethod
    def pooled(cls, parts: Sequence["Scored"]) -> "Scored":
        prediction = parts[0].prediction.concatenate([part.prediction for part in parts])
        fits = np.repeat(np.arange(len(parts)), [len(part.y) for part in parts]) if len(parts) > 1 else parts[0].fits
        return cls(np.concatenate([part.y for part in parts]), prediction, parts[0].confidence_function, fits)

    @cached_property
    def by_fit(self) -> list[tuple[Booleans | slice, "Scored"]]:
        """Each fit's rows, and what it says of them."""
        if self.fits is None:
            return [(slice(None), self)]
        return [(rows, replace(self[rows], fits=None)) for rows in self.fits == np.unique(self.fits)[:, None]]

    @property
    def moments(self) -> tuple[Floats, Floats, Floats]:
        """Of a regression: the truth, the mean and the standard deviation."""
        return self.y, self.prediction.mean, self.prediction.std

    @cached_property
    def errors(self) -> Floats:
        return self.prediction.errors(self.y)

    @cached_property
    def predicted(self) -> Integers:
        """Of a classifier."""
        return self.prediction.predicted

    @property
    def confidence(self) -> Floats:
        return self.prediction.confidence(self.confidence_function)
