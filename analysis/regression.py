"""Scores of Gaussian predictions. Arrays are (rows, targets), in the user's units."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from analysis.weighted import Floats, quantile_rank


@dataclass(frozen=True)
class GaussianPrediction:
    mean: Floats
    std: Floats  # predictive: model and noise
    std_model: Floats  # without the noise

    @property
    def variance(self) -> Floats:
        """One number a row, which ranks the rows by doubt: the mean over targets."""
        return np.mean(self.std**2, axis=1)


def crps(y: Floats, mean: Floats, std: Floats) -> Floats:
    """std (z (2 Phi(z) - 1) + 2 phi(z) - 1 / sqrt(pi)) with z = (y - mean) / std, for each entry."""
    z = (y - mean) / std
    return std * (z * (2 * ndtr(z) - 1) + np.sqrt(2 / np.pi) * np.exp(-(z**2) / 2) - 1 / np.sqrt(np.pi))


def nll(y: Floats, mean: Floats, std: Floats) -> Floats:
    """Negative log density of each entry, in nats."""
    return 0.5 * ((y - mean) / std) ** 2 + np.log(std) + 0.5 * np.log(2 * np.pi)


def half_width(std: Floats, level: float) -> Floats:
    """Half the width of the central interval that holds `level` of the probability."""
    return ndtri(0.5 + level / 2) * std


def covered(y: Floats, mean: Floats, std: Floats, level: float) -> Floats:
    return (np.abs(y - mean) <= half_width(std, level)).astype(np.float64)


def iou(a: Floats, b: Floats) -> Floats:
    """Intersection over union of boxes (x1, y1, x2, y2). A box that is turned inside out is empty."""

    def area(low: Floats, high: Floats) -> Floats:
        return np.prod(np.clip(high - low, 0, None), axis=1)

    shared = area(np.maximum(a[:, :2], b[:, :2]), np.minimum(a[:, 2:], b[:, 2:]))
    union = area(a[:, :2], a[:, 2:]) + area(b[:, :2], b[:, 2:]) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def quantile_performance(y: ArrayLike, mean: ArrayLike, std: ArrayLike, quantiles: ArrayLike) -> Floats:
    """For each q, the RMSE of the rows whose predictive variance is at most its q-quantile, ties included.

    Arrays are (rows,) or (rows, targets). With several targets the variance is their mean and the RMSE is pooled.
    """
    columns = [np.asarray(values, dtype=np.float64) for values in (y, mean, std)]
    truth, centre, spread = (values[:, None] if values.ndim == 1 else values for values in columns)
    if not (truth.shape == centre.shape == spread.shape) or truth.ndim != 2 or not truth.size:
        raise ValueError(f"y, mean and std need one shape, and rows. They are {[each.shape for each in columns]}.")
    if not all(np.isfinite(values).all() for values in columns) or (spread < 0).any():
        raise ValueError("y, mean and std must be finite, and std must not be negative.")
    variance = np.mean(spread**2, axis=1)
    order = np.argsort(variance)
    sums = np.cumsum(np.mean((truth - centre) ** 2, axis=1)[order])
    shares = np.atleast_1d(np.asarray(quantiles, dtype=np.float64))
    if not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError("quantiles must lie between 0 and 1.")
    thresholds = variance[order][quantile_rank(shares, len(variance))]
    kept = np.searchsorted(variance[order], thresholds, side="right")
    return np.sqrt(sums[kept - 1] / kept)
