"""Multilabel: what the page shows."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit

from analysis.levels import MIN_ROWS
from analysis.metrics import findings
from analysis.metrics.calibration import probability_bins
from analysis.predictions import Booleans, Scored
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
            case_key="In brackets: the model's probability. A finding is said from its own threshold on.",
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
        """A wrong call is confident if its probability lay on the wrong side of 50%, as thresholds seldom lie there."""
        known = np.isfinite(scored.y)
        losses = known * findings.log_loss(np.nan_to_num(scored.y), scored.prediction.log_odds)
        plot = CasePlot.by_rank(scored, losses.sum(axis=1) / np.maximum(known.sum(axis=1), 1), crosses=False)
        surprise = (losses * scored.prediction.wrong(scored.y)).max(axis=1)
        worst = np.argsort(-surprise, kind="stable")
        return replace(plot, confidently_wrong=worst[surprise[worst] > np.log(2)])

    def case_words(self, scored: Scored) -> tuple[list[str], list[str]]:
        """Each finding of either text has its probability, as a missed one is explained by that."""
        probabilities = expit(scored.prediction.log_odds)

        def listed(chosen: Booleans) -> list[str]:
            return [
                ", ".join(f"{name} ({share:.1%})" for name, share in zip(self.names[row], own[row], strict=True))
                or "no finding"
                for row, own in zip(chosen, probabilities, strict=True)
            ]

        return listed(scored.y == 1), listed(scored.prediction.called)

    def case_findings(self, scored: Scored) -> Columns:
        """Arrays are (rows, findings). Under `cross` each fold has its thresholds, which `thresholds_of` picks."""
        thresholds, thresholds_of = np.unique(scored.prediction.thresholds, axis=0, return_inverse=True)
        return {
            "names": self.names,
            "probability": expit(scored.prediction.log_odds).round(4),
            "thresholds": expit(thresholds),
            "thresholds_of": thresholds_of.ravel(),
            "called": scored.prediction.called,
            "truth": np.where(np.isfinite(scored.y), scored.y == 1, np.array(None)),
        }
