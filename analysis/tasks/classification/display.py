"""Classification: what the page shows."""

from functools import partial

import numpy as np

from analysis.metrics import diagnostic
from analysis.metrics.base import finite_mean
from analysis.metrics.calibration import (
    class_nll,
    probability_bins,
)
from analysis.predictions import Scored
from analysis.tasks import diagnostic_plots
from analysis.tasks.display import CasePlot, Display, Figure, PageTexts, Plot
from analysis.tasks.part import ClassTaskInfo, Columns

RELIABILITY_BINS = 10
HISTOGRAM_EDGES = np.linspace(0, 1, 21)


def _ranked(index: int, scored: Scored) -> diagnostic_plots.Ranked:
    return scored.y == index, scored.prediction.log_odds(index)


class ClassificationDisplay(Display):
    task: ClassTaskInfo

    @property
    def page_texts(self) -> PageTexts:
        small_bins = "Bins with fewer than three cases a fold are left out."
        elsewhere = "Probability of the wrong classes" if self.task.probabilities else "Wrong (1) or right (0)"
        return PageTexts(
            terms="",
            risk=Figure("Risk against coverage", "Most confident cases kept (%)", "Error rate (%)"),
            first_coverage=90,  # a good classifier makes no mistake on its most confident fifth
            calibration=Figure(
                "Reliability", "Probability given to the answer (%)", "Answers that are right (%)", small_bins
            ),
            cases=Figure(
                "Error against uncertainty",
                "Rank in uncertainty (%), most confident first",
                elsewhere,
                "Crosses are wrong answers.",
            ),
            case_key="",
            subgroups={"error": ("Error rate", "%"), "bias": ("Overconfidence", "%")},
        )

    def calibration_curves(self, folds: list[Scored]) -> Columns:
        if not self.task.probabilities:
            return {}
        probability = np.concatenate([scored.prediction.probability for scored in folds]).clip(0, 1)
        right = np.concatenate([scored.errors == 0 for scored in folds])
        bins = probability_bins(probability, RELIABILITY_BINS)
        rows = np.bincount(bins, minlength=RELIABILITY_BINS)
        shown = rows >= 3 * len(folds)
        x, y = (np.bincount(bins, values, RELIABILITY_BINS)[shown] / rows[shown] for values in (probability, right))
        counts = [np.histogram(probability[kind], HISTOGRAM_EDGES)[0] / len(folds) for kind in (right, ~right)]
        return {"calibration": {"x": x, "y": y, "binned": True}, "right": counts[0], "wrong": counts[1]}

    def plots(self, folds: list[Scored]) -> list[Plot]:
        positive = self.task.positive
        if positive is None and len(self.names) > diagnostic.MOST_RANKED:
            return []
        shown = range(len(self.task.labels)) if positive is None else [positive]
        classes = {
            self.names[index]: [_ranked(index, scored) for scored in folds]
            for index in shown
            if len(set(folds[0].y == index)) == 2
        }
        if not (classes and self.task.probabilities):
            return []
        rankings = {self.names[index]: diagnostic_plots.by_fit(folds, partial(_ranked, index)) for index in shown}
        plots = diagnostic_plots.ranking_plots({name: own for name, own in rankings.items() if own})
        if positive is not None:
            name, line = self.names[positive], diagnostic.calibration_line(positive)
            slope, intercept = (finite_mean([metric(scored) for scored in folds]) for metric in line.values())
            plots.append(diagnostic_plots.calibration_plot(name, classes[name], slope, intercept))
            plots.append(diagnostic_plots.decision_plot(classes[name]))
        return plots

    def case_plot(self, scored: Scored) -> CasePlot:
        """Right or wrong alone would give two flat lines, so the plot shows the doubt in the true class."""
        error = -np.expm1(-class_nll(scored)) if self.task.probabilities else scored.errors
        return CasePlot.by_rank(scored, error, crosses=True)

    def case_words(self, scored: Scored) -> tuple[list[str], list[str]]:
        answers = zip(self.names[scored.prediction.predicted], scored.prediction.probability, strict=True)
        said = [f"{name} ({probability:.1%})" if self.task.probabilities else name for name, probability in answers]
        return list(self.names[scored.y]), said
