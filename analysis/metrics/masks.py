"""The scores of masks. Each is a mean over cases, and never pools their pixels."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from analysis.distributions.gaussian import GaussianPrediction
from analysis.metrics.base import Metric, Tally, mean_loss, mean_of, mean_of_defined, ratio, within_fits
from analysis.predictions import Booleans, Floats, Scored

KEPT = 0.8  # of the cases, after referral
OVERLAP = {
    "dice": ("Dice", "twice the overlap of the predicted mask and the true one, over the sum of their sizes"),
    "iou": ("IoU", "the overlap of the two masks, as a share of their union"),
    "hd95": ("HD95", "the distance within which 95% of each outline lies from the other"),
    "nsd": ("NSD", "the share of both outlines that lies within the tolerance of the other"),
}
Values = Callable[[Scored], Floats]  # (rows, columns), NaN where undefined


def _mean_over_columns(values: Floats, counts: Floats) -> Floats:
    return mean_of_defined(ratio(counts @ np.nan_to_num(values), counts @ np.isfinite(values)).T)


def mean_where_defined(label: str, values: Values, sign: int = -1, **column: Any) -> Metric:
    """The mean over the columns of each one's mean over its rows. With a `sign` of -1, 1 is the best value."""

    def losses(scored: Scored) -> Floats:
        own = values(scored)
        defined = np.isfinite(own).mean(axis=0)
        return np.nansum(ratio(own if sign > 0 else 1 - own, np.broadcast_to(defined, own.shape)), axis=1) / max(
            np.count_nonzero(defined), 1
        )

    def resampled(scored: Scored, counts: Floats) -> Floats:
        return _mean_over_columns(values(scored), counts)

    return replace(Metric(label, resampled, losses=losses, sign=sign, bounds=(0, 1)), **column)


def overlap_score(name: str, structure: int | None = None, label: str | None = None) -> Metric:
    """Of one structure, or the mean of all."""
    usual_label, meaning = OVERLAP[name]
    columns = slice(None) if structure is None else slice(structure, structure + 1)
    column: dict[str, Any] = {"sign": 1, "unit": None, "bounds": (0, math.inf)} if name == "hd95" else {}
    return mean_where_defined(
        usual_label if label is None else label,
        lambda scored: getattr(scored.prediction, name)[:, columns],
        meaning=meaning if structure is None else "",
        **column,
    )


def _share(label: str, hits: Values, among: Values, meaning: str) -> Metric:
    def resampled(scored: Scored, counts: Floats) -> Floats:
        return ratio(counts @ np.nansum(hits(scored), axis=1), counts @ np.nansum(among(scored), axis=1))

    def support(scored: Scored, tally: Tally) -> Floats:
        return tally(np.nansum(among(scored), axis=1))

    return Metric(label, resampled, support, sign=-1, bounds=(0, 1), meaning=meaning)


def _ece(scored: Scored, counts: Floats) -> Floats:
    weight, probability, truth = scored.prediction.bins.swapaxes(0, 1)
    return ratio(np.abs(counts @ (truth - probability)).sum(axis=1), counts @ weight.sum(axis=1))


@within_fits
def _dice_after_referral(scored: Scored, counts: Floats) -> Floats:
    if not np.ptp(scored.confidence):
        return np.full(len(counts), np.nan)
    is_kept = scored.confidence >= np.quantile(scored.confidence, 1 - KEPT)
    return _mean_over_columns(scored.prediction.dice, counts * is_kept)


@within_fits
def _doubt_follows_readers(scored: Scored, counts: Floats) -> Floats:
    """Spearman's, with the ranks of the rows as they are."""
    among_readers = mean_of_defined(scored.prediction.readers_dice.T)
    known = np.isfinite(among_readers)
    x, y = (pd.Series(values[known]).rank().to_numpy() for values in (scored.confidence, among_readers))
    weights = counts[:, known]

    def covariance(one: Floats, other: Floats) -> Floats:
        return weights.sum(axis=1) * (weights @ (one * other)) - (weights @ one) * (weights @ other)

    return ratio(covariance(x, y), np.sqrt((covariance(x, x) * covariance(y, y)).clip(0)))


def _is_absent(scored: Scored) -> Floats:
    return 1.0 * (scored.prediction.is_present == 0)


