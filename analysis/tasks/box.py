"""One box an image: a regression of x1, y1, x2 and y2, as shares of the image's side."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from analysis.columns import require
from analysis.distributions.base import RegressionPrediction
from analysis.levels import Levels, by_range
from analysis.metrics.accuracy import IOU, iou
from analysis.metrics.base import Metric
from analysis.predictions import Floats, Scored
from analysis.tasks.display import PageTexts
from analysis.tasks.regression.display import RegressionDisplay
from analysis.tasks.regression.guarantees import RegressionGuarantees
from analysis.tasks.regression.scoring import Regression
from analysis.tasks.regression.tables import RegressionTables
from search_spaces.common import cells
from search_spaces.common.errors import InputError

CORNER_NAMES = (
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("left", "top", "right", "bottom"),
)
_REMEDY = "Name the targets x1, y1, x2 and y2."


def corners_among(names: Iterable[str]) -> list[str]:
    """The four names that are a box's corners, in their order, or none."""
    by_key = {cells.column_key(name): name for name in names}
    return next(([by_key[key] for key in keys] for keys in CORNER_NAMES if set(keys) <= set(by_key)), [])


class BoxGuarantees(RegressionGuarantees):
    def check_tolerance(self, tolerance: float | None, needed: bool) -> None:
        if (tolerance or 0) >= 1:
            raise InputError("--tolerance: for boxes it is a share of the image's side, such as 0.1, and not pixels.")
        super().check_tolerance(tolerance, needed)

    def answer_as_number(self, prediction: RegressionPrediction) -> Floats:
        return np.prod(prediction.mean[:, 2:] - prediction.mean[:, :2], axis=1)


class BoxTables(RegressionTables):
    def read_rows(self, rows: pd.DataFrame, labelled: bool) -> tuple[Floats | None, RegressionPrediction]:
        y, prediction = super().read_rows(rows, labelled)
        if y is not None:
            require((y[:, :2] <= y[:, 2:]).all(axis=1), rows[::4], f"this box is inside out. {_REMEDY}")
        return y, prediction


class BoxDisplay(RegressionDisplay):
    @property
    def page_texts(self) -> PageTexts:
        return replace(
            super().page_texts, case_key="The green box is the truth, and the dashed blue one the prediction."
        )

    def case_words(self, scored: Scored) -> tuple[list[str], list[str]]:
        truth, said = ([", ".join(f"{x:.2f}" for x in box) for box in part] for part in scored.moments[:2])
        return truth, said

    def case_scores(self, scored: Scored) -> dict[str, Floats]:
        return {"IoU": iou(scored.y, scored.prediction.mean)}

    def case_boxes(self, scored: Scored) -> dict[str, Floats]:
        return {"truth": scored.y, "said": scored.prediction.mean}


class Box(Regression):
    guarantees_type = BoxGuarantees
    tables_type = BoxTables
    display_type = BoxDisplay
    usual_scores = ("iou",)

    @classmethod
    def of_table(cls, table: pd.DataFrame, unit: str) -> Self | None:
        """The corners are ordered by their names, or else as they come, unless the rows may have been sorted."""
        task = super().of_table(table, unit)
        if task is None:
            return None
        names = list(task.names)
        if len(names) != 4:
            raise InputError(f"a box takes four rows an image. {_REMEDY}")
        corners = corners_among(names)
        if corners:
            return cls(corners, unit)
        place = table.groupby(["variant", "fold", "split", "id"]).cumcount()
        if names == sorted(names) or (table["target"].map(names.index) != place).any():
            raise InputError(f"the order of the box's targets ({', '.join(names)}) is not clear. {_REMEDY}")
        return task

    @property
    def error_unit(self) -> str:
        return "share of the side"

    def with_unit(self, amount: str) -> str:
        return f"{amount} of the image's side"

    @property
    def metrics(self) -> dict[str, Metric]:
        return super().metrics | {"iou": IOU}

    def target_levels(self, y: Floats) -> dict[str, Levels]:
        return {"share of the area": by_range(np.prod(y[:, 2:] - y[:, :2], axis=1))}
