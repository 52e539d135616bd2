"""Multilabel: what the page shows."""

from functools import partial

import numpy as np
from scipy.special import expit

from analysis.levels import MIN_ROWS
from analysis.metrics import findings
from analysis.metrics.calibration import probability_bins
from analysis.predictions import Scored
from analysis.tasks import diagnostic_plots
from analysis.tasks.display import CasePlot, Display, Figure, PageTexts, Plot
from analysis.tasks.part import Columns

BINS = 10


def _ranked(index: int, scored: Scored) -> diagnostic_plots.Ranked:
    known = np.isfinite(scored.y[:, index])
    return scored.y[known, index] == 1, scored.prediction.log_odds[known, index]


class MultilabelDisplay(Display):
    @property
    def page_texts(self) -> PageTexts:
        return PageTexts(
            terms="Each finding is called from its own threshold on, and scores are means over the findings.",
            risk=Figure("Risk against coverage", "Most confident cases kept (%)", "Wrong calls (%)"),
            first_coverage=80,
            calibration=Figure(
                "Reliability, over all findings",
                "Probability given to a finding (%)",
                "Findings that are present (%)",
                f"Bins with fewer than {MIN_ROWS} cases a fold are left out.",
            ),
            cases=Figure(
                "Error against uncertainty", "Rank in uncertainty (%), most confident first", "Mean NLL of its findings"
            ),
            case_key="",
            subgroups={"error": ("Wrong calls", "%")},
        )

    def calibration_curves(self, folds: list[Scored]) -> Columns:
        pooled = Scored.pooled(folds)
        probability, truth = (array[np.isfinite(pooled.y)] for array in (expit(pooled.prediction.log_odds), pooled.y))
        bins = probability_bins(probability, BINS)
        rows = np.bincount(bins, minlength=BINS)
        shown = rows >= MIN_ROWS * len(folds)
        x, y = (np.bincount(bins, values, BINS)[shown] / rows[shown] for values in (probability, truth))
        return {"calibration": {"x": x, "y": y, "binned": True}}

    def plots(self, folds: list[Scored]) -> list[Plot]:
        enough = findings.has_enough(folds[0].y)
        each = {
            self.names[index]: diagnostic_plots.by_fit(folds, partial(_ranked, index))
            for index in np.flatnonzero(enough).tolist()
        }
        ranked = {name: own for name, own in each.items() if own}
        return diagnostic_plots.ranking_plots(ranked) if ranked else []

    def case_plot(self, scored: Scored) -> CasePlot:
        known = np.isfinite(scored.y)
        losses = (known * findings.log_loss(np.nan_to_num(scored.y), scored.prediction.log_odds)).sum(axis=1)
        return CasePlot.by_rank(scored, losses / np.maximum(known.sum(axis=1), 1), crosses=False)

    def case_words(self, scored: Scored) -> tuple[list[str], list[str]]:
        truth, said = self.listed(scored.y == 1), self.listed(scored.prediction.called)
        return [names or "no finding" for names in truth], [names or "no finding" for names in said]
