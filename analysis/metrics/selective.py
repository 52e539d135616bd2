"""Selective prediction: how well a model's confidence ranks its errors."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from analysis.metrics import weighted
from analysis.metrics.base import Metric
from analysis.predictions import Floats, Scored


def selective_risk(errors: ArrayLike, confidence: ArrayLike) -> Floats:
    """The mean error of the k most confident rows, for k = 1..n, averaged over all orders of tied rows.

    Place j in a tie of m rows with e errors, after a rows with E errors, has risk (E + j e / m) / (a + j).
    """
    losses, ranking = np.asarray(errors, dtype=np.float64), np.asarray(confidence, dtype=np.float64)
    if losses.ndim != 1 or losses.shape != ranking.shape or not losses.size:
        raise ValueError(f"errors and confidence need one value a row. They are {losses.shape} and {ranking.shape}.")
    if not np.isfinite(losses).all() or np.isnan(ranking).any():
        raise ValueError("errors must be finite, and confidence must not be NaN.")
    _, tie, sizes = np.unique(-ranking, return_inverse=True, return_counts=True)
    expected = np.repeat(np.bincount(tie, weights=losses) / sizes, sizes)
    return np.cumsum(expected) / np.arange(1, len(losses) + 1)


def aurc(errors: ArrayLike, confidence: ArrayLike) -> float:
    """Area under the risk-coverage curve: the mean selective risk over all n coverages. Lower is better.

    `errors` is 1 for a wrong answer and 0 for a right one. Ties count by their expectation over all orders.
    """
    return float(selective_risk(errors, confidence).mean())


def quantile_performance(y: ArrayLike, mean: ArrayLike, std: ArrayLike, quantiles: ArrayLike) -> Floats:
    """For each q, the RMSE of the rows whose predictive variance is at most its q-quantile, ties included.

    Arrays are (rows,) or (rows, targets). With several targets the variance is their mean and the RMSE is pooled.
    """
    columns = [np.asarray(values, dtype=np.float64) for values in (y, mean, std)]
    truth, centre, spread = (values[:, None] if values.ndim == 1 else values for values in columns)
    if not (truth.shape == centre.shape == spread.shape) or truth.ndim != 2 or not truth.size:
        raise ValueError(f"y, mean and std need one shape, and rows. They are {[column.shape for column in columns]}.")
    if not all(np.isfinite(values).all() for values in columns) or (spread < 0).any():
        raise ValueError("y, mean and std must be finite, and std must not be negative.")
    variance = np.mean(spread**2, axis=1)
    order = np.argsort(variance)
    sums = np.cumsum(np.mean((truth - centre) ** 2, axis=1)[order])
    shares = np.atleast_1d(np.asarray(quantiles, dtype=np.float64))
    if not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError("quantiles must lie between 0 and 1.")
    thresholds = variance[order][weighted.quantile_rank(shares, len(variance))]
    kept = np.searchsorted(variance[order], thresholds, side="right")
    return np.sqrt(sums[kept - 1] / kept)


def choose_confidence(validation: list[Scored]) -> str:
    """The confidence function with the lowest mean AURC on validation rows. The first, softmax response, wins a tie.

    A function that is constant, as two are for a single network, ranks nothing and is not a candidate.
    """
    functions = validation[0].prediction.confidence_functions if validation else ("sr",)
    varying = [name for name in functions if any(np.ptp(fold.prediction.confidence(name)) > 0 for fold in validation)]
    if len(varying) < 2:
        return (varying or functions)[0]
    return min(
        varying, key=lambda name: sum(aurc(fold.errors, fold.prediction.confidence(name)) for fold in validation)
    )


def aurc_by(function: str) -> Metric:
    return replace(
        AURC, resampled=lambda scored, counts: AURC.resampled(replace(scored, confidence_function=function), counts)
    )


def _excess_aurc(scored: Scored, counts: Floats) -> Floats:
    return AURC.resampled(scored, counts) - weighted.aurc(scored.errors, -scored.errors, counts)


def _augrc(scored: Scored, counts: Floats) -> Floats:
    """The area under the generalised risk-coverage curve, by equation 7 of Traub et al., 2024."""
    wrong, area = (
        weighted.mean(scored.errors, counts),
        weighted.ranking(scored.errors > 0, -scored.confidence, counts)[0],
    )
    return np.nan_to_num(1 - area) * wrong * (1 - wrong) + wrong**2 / 2


def _qp20(scored: Scored, counts: Floats) -> Floats:
    return np.sqrt(weighted.mean_below_quantile(scored.errors, scored.prediction.variance, 0.2, counts))


AURC = Metric(
    "AURC",
    lambda scored, counts: weighted.aurc(scored.errors, scored.confidence, counts),
    bounds=(0, 1),
    meaning="the mean error rate as doubtful cases are set aside",
)
AUGRC = Metric("AUGRC", _augrc, bounds=(0, 0.5))
EXCESS_AURC = Metric("Excess AURC", _excess_aurc)
QP20 = Metric("QP 20%", _qp20, unit=None, meaning="the RMSE of the most confident fifth")
