"""The figures of a diagnostic test, for one class against the rest. Curves are means over folds, in percent."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.special import expit

from analysis.formats import number
from analysis.levels import MIN_ROWS
from analysis.metrics.calibration import probability_bins
from analysis.predictions import Booleans, Floats, Scored
from analysis.tasks.display import Figure, Line, Plot

GRID = np.r_[0, np.geomspace(0.001, 0.02, 12), np.linspace(0.025, 0.995, 195), 1]
RISKS = np.arange(1, 100) / 100
BINS = 10

Ranked = tuple[Booleans, Floats]  # which rows are positive, and their log odds


def _corners(positive: Booleans, odds: Floats) -> tuple[Floats, Floats]:
    """The true and the false positives, as the threshold falls past each distinct score."""
    tie = np.unique(-odds, return_inverse=True)[1]
    return np.r_[0, np.bincount(tie, positive).cumsum()], np.r_[0, np.bincount(tie, ~positive).cumsum()]


def roc_line(name: str, folds: Sequence[Ranked]) -> Line:
    curves = [np.interp(GRID, false / false[-1], true / true[-1]) for true, false in itertools.starmap(_corners, folds)]
    return Line(name, 100 * np.r_[0, GRID], 100 * np.r_[0, np.mean(curves, axis=0)])


def precision_line(name: str, folds: Sequence[Ranked]) -> Line:
    curves = [
        (true / np.maximum(true + false, 1))[np.searchsorted(true / true[-1], GRID[1:])]
        for true, false in itertools.starmap(_corners, folds)
    ]
    return Line(name, 100 * GRID[1:], 100 * np.mean(curves, axis=0))


def by_fit(folds: Sequence[Scored], ranked: Callable[[Scored], Ranked]) -> list[Ranked]:
    """Each fit's own ranking, if its rows are of both kinds."""
    each = [ranked(own) for scored in folds for _, own in scored.by_fit]
    return [(positive, odds) for positive, odds in each if positive.any() and not positive.all()]


def ranking_plots(classes: Mapping[str, Sequence[Ranked]]) -> list[Plot]:
    chance = Line("chance", [0, 100], [0, 100], "reference")
    shares = [
        Line("chance", [0, 100], [100 * np.mean([positive.mean() for positive, _ in folds])] * 2, "reference")
        for folds in classes.values()
    ]
    return [
        Plot(
            Figure("ROC", "1 - specificity (%)", "Sensitivity (%)"),
            [*itertools.starmap(roc_line, classes.items()), chance],
            (0, 102),
        ),
        Plot(
            Figure("Precision against recall", "Sensitivity, or recall (%)", "PPV, or precision (%)"),
            [*itertools.starmap(precision_line, classes.items()), *(shares if len(shares) == 1 else [])],
            (0, 102),
        ),
    ]


def calibration_plot(name: str, folds: Sequence[Ranked], slope: float, intercept: float) -> Plot:
    positive, odds = map(np.concatenate, zip(*folds, strict=True))
    bins = probability_bins(expit(odds), BINS)
    rows = np.bincount(bins, minlength=BINS)
    shown = rows >= MIN_ROWS * len(folds)
    x, y = (100 * np.bincount(bins, values, BINS)[shown] / rows[shown] for values in (expit(odds), positive))
    note = (
        f"Slope {number(slope, 2) or 'undefined'} and intercept {number(intercept, 2) or 'undefined'}; 1 and 0 are "
        "perfect. A slope under 1 means too extreme, and an intercept under 0 too high. Bins with fewer than "
        f"{MIN_ROWS} cases are left out."
    )
    texts = Figure(f"Calibration for {name}", "Predicted probability (%)", f"Cases that are {name} (%)", note)
    return Plot(texts, [Line("the model", x, y, "points"), Line("perfect", [0, 100], [0, 100], "reference")], (0, 102))


def net_benefit(positive: Booleans, probability: Floats) -> Floats:
    """Vickers and Elkin's, at each of RISKS: true positives less false ones weighed by the threshold's odds, a case."""
    true, false = (rows.sum() - np.searchsorted(np.sort(probability[rows]), RISKS) for rows in (positive, ~positive))
    return (true - false * RISKS / (1 - RISKS)) / len(positive)


def decision_plot(folds: Sequence[Ranked]) -> Plot:
    positive, share = folds[0][0], folds[0][0].mean()
    lines = [
        Line("the model", 100 * RISKS, np.mean([net_benefit(rows, expit(odds)) for rows, odds in folds], axis=0)),
        Line("treat all", 100 * RISKS, net_benefit(positive, np.ones(len(positive))), "reference"),
        Line("treat none", [0, 100], [0, 0], "reference"),
    ]
    note = (
        "The model is of use at the thresholds where it lies above both grey lines. This holds at the test set's "
        "prevalence."
    )
    return Plot(
        Figure("Decision curve", "Probability at which one would treat (%)", "Net benefit", note),
        lines,
        (-0.15 * share, 1.08 * share),
    )
