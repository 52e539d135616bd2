"""Figures with a line for each variant, as data. The page and the files draw the same ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from analysis.comparison.budget import SearchCurve
from analysis.comparison.comparison import Comparison
from analysis.experiment import VariantResult
from analysis.predictions import Floats
from analysis.tasks.display import COVERAGES, Figure

# Okabe and Ito's palette comes first. All show on white and on black.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8E5BD9", "#9A8F00", "#E6194B", "#17BECF"),
    *("#8C564B", "#66BB22", "#F032E6", "#4363F8", "#FF8F80", "#2F7F7F", "#A8326E", "#C9A877", "#B39DFF", "#557A1F"),
)
LEAST_COVERAGE = 0.05  # fewer cases give only noise


@dataclass(frozen=True)
class Series:
    variant: str  # its id
    name: str
    x: Floats
    y: Floats
    low: Floats | None = None
    high: Floats | None = None


@dataclass(frozen=True)
class Chart:
    """The best variant on validation rows comes first."""

    texts: Figure
    series: Sequence[Series]
    style: Literal["lines", "steps", "points"] = "lines"
    log_x: bool = False
    diagonal: bool = False  # whether it shows the line y = x


def _ranked(comparison: Comparison, results: Sequence[VariantResult]) -> list[VariantResult]:
    return sorted(results, key=lambda result: np.nan_to_num(comparison.experiment.validation_rank(result)).tolist())


def _objective(comparison: Comparison) -> str:
    task = comparison.experiment.task
    return task.label_with_unit(task.metrics[comparison.experiment.objective])


def risk(comparison: Comparison) -> Chart:
    """The QP or risk-coverage curves, as means over fits."""
    display, shown, series = comparison.experiment.task.display, COVERAGES >= LEAST_COVERAGE, []
    for result in _ranked(comparison, comparison.experiment.tested):
        mean = np.mean([display.risk_curve(scored) for scored in result.test_fits()], axis=0)
        series.append(Series(result.id, result.label, 100 * COVERAGES[shown], mean[shown]))
    return Chart(display.page_texts.risk, series)


def calibration(comparison: Comparison) -> Chart:
    display, series = comparison.experiment.task.display, []
    for result in _ranked(comparison, comparison.experiment.tested):
        curve = display.calibration_curves(list(result.scored("test").values())).get("calibration")
        if curve:
            x, y = (100 * np.array(curve[axis], float) for axis in "xy")
            series.append(Series(result.id, result.label, x, y))
    return Chart(display.page_texts.calibration, series, diagonal=True)


def budget(comparison: Comparison) -> list[Chart]:
    """Each search's best score against its trials, and against its seconds. There are none without a search."""
    experiment = comparison.experiment
    searched = _ranked(comparison, [result for result in experiment.variants if result.trials])
    curves = [(result, SearchCurve.of(result, experiment.sign)) for result in searched]
    if not any(len(curve.best) > 1 for _, curve in curves):
        return []
    note = "The best complete trial so far, on the validation rows that its search used."
    if any(result.axes["ensemble"] != "none" for result in searched):
        note += " An ensemble's search follows its network's, and may use another fold's rows."
    score = f"Best validation {_objective(comparison)}"
    by_trials = [
        Series(own.id, own.label, np.arange(1, len(curve.best) + 1, dtype=float), curve.best) for own, curve in curves
    ]
    by_seconds = [Series(own.id, own.label, curve.seconds, curve.best) for own, curve in curves]
    return [
        Chart(Figure("The searches, by trials", "Trials", score, note), by_trials, "steps"),
        Chart(Figure("The searches, by time", "Seconds of all trials so far", score), by_seconds, "steps", log_x=True),
    ]


def learning_curves(comparison: Comparison) -> list[Chart]:
    """One chart, if some variants differ in `train_share` alone."""
    families: dict[str, list[VariantResult]] = defaultdict(list)
    for result in _ranked(comparison, [own for own in comparison.resampled.variants.values() if own.family]):
        families[result.family].append(result)
    series = []
    for family in (own for own in families.values() if len({result.train_share for result in own}) > 1):
        results = sorted(family, key=lambda result: result.train_share)
        scores = [comparison.resampled.own(result.id, comparison.experiment.objective) for result in results]
        value, low, high = np.array([[score.estimate, score.low, score.high] for score in scores]).T
        shares = 100 * np.array([result.train_share for result in results])
        series.append(Series(results[-1].id, results[-1].label, shares, value, low, high))
    texts = Figure(
        "Less training data",
        "Share of the training groups (%)",
        f"Test {_objective(comparison)}",
        "All points have the same test rows. Bars are 95% intervals.",
    )
    return [Chart(texts, series, "points", log_x=True)] if series else []
