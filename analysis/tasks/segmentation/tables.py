"""Segmentation: its tables of predictions."""

from dataclasses import dataclass

import numpy as np

from analysis.masks.prediction import MaskPrediction
from analysis.metrics.masks import OVERLAP
from analysis.predictions import Floats
from analysis.tasks.part import Answers, Columns
from analysis.tasks.segmentation.info import MaskTaskInfo
from analysis.tasks.tables import Tables


@dataclass(frozen=True)
class MaskTables(Tables):
    task: MaskTaskInfo

    def answer_columns(self, answers: Answers) -> Columns:
        """Besides the model's outputs, `answers` has what only the file's own grid gives: pixels and measures."""
        columns = {name: answers[name] for name in ("expected_dice", "confidence")}
        for structure, name in enumerate(self.names):
            prefix = f"{name}_" if len(self.names) > 1 else ""
            columns[f"{prefix}pixels"] = answers["pixels"][:, structure]
            columns.setdefault(f"{prefix}expected_dice", answers["structure_dice"][:, structure])
            for place, measure in enumerate(self.task.measures):
                for suffix in ("", "_std", "_low", "_high"):
                    columns[prefix + measure + suffix] = answers[f"measures{suffix}"][:, structure, place]
        return columns | ({"mask": answers["mask_path"]} if "mask_path" in answers else {})

    @property
    def long_names(self) -> list[str]:
        measures = [measure + suffix for measure in self.task.measures for suffix in ("", "_std", "_true")]
        return ["structure", *OVERLAP, "expected_dice", "confidence_soft_dice", "confidence_agreement", *measures]

    def long_columns(self, y: Floats | None, prediction: MaskPrediction) -> Columns:
        of_cases = (prediction.confidence_soft_dice, prediction.confidence_agreement)
        values = [
            np.tile(self.names, len(prediction.dice)),
            *(getattr(prediction, name) for name in OVERLAP),
            prediction.expected_by_structure,
            *(np.repeat(own, len(self.names)) for own in of_cases),
        ]
        for place in range(len(self.task.measures)):
            values += [own[:, :, place] for own in (*prediction.measures, prediction.true_measures)]
        return dict(zip(self.long_names, map(np.ravel, values), strict=True))
