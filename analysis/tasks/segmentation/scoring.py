"""Segmentation: how it is scored."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from analysis.formats import decimals
from analysis.levels import Levels, by_range
from analysis.masks import corrections
from analysis.masks.case_scores import Scoring
from analysis.masks.measures import in_unit
from analysis.masks.prediction import MaskPrediction
from analysis.metrics import masks
from analysis.metrics.accuracy import MAE, agreement, rmse
from analysis.metrics.base import Metric
from analysis.metrics.calibration import COVERAGE90
from analysis.metrics.selective import AURC, QP20
from analysis.predictions import Floats, Scored
from analysis.tasks.base import Task, UsualNoise
from analysis.tasks.segmentation.display import MaskDisplay
from analysis.tasks.segmentation.guarantees import MaskGuarantees
from analysis.tasks.segmentation.info import Measure
from analysis.tasks.segmentation.tables import MaskTables
from search_spaces.data_schema import Data
from search_spaces.mask_coding import MaskCoding

SURFACE_TOLERANCES = {"cm": 0.2, "m": 0.002}  # 2 mm. In any other unit it is 2 of that.
MOST_BROKEN_DOWN = 4  # structures
OF_DOUBT = ("dice_after_referral", "expected_dice_bias", "doubt_correlation", "doubt_map_correlation")


@dataclass(frozen=True)
class Segmentation(Task):
    """Its truth, `y`, is each structure's share of the image. The scores themselves come with the prediction."""

    unit: str = "px"  # of a length
    measures: tuple[str, ...] = ()
    readers: int = 1
    overlapping: bool = False
    of_volumes: bool = False
    probabilities: bool = True  # false for another tool's masks, which state no doubt

    guarantees_type = MaskGuarantees
    tables_type = MaskTables
    display_type = MaskDisplay
    prediction_type = MaskPrediction
    baseline_label = "usual mask"
    default_objective = "dice"
    calibrated_by = "temperature"
    always_calibrated = True
    calibration_scores = ("ece", "nll")
    usual_noise = UsualNoise(0.005, 0.015, 0.005, " points of Dice", "chance in training moves a fit by half a point")

    def specified(self, data: Data, masks: MaskCoding | None) -> Self:
        task = replace(self, unit=data.length_unit, of_volumes=bool(data.spacing)).with_measures(data.measure)
        return replace(task, readers=masks.readers, overlapping=masks.overlapping) if masks else task

    def with_measures(self, measures: Sequence[str]) -> Self:
        return replace(self, measures=tuple(measures))

    def described(self, classes: Mapping[str, str], positive: str | None, ordered: bool) -> Self:
        """The structures have had their names since the masks were read."""
        return self

    def mask_scoring(self, pads: bool) -> Scoring:
        return Scoring(
            self.overlapping, in_unit(self.measures, self.unit), SURFACE_TOLERANCES.get(self.unit.lower(), 2.0), pads
        )

    @cached_property
    def each_measure(self) -> list[Measure]:
        several = len(self.names) > 1
        return [
            Measure(
                structure,
                place,
                key=f"{measure}:{name}" if several else measure,
                label=f"{measure} of {name}" if several else measure,
                unit={"area": f"{self.unit}²", "volume": "ml" if self.unit == "mm" else f"{self.unit}³"}.get(
                    measure, self.unit
                ),
            )
            for structure, name in enumerate(self.names)
            for place, measure in enumerate(self.measures)
        ]

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        aurc = replace(AURC, meaning="the mean of 1 - Dice as doubtful cases are set aside")
        overlap = {name: masks.overlap_score(name) for name in masks.OVERLAP}
        if not self.probabilities:
            return overlap
        return {"dice": overlap["dice"], "aurc": aurc} | overlap | {"nll": masks.NLL, "ece": masks.ECE}

    @cached_property
    def clinical(self) -> dict[str, Metric]:
        by_name = {
            "dice_after_referral": masks.DICE_AFTER_REFERRAL,
            "dice_where_present": masks.DICE_WHERE_PRESENT,
            "left_empty": masks.LEFT_EMPTY,
            "lesions_found": masks.LESIONS_FOUND,
            "lesions_invented": masks.LESIONS_INVENTED,
            "expected_dice_bias": masks.EXPECTED_DICE_BIAS,
        }
        if self.readers > 1:
            by_name |= masks.OF_READERS
        if not self.probabilities:
            by_name = {name: metric for name, metric in by_name.items() if name not in OF_DOUBT}
        for structure, name in enumerate(self.names):
            for key, (label, _) in masks.OVERLAP.items():
                shown = f"{label}, {name}" if len(self.names) > 1 else ""
                by_name[f"{key}[{name}]"] = masks.overlap_score(key, structure, shown)
        of_a_regression = {"mae": MAE, "rmse": rmse(), "qp20": QP20, **agreement(0), "coverage90": COVERAGE90}
        for own in self.each_measure:
            for key, metric in of_a_regression.items():
                by_name[f"{key}[{own.key}]"] = masks.of_measure(metric, own.structure, own.place, own.label, own.unit)
        return by_name

    @property
    def prominent(self) -> Sequence[str]:
        by_structure = [f"dice[{name}]" for name in self.names] if 1 < len(self.names) <= MOST_BROKEN_DOWN else []
        names = ["dice_after_referral", *by_structure, *(f"mae[{own.key}]" for own in self.each_measure[:3])]
        return [name for name in names if name in self.clinical]

    @property
    def chooses_confidence(self) -> bool:
        return self.probabilities

    @property
    def subgroup_metrics(self) -> dict[str, Metric]:
        return {"error": masks.CASE_ERROR}

    def target_levels(self, y: Floats) -> dict[str, Levels]:
        shown = zip(self.names[:MOST_BROKEN_DOWN], y.T, strict=False)
        return {f"true {name}, % of the image": _by_size(100 * shares) for name, shares in shown}

    def remarks(self, scores: Mapping[str, tuple[float, float, float]]) -> list[str]:
        def with_interval(name: str, digits: int = 3) -> str:
            return "{0:.{3}f} ({1:.{3}f} to {2:.{3}f})".format(*scores[name], decimals(scores[name][:1], digits))

        def has(name: str) -> bool:
            return name in scores and math.isfinite(scores[name][0])

        remarks = []
        if has("dice_after_referral"):
            remarks.append(
                f"If the {1 - masks.KEPT:.0%} of cases that it doubts most go to a person, the Dice of the rest is "
                f"{with_interval('dice_after_referral')}."
            )
        if has("lesions_found"):
            remarks.append(
                f"It finds {scores['lesions_found'][0]:.0%} of the lesions, and invents "
                f"{scores['lesions_invented'][0]:.2f} a case."
            )
        if has("left_empty"):
            remarks.append(f"Where a structure is absent, it draws none in {scores['left_empty'][0]:.0%} of the cases.")
        if has("readers_dice"):
            remarks.append(f"The readers' Dice among themselves is {with_interval('readers_dice')}.")
        if has("doubt_correlation"):
            remarks.append(
                f"The rank correlation of its doubt with their disagreement is {with_interval('doubt_correlation', 2)}."
            )
        return remarks

    def conventions(self, folds: Sequence[Scored]) -> str:
        tolerance = self.with_unit(f"{self.mask_scoring(pads=False).tolerance:g}")
        text = (
            "Masks are scored for each case and structure, at the file's own resolution. A structure that is absent "
            "and not drawn has no score. One that is missed or invented has a Dice of 0, and the image's diagonal as "
            f"its HD95, which is the larger of both directions'. NSD's tolerance is {tolerance}."
        )
        return text + (" Each score is a mean over the readers." if self.readers > 1 else "")

    def fit_calibration(self, validation: Scored) -> list[float]:
        """The corrections. The pixels' temperature is fitted in training, as the stored maps have it."""
        prediction = validation.prediction
        fitted = [corrections.fit_dice_shift(prediction.confidence_soft_dice, 1 - validation.errors)]
        for own in self.each_measure:
            judged = np.isfinite(prediction.is_present[:, own.structure])
            columns = (prediction.measured, prediction.spread, prediction.true_measures)
            fitted += corrections.fit_measure(*(values[judged, own.structure, own.place] for values in columns))
        return fitted


def _by_size(percent: Floats) -> Levels:
    is_present = percent > 0
    if not is_present.any():
        return {}
    levels = {"absent": ~is_present} if not is_present.all() else {}
    for name, among_present in by_range(percent[is_present]).items():
        levels[name] = np.isin(np.arange(len(percent)), np.flatnonzero(is_present)[among_present])
    return levels
