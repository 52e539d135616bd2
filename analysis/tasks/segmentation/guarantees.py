"""Segmentation: what an exported model promises."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from analysis.formats import listing, number
from analysis.masks.case_scores import MARGINS
from analysis.masks.prediction import MaskPrediction
from analysis.metrics import guarantees
from analysis.metrics.base import mean_of_defined
from analysis.metrics.masks import as_regression
from analysis.predictions import Booleans, Floats, Scored
from analysis.tasks.guarantees import Guarantees
from analysis.tasks.segmentation.info import MaskTaskInfo, Measure
from search_spaces.common.errors import InputError


def outer_margin(missed: Floats, level: float) -> float:
    """The least margin at which a new case's missed share is at most 1 - level on average.

    `missed` is (cases, margins). This is conformal risk control (Angelopoulos et al., 2022).
    """
    holds = (missed.sum(axis=0) + 1) / (len(missed) + 1) <= 1 - level + 1e-12
    return float(MARGINS[holds.argmax()]) if holds.any() else math.inf


@dataclass(frozen=True)
class MaskGuarantees(Guarantees):
    """Its threshold lists each structure's margin, and then the reach of each measure's interval."""

    task: MaskTaskInfo

    regions = "outer masks"
    covers_shares = True

    def nonconformity(self, scored: Scored) -> Floats:
        """(rows, measures of all structures): the standardised residuals, or NaN where nothing is drawn or there."""
        residuals = np.full((len(scored.y), len(self.task.each_measure)), np.nan)
        for column, own in enumerate(self.task.each_measure):
            rows, regression = as_regression(scored, own.structure, own.place)
            y, mean, std = regression.moments
            residuals[rows, column] = (np.abs(y - mean) / std)[:, 0]
        return residuals

    def coverable(self, scored: Scored) -> Booleans:
        return (scored.prediction.is_present == 1).any(axis=1)

    def conformal_threshold(self, scored: Scored, level: float) -> list[float]:
        by_structure = zip(scored.prediction.missed.swapaxes(0, 1), scored.prediction.is_present.T == 1, strict=True)
        margins = [outer_margin(missed[rows], level) for missed, rows in by_structure]
        residuals = self.nonconformity(scored).T
        return margins + [guarantees.conformal_threshold(own[np.isfinite(own)], level) for own in residuals]

    def _at_margins(self, by_margin: Floats, threshold: Any) -> Floats:
        structures = np.arange(len(self.names))
        return by_margin[:, structures, np.searchsorted(MARGINS, threshold[: len(structures)])]

    def covers(self, scored: Scored, threshold: Any) -> Floats:
        """The share of a structure that its outer mask holds, as a mean over those that are there."""
        return np.nan_to_num(mean_of_defined(1 - self._at_margins(scored.prediction.missed, threshold).T), nan=1.0)

    def coverage_promise(self, prediction: MaskPrediction, threshold: Any, level: float) -> tuple[str, str]:
        promise = (
            f"The outer mask misses at most {100 * (1 - level):.3g}% of a structure on average, over the cases that "
            "have it (conformal risk control)"
        )
        outer, drawn = self._at_margins(prediction.outer_share, threshold).sum(), prediction.drawn_share.sum()
        sizes = [f"Outer masks are {outer / drawn:.2f} times as large as the masks."] if drawn else []
        unbounded = [name for name, margin in zip(self.names, threshold, strict=False) if math.isinf(margin)]
        if unbounded:
            sizes.append(f"For {listing(unbounded)} only the whole image can promise that.")
        if self.task.each_measure:
            promise += f", and each measure's interval holds the truth with probability at least {100 * level:g}%"
            reaches = zip(self.task.each_measure, threshold[len(self.names) :], strict=True)
            sizes.append(f"The intervals' median widths are {listing([_width(prediction, *own) for own in reaches])}.")
        return promise, " ".join(sizes)

    def mistakes(self, scored: Scored, tolerance: float | None) -> Booleans:
        return (scored.prediction.dice < 1 - (tolerance or 0)).any(axis=1)

    def mistake_name(self, tolerance: float | None) -> str:
        which = " for some structure" if len(self.names) > 1 else ""
        return f"below a Dice of {1 - (tolerance or 0):.3g}{which}"

    def check_tolerance(self, tolerance: float | None, needed: bool) -> None:
        if not needed:
            super().check_tolerance(tolerance, needed)
        elif tolerance is None or not 0 < tolerance < 1:
            raise InputError("--tolerance: give a share, such as 0.3. A mask whose Dice is below 1 less that is wrong.")

    def usual_tolerances(self, validation: Scored) -> list[float]:
        worst = np.nan_to_num(1 - validation.prediction.dice).max(axis=1)
        return sorted({float(np.clip(round(own, 2), 0.01, 0.99)) for own in np.quantile(worst, [0.7, 0.8, 0.9])})

    def answer_as_number(self, prediction: Any) -> Floats:
        return prediction.share.sum(axis=1)


def _width(prediction: MaskPrediction, measure: Measure, reach: float) -> str:
    std = np.median(prediction.measures[1][:, measure.structure, measure.place])
    return f"{number(2 * reach * std)} {measure.unit} ({measure.label})"
