"""Scores of class probabilities and of the confidence functions that rank them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp

from analysis.weighted import Floats

Integers = NDArray[np.int64]

CONFIDENCES = ("sr", "std", "entropy")
ECE_BINS = 15


@dataclass(frozen=True)
class ClassPrediction:
    """One classifier, the argmax of the mean probability, and three confidences in it. Higher is surer."""

    log_probabilities: Floats  # (rows, classes)
    confidence_sr: Floats  # softmax response p, as -log(1 - p)
    confidence_std: Floats  # minus the standard deviation of p over the members
    confidence_entropy: Floats  # minus the entropy of the members' votes

    @classmethod
    def single(cls, log_probabilities: Floats) -> "ClassPrediction":
        """The prediction of one network. It has no spread, so two of its confidences are constant."""
        constant = np.zeros(len(log_probabilities))
        return cls(log_probabilities, softmax_response(log_probabilities), constant, constant)

    @property
    def predicted(self) -> Integers:
        return self.log_probabilities.argmax(axis=1)

    @property
    def probability(self) -> Floats:
        return np.exp(self.log_probabilities.max(axis=1))

    def confidence(self, name: str) -> Floats:
        return getattr(self, f"confidence_{name}")


def softmax_response(log_probabilities: Floats) -> Floats:
    """-log(1 - p) of the likeliest class. It is summed from the other classes, as p itself rounds to 1."""
    others = np.array(log_probabilities, dtype=np.float64)
    others[np.arange(len(others)), others.argmax(axis=1)] = -np.inf
    return -logsumexp(others, axis=1)


def selective_risk(errors: ArrayLike, confidence: ArrayLike) -> Floats:
    """The mean error of the k most confident rows, for k = 1..n, averaged over all orders of tied rows.

    Place j in a tie of m rows with e errors, after a rows with E errors, has risk (E + j e / m) / (a + j).
    """
    losses, sureness = np.asarray(errors, dtype=np.float64), np.asarray(confidence, dtype=np.float64)
    if losses.ndim != 1 or losses.shape != sureness.shape or not losses.size:
        raise ValueError(f"errors and confidence need one value a row. They are {losses.shape} and {sureness.shape}.")
    if not np.isfinite(losses).all() or np.isnan(sureness).any():
        raise ValueError("errors must be finite, and confidence must not be NaN.")
    _, tie, sizes = np.unique(-sureness, return_inverse=True, return_counts=True)
    expected = np.repeat(np.bincount(tie, weights=losses) / sizes, sizes)
    return np.cumsum(expected) / np.arange(1, len(losses) + 1)


def aurc(errors: ArrayLike, confidence: ArrayLike) -> float:
    """Area under the risk-coverage curve: the mean selective risk over all n coverages. Lower is better.

    `errors` is 1 for a wrong answer and 0 for a right one. Ties count by their expectation over all orders.
    """
    return float(selective_risk(errors, confidence).mean())


def nll(y: Integers, log_probabilities: Floats) -> Floats:
    return -log_probabilities[np.arange(len(y)), y]


def brier(y: Integers, log_probabilities: Floats) -> Floats:
    """Squared distance from the one-hot truth, summed over classes: 0 to 2."""
    return np.exp(2 * log_probabilities).sum(axis=1) - 2 * np.exp(-nll(y, log_probabilities)) + 1


def probability_bins(probability: Floats, bins: int = ECE_BINS) -> Integers:
    """Equal-width bins. The last one includes 1."""
    return np.minimum((probability * bins).astype(np.int64), bins - 1)
