"""Segmentation: what the page shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from analysis.levels import MIN_ROWS
from analysis.masks.case_scores import LEAST_PROBABILITY
from analysis.masks.pictures import case_pictures
from analysis.metrics.masks import as_regression
from analysis.predictions import Scored
from analysis.tasks.display import COVERAGES, CasePlot, Display, Figure, Line, PageTexts, Plot
from analysis.tasks.part import Columns
from analysis.tasks.regression.display import MOST_PLOTTED, RegressionDisplay, bands
from analysis.tasks.regression.scoring import Regression
from analysis.tasks.segmentation.info import MaskTaskInfo, Measure

BANDS_NOTE = "Each point is the mean of a range of cases, and the lines around hold 90% of them."


@dataclass(frozen=True)
class MaskDisplay(Display):
    task: MaskTaskInfo

    @property
    def page_texts(self) -> PageTexts:
        return PageTexts(
            terms="Each case and structure is scored at its file's own resolution.",
            risk=Figure("Risk against coverage", "Most confident cases kept (%)", "1 - Dice (%)"),
            first_coverage=80,
            calibration=Figure(
                "Reliability of the pixels",
                "Probability given to a pixel (%)",
                "Pixels that are in the structure (%)",
                f"Pixels under {LEAST_PROBABILITY:.0%} are left out, and each case counts alike.",
            ),
            cases=Figure("Error against uncertainty", "Rank in uncertainty (%), most confident first", "1 - Dice"),
            case_key="The truth is green, the prediction blue, and the doubt orange.",
            subgroups={"error": ("1 - Dice", "%")},
            explained="Both outlines, and the doubt.",
            has_slices=self.task.of_volumes,
        )

    def calibration_curves(self, folds: list[Scored]) -> Columns:
        weight, probability, truth = Scored.pooled(folds).prediction.bins.swapaxes(0, 1)
        shown = (weight > 0).sum(axis=0) >= MIN_ROWS * len(folds)
        x, y = (values.sum(axis=0)[shown] / weight.sum(axis=0)[shown] for values in (probability, truth))
        return {"calibration": {"x": x, "y": y, "binned": True}} if shown.any() else {}

    def plots(self, folds: list[Scored]) -> list[Plot]:
        pooled, plots = Scored.pooled(folds), []
        if np.ptp(pooled.confidence):
            lines = bands(pooled.prediction.expected_dice, 1 - pooled.errors, len(folds))
            ends = [lines[0].x[0], lines[0].x[-1]]
            figure = Figure("True against expected Dice", "Expected Dice", "Dice", BANDS_NOTE)
            plots.append(Plot(figure, [*lines, Line("perfect", ends, ends, "reference")]))
        for measure in self.task.each_measure[:MOST_PLOTTED]:
            plots += _plots_of_measure(folds, measure)
        return plots

    def case_plot(self, scored: Scored) -> CasePlot:
        plot = CasePlot.by_rank(scored, scored.errors, crosses=False)
        surprise = scored.errors - (1 - scored.prediction.expected_dice)
        worst = np.argsort(-surprise, kind="stable")
        is_confident_and_off = (plot.x <= 50) & (surprise > 0) & (scored.errors > scored.errors.mean())
        return CasePlot(plot.x, plot.y, worst[is_confident_and_off[worst]])

    def case_words(self, scored: Scored) -> tuple[list[str], list[str]]:
        truth = [f"{share:.1%} of the image" if share else "nothing" for share in scored.y.sum(axis=1)]
        pairs = zip(1 - scored.errors, scored.prediction.expected_dice, strict=True)
        return truth, [f"Dice {expected:.2f}, and got {dice:.2f}" for dice, expected in pairs]

    def case_overlays(self, scored: Scored, row: int, depths: Sequence[float] = ()) -> list[Image.Image]:
        return case_pictures(scored.prediction.origins[row], self.task.overlapping, depths)


def _plots_of_measure(folds: list[Scored], measure: Measure) -> list[Plot]:
    regressions = [as_regression(fold, measure.structure, measure.place)[1] for fold in folds]
    if min(len(own.y) for own in regressions) < MIN_ROWS:
        return []
    display = RegressionDisplay(Regression([measure.label], measure.unit))
    risks = np.mean([display.risk_curve(own) for _, own in Scored.pooled(regressions).by_fit], axis=0)
    figure = Figure(
        f"Quantile performance of {measure.label}", "Most confident cases kept (%)", f"RMSE ({measure.unit})"
    )
    return [*display.plots(regressions), Plot(figure, [Line("by its spread", 100 * COVERAGES, risks)])]
