"""Four columns, the corners of a box in the file's pixels. The model gets them as shares of the side."""

import re
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from analysis.predictions import Floats, Integers
from analysis.tasks.box import corners_among
from search_spaces.common import cells
from search_spaces.common.errors import InputError
from study.data.images.decoding import Decoding
from study.data.tables.selection import Selection
from study.data.tables.table import Table
from study.data.tasks.base import Targets
from study.data.tasks.regression import Regression

_SIZED_BOXES = ("x y w h", "x y width height", "cx cy w h", "xcenter ycenter width height", "left top width height")


class Box(Regression):
    has_unit = False

    def columns_by_name(self, table: Table) -> list[str]:
        return corners_among(table.columns)

    def refuse_unnamed(self, table: Table, asked: bool) -> None:
        keys = set(map(cells.column_key, table.columns))
        if asked or any(set(box.split()) <= keys for box in _SIZED_BOXES):
            raise InputError(
                f"{table.name}: a box takes two corners, not a width and a height, and no columns are named like "
                "corners. Add x1, y1, x2 and y2 in pixels, or name the columns to predict with --target."
            )

    def check_columns(self, columns: Sequence[str]) -> None:
        if len(columns) != 4:
            raise InputError("data.target: a box takes four columns, in the order [x1, y1, x2, y2].")
        corners = corners_among(columns)
        if corners and corners != list(columns):
            raise InputError(f"data.target: a box is [x1, y1, x2, y2], so write the columns as [{', '.join(corners)}].")
        sides = [name for name in columns if re.fullmatch("(b?box)?(w|h|width|height)", cells.column_key(name))]
        if sides:
            raise InputError(
                f"data.target: a box takes two corners, and '{sides[0]}' is named like a side. Add x2 = x + width and "
                "y2 = y + height."
            )

    def read(self, selection: Selection, columns: Sequence[str], classes: Sequence[str]) -> Targets:
        boxes = super().read(selection, columns, classes)
        inverted = np.asarray((boxes.values[:, 2:] <= boxes.values[:, :2]).any(axis=1))
        remedy = "data.target is [x1, y1, x2, y2]: two corners, not a width and a height."
        selection.refuse(inverted, "a box that ends before it starts", None, remedy)
        return boxes

    def finish(
        self, read: Targets, selection: Selection, rows: Integers, sizes: Integers, decoding: Decoding
    ) -> Targets:
        boxes, outside = read.values[rows], np.zeros(len(read.values), dtype=bool)
        if boxes.max() <= 1.5:
            selection.inspection.problems.append(
                "data.target: the boxes lie within one pixel. Give pixels, not shares of a side."
            )
        outside[rows] = ((boxes < 0) | (boxes > np.tile(sizes, 2))).any(axis=1)
        selection.warn(outside, "with a box that leaves its image, and is cut at the edge")
        scale, shift = decoding.placement(sizes)
        return Targets(np.clip(boxes, 0, np.tile(sizes, 2)) * scale + shift, read.names)

    def annotate(self, picture: Image.Image, target: Floats, names: Sequence[str]) -> str:
        ImageDraw.Draw(picture).rectangle((target * (picture.size * 2)).tolist(), outline="lime")
        return ""
