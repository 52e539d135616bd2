"""Selective prediction: how well a model's confidence ranks its errors."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from analysis.metrics import weighted
from analysis.metrics.base import Metric, within_fits
from analysis.predictions import OWN, Floats, Scored

CONFIDENCE_NAMES = {
    "sr": "softmax response",
    "std": "the members' spread",
    "entropy": "the entropy of the members' votes",
    "distance": "the distance from the nearest class",
    OWN: "the output's own confidence",
    "soft_dice": "soft Dice",
    "agreement": "the Dice between the members' masks",
}
LOWEST = "lowest"  # as the wanted function: that with the lowest AURC, however slight its lead
CLEAR = 2.4  # standard errors, which one of three equal rivals exceeds in 2.5% of studies
FEWEST_MISTAKES, CHOICE_RESAMPLES = 10, 100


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


def choose_confidence(validation: list[Scored], wanted: str | None = None) -> str:
    """The `wanted` function, or the output's own. Else softmax response, unless another's AURC is clearly lower.

    A function that is constant, as two are for a single network, ranks nothing and is not a candidate.
    """
    functions = validation[0].prediction.confidence_functions if validation else ("sr",)
    varying = [name for name in functions if any(np.ptp(fold.prediction.confidence(name)) > 0 for fold in validation)]
    if wanted in varying:
        return str(wanted)
    if OWN in varying:
        return OWN
    if len(varying) < 2:
        return (varying or functions)[0]
    if wanted == LOWEST:
        return min(varying, key=lambda name: sum(map(aurc_by(name), validation)))
    usual, *others = varying
    gains = {name: _sure_gain(validation, usual, name) for name in others}
    best = max(gains, key=gains.__getitem__)
    return best if gains[best] > 0 else usual


def _sure_gain(validation: list[Scored], usual: str, other: str) -> float:
    """By how much the other's AURC is at least lower, beyond what a bootstrap of the rows puts down to chance."""
    gain = np.mean([aurc_by(usual)(fold) - aurc_by(other)(fold) for fold in validation])
    share_rows = all(np.array_equal(fold.y, validation[0].y) for fold in validation)
    mistakes = [fold.errors.sum() for fold in validation]
    if gain <= 0 or (max(mistakes) if share_rows else sum(mistakes)) < FEWEST_MISTAKES:
        return 0.0
    rng, spreads = np.random.default_rng(0), []
    for fold in validation:
        counts = rng.poisson(1.0, (CHOICE_RESAMPLES, len(fold.y))).astype(np.float64)
        spreads.append(np.std(aurc_by(usual).resampled(fold, counts) - aurc_by(other).resampled(fold, counts)))
    chance = np.mean(spreads) / (1 if share_rows else np.sqrt(len(validation)))
    return float(gain - CLEAR * chance)


def aurc_by(function: str) -> Metric:
    return replace(
        AURC, resampled=lambda scored, counts: AURC.resampled(replace(scored, confidence_function=function), counts)
    )


def _excess_aurc(scored: Scored, counts: Floats) -> Floats:
    by_confidence, at_best = (weighted.aurc(scored.errors, own, counts) for own in (scored.confidence, -scored.errors))
    return by_confidence - at_best


def _augrc(scored: Scored, counts: Floats) -> Floats:
    """The area under the generalised risk-coverage curve, by equation 7 of Traub et al., 2024."""
    wrong, area = (
        weighted.mean(scored.errors, counts),
        weighted.ranking(scored.errors > 0, -scored.confidence, counts)[0],
    )
    return np.nan_to_num(1 - area) * wrong * (1 - wrong) + wrong**2 / 2


def _shares_of_aurc(scored: Scored) -> Floats:
    """A mistake counts for every coverage that includes it, which comes to -log of its place among the confident."""
    losses = np.empty(len(scored.y))
    for rows, own in scored.by_fit:
        losses[rows] = own.errors * -np.log((pd.Series(-own.confidence).rank().to_numpy() - 0.5) / len(own.y))
    return losses


def _shares_of_qp20(scored: Scored) -> Floats:
    losses = np.empty(len(scored.y))
    for rows, own in scored.by_fit:
        is_kept = own.prediction.variance <= np.quantile(own.prediction.variance, 0.2)
        losses[rows] = own.errors * is_kept / is_kept.mean()
    return losses


@within_fits
def _confident_mean_square(scored: Scored, counts: Floats) -> Floats:
    return weighted.mean_below_quantile(scored.errors, scored.prediction.variance, 0.2, counts)


def _qp20(scored: Scored, counts: Floats) -> Floats:
    return np.sqrt(_confident_mean_square(scored, counts))


AURC = Metric(
    "AURC",
    within_fits(lambda scored, counts: weighted.aurc(scored.errors, scored.confidence, counts)),
    losses=_shares_of_aurc,
    bounds=(0, 1),
    meaning="the mean error rate as doubtful cases are set aside",
)
AUGRC = Metric("AUGRC", within_fits(_augrc), bounds=(0, 0.5))
EXCESS_AURC = Metric("Excess AURC", within_fits(_excess_aurc), losses=_shares_of_aurc)
QP20 = Metric(
    "QP 20%", _qp20, losses=_shares_of_qp20, is_root=True, unit=None, meaning="the RMSE of the most confident fifth"
)
