"""Multilabel: what the page shows."""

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
        known, enough = np.isfinite(folds[0].y), findings.has_enough(folds[0].y)
        ranked = {
            name: [
                (fold.y[known[:, index], index] == 1, fold.prediction.log_odds[known[:, index], index])
                for fold in folds
            ]
            for index, name in enumerate(self.task.labels)
            if enough[index]
        }
        return diagnostic_plots.ranking_plots(ranked) if ranked else []

    def case_plot(self, scored: Scored) -> CasePlot:
        known = np.isfinite(scored.y)
        losses = (known * findings.log_loss(np.nan_to_num(scored.y), scored.prediction.log_odds)).sum(axis=1)
        return CasePlot.by_rank(scored, losses / np.maximum(known.sum(axis=1), 1), crosses=False)

    def case_words(self, scored: Scored) -> tuple[list[str], list[str]]:
        truth, said = self.listed(scored.y == 1), self.listed(scored.prediction.called)
        return [names or "no finding" for names in truth], [names or "no finding" for names in said]
