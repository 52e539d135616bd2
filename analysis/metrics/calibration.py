"""How well the predicted distribution fits the truth. A regression's arrays are (rows, targets)."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from analysis.metrics import weighted
from analysis.metrics.base import Metric, every_row, mean_loss, mean_of
from analysis.predictions import Floats, Integers, Scored

ECE_BINS = 15
SPREAD_BOUND = 1.15  # the factor by which a built-in method's spread may differ from its validation error


def _width(scored: Scored, level: float) -> Floats:
    low, high = scored.prediction.interval(level)
    return high - low


def covered(scored: Scored, level: float) -> Floats:
    low, high = scored.prediction.interval(level)
    return ((low <= scored.y) & (scored.y <= high)).astype(np.float64)


def class_nll(scored: Scored) -> Floats:
    return -scored.prediction.log_probabilities[np.arange(len(scored.y)), scored.y]


def brier(scored: Scored) -> Floats:
    """Squared distance from the one-hot truth, summed over classes: 0 to 2."""
    return np.exp(2 * scored.prediction.log_probabilities).sum(axis=1) - 2 * np.exp(-class_nll(scored)) + 1


def probability_bins(probability: Floats, bins: int = ECE_BINS) -> Integers:
    """Equal-width bins. The last one includes 1."""
    return np.minimum((probability * bins).astype(np.int64), bins - 1)


def _ece(scored: Scored, counts: Floats) -> Floats:
    probability = scored.prediction.probability
    gaps = np.zeros((len(probability), ECE_BINS))
    gaps[np.arange(len(probability)), probability_bins(probability)] = 1 - scored.errors - probability
    return np.abs(counts @ gaps).sum(axis=1) / counts.sum(axis=1)


def perfect_ece(scored: Scored, draws: int = 200) -> float:
    """The mean ECE of a model whose probabilities are exactly right, on this many rows. It is never 0."""
    probability = scored.prediction.probability
    right = np.random.default_rng(0).random((draws, len(probability)), np.float32) < probability
    gaps = weighted.sums_by(probability_bins(probability), ECE_BINS, right - probability)
    return float(np.abs(gaps).sum(axis=0).mean() / len(probability))


def temperature(scored: Scored) -> float:
    """The one with the least NLL. With no mistake among the rows that would be 0, so it stays 1."""
    from scipy.optimize import minimize_scalar

    logs = scored.prediction.log_probabilities
    true = logs[np.arange(len(logs)), scored.y]

    def nll(log_temperature: float) -> float:
        return float(np.mean(logsumexp(logs / math.exp(log_temperature), axis=1) - true / math.exp(log_temperature)))

    return math.exp(minimize_scalar(nll, bounds=(-3, 3)).x) if scored.errors.any() else 1.0


OVERCONFIDENCE = Metric(
    "Overconfidence",
    mean_of(lambda scored: scored.prediction.probability - 1 + scored.errors),
    sign=0,
    bounds=(-1, 1),
)
CRPS = mean_loss(
    "CRPS",
    lambda scored: scored.prediction.crps(scored.y),
    unit=None,
    meaning="the mean error of the whole predicted distribution",
)
REGRESSION_NLL = Metric(
    "NLL",
    mean_of(lambda scored: scored.prediction.nll(scored.y)),
    losses=lambda scored: scored.prediction.misfit(scored.y),
    unit="nats",
    bounds=(-math.inf, math.inf),
    meaning="the negative log likelihood",
)
COVERAGE90 = Metric("90% coverage", mean_of(lambda scored: covered(scored, 0.9)), every_row, sign=0, bounds=(0, 1))
WIDTH90 = Metric("90% width", mean_of(lambda scored: _width(scored, 0.9)), sign=0, unit=None)
CLASS_NLL = replace(REGRESSION_NLL, resampled=mean_of(class_nll), losses=class_nll, bounds=(0, math.inf))
BRIER = mean_loss("Brier", brier, bounds=(0, 2))
ECE = Metric("ECE", _ece, floor=perfect_ece, bounds=(0, 1), meaning="the gap between confidence and accuracy")