CASE_ERROR = mean_loss("1 - Dice", lambda scored: scored.errors, bounds=(0, 1))
NLL = mean_loss(
    "NLL", lambda scored: scored.prediction.nll, unit="nats", meaning="the negative log likelihood of a pixel"
)
ECE = Metric("ECE", _ece, bounds=(0, 1), meaning="the gap between a pixel's probability and how often it is right")
DICE_AFTER_REFERRAL = Metric(
    f"Dice, {1 - KEPT:.0%} referred",
    _dice_after_referral,
    sign=-1,
    bounds=(0, 1),
    meaning="the Dice of the cases that are left when the most doubtful go to a person",
)
DICE_WHERE_PRESENT = mean_where_defined(
    "Dice where present",
    lambda scored: np.where(scored.prediction.is_present == 1, scored.prediction.dice, np.nan),
    meaning="the Dice of the cases that have the structure",
)
LEFT_EMPTY = _share(
    "Rightly left empty",
    lambda scored: _is_absent(scored) * np.isnan(scored.prediction.dice),
    _is_absent,
    "the share of the absent structures that get no mask",
)
LESIONS_FOUND = _share(
    "Lesions found",
    lambda scored: scored.prediction.found,
    lambda scored: scored.prediction.lesions,
    "the share of the true masks' connected parts of which a tenth or more is covered",
)
LESIONS_INVENTED = mean_loss(
    "Lesions invented",
    lambda scored: np.nansum(scored.prediction.invented, axis=1),
    unit="a case",
    meaning="the predicted parts of which less than a tenth is true",
)
EXPECTED_DICE_BIAS = Metric(
    "Expected less true Dice",
    mean_of(
        lambda scored: np.where(
            np.isfinite(scored.prediction.nll), scored.prediction.expected_dice - 1 + scored.errors, np.nan
        )
    ),
    sign=0,
    bounds=(-1, 1),
)
OF_READERS = {
    "readers_dice": mean_where_defined(
        "Dice among readers",
        lambda scored: scored.prediction.readers_dice,
        meaning="the Dice between two readers, which shows how far the truth itself is in doubt",
    ),
    "doubt_correlation": Metric(
        "Doubt against disagreement",
        _doubt_follows_readers,
        sign=-1,
        bounds=(-1, 1),
        meaning="the rank correlation, over the cases, of the model's doubt with the readers' disagreement",
    ),
    "doubt_map_correlation": replace(
        mean_where_defined("Doubt map against disagreement", lambda scored: scored.prediction.doubt_match[:, None]),
        losses=None,
        bounds=(-1, 1),
        meaning="the correlation, over a case's pixels, of the model's variance with the readers'",
    ),
}


def as_regression(scored: Scored, structure: int, measure: int) -> tuple[Booleans, Scored]:
    """One measure as a regression, on the rows where the model or a reader drew the structure."""
    rows = np.isfinite(scored.prediction.dice[:, structure])
    true, mean, std = (
        values[rows, structure, measure, None]
        for values in (scored.prediction.true_measures, *scored.prediction.measures)
    )
    fits = None if scored.fits is None else scored.fits[rows]
    return rows, Scored(true, GaussianPrediction(mean, std, std), "variance", fits)


def of_measure(metric: Metric, structure: int, measure: int, name: str, unit: str) -> Metric:
    """A regression's score, of one measure."""

    def resampled(scored: Scored, counts: Floats) -> Floats:
        rows, own = as_regression(scored, structure, measure)
        if not rows.any():
            return np.full(len(counts), np.nan)
        with np.errstate(invalid="ignore", divide="ignore"):  # a resample may have none of the rows
            return metric.resampled(own, counts[:, rows])

    def losses(scored: Scored) -> Floats:
        rows, own = as_regression(scored, structure, measure)
        padded = np.zeros(len(rows))
        if rows.any() and metric.losses:
            padded[rows] = metric.losses(own).ravel() / rows.mean()
        return padded

    def support(scored: Scored, tally: Tally) -> Floats:
        return tally(np.isfinite(scored.prediction.dice[:, structure]))

    return replace(
        metric,
        label=f"{metric.label}, {name}",
        unit=unit if metric.unit is None else metric.unit,
        meaning="",
        resampled=resampled,
        losses=losses if metric.losses else None,
        support=support if metric.support else None,
    )
