"""Four columns, the corners of a box in the file's pixels. The model gets them as shares of the side."""

import re
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from analysis.predictions import Floats, Integers
from analysis.tasks.box import corners_among
from search_spaces.common import cells
from search_spaces.common.errors import InputError
from search_spaces.common.wild_numbers import are_listed
from study.data.images.decoding import Decoding
from study.data.tables.selection import Selection
from study.data.tables.table import Table, texts
from study.data.tasks.base import Targets
from study.data.tasks.regression import Regression

_SIZED_BOXES = ("x y w h", "x y width height", "cx cy w h", "xcenter ycenter width height", "left top width height")
_SIZE_COLUMNS = (("width", "height"), ("image_width", "image_height"), ("img_width", "img_height"), ("columns", "rows"))
LEAST_INSIDE = 0.5  # of a box's area
OVERSHOOT, OVERSHOOTING = 0.05, 0.1  # of the side, and of the boxes: so many end so far out only in a larger image


def _require_own_pixels(selection: Selection, rows: Integers, boxes: Floats, sizes: Integers) -> None:
    """Stops if the boxes were drawn on images of another size."""

    def area(corners: Floats) -> Floats:
        return np.prod(corners[:, 2:] - corners[:, :2], axis=1)

    table, foreign = selection.table, np.zeros(len(selection.table), bool)
    foreign[rows] = area(np.clip(boxes, 0, np.tile(sizes, 2))) < LEAST_INSIDE * area(boxes)
    ends_far_out = (boxes[:, 2:] > (1 + OVERSHOOT) * sizes).any(axis=1)
    if ends_far_out.mean() > OVERSHOOTING and len(rows) >= 1 / OVERSHOOTING and (boxes >= 0).all():
        foreign[rows] |= ends_far_out
    remedy = (
        "Boxes are in the pixels of the files as they are. If those were resized, scale the boxes too; or cut them."
    )
    shown = texts([""] * len(table))
    shown[rows] = [f"the image is {width} x {height}" for width, height in sizes.tolist()]
    selection.ask(foreign, "with a box that lies far outside its image", shown, remedy)
    for names in (names for names in _SIZE_COLUMNS if all(map(table.find, names))):
        stated = np.stack([table.numbers(name)[rows] for name in names], axis=1)
        are_the_boxes_own = np.allclose(stated, boxes[:, 2:] - boxes[:, :2], atol=1.5)
        uses_the_files_frame = np.allclose((boxes[:, 2:] / sizes).max(axis=0), 1, atol=OVERSHOOT)
        if not (foreign.any() or are_the_boxes_own or uses_the_files_frame) and (boxes[:, 2:] <= stated + 1).all():
            foreign[rows] = (np.abs(stated / sizes - 1) > OVERSHOOT).any(axis=1)
            what = f"whose '{names[0]}' and '{names[1]}' are those of an image of another size"
            selection.ask(foreign, what, shown, f"{remedy} If they fit, give those columns other names in data.rename.")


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
        boxes = Targets(np.stack([selection.numbers(column) for column in columns], axis=1), list(columns))
        selection.leave_unknown(columns[0], np.asarray(are_listed(boxes.values, self.codes.unknown).all(axis=1)))
        inverted = np.asarray((boxes.values[:, 2:] <= boxes.values[:, :2]).any(axis=1)) & selection.good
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
        _require_own_pixels(selection, rows, boxes, sizes)
        selection.warn(outside, "with a box that leaves its image, and is cut at the edge")
        scale, shift = decoding.placement(sizes)
        return Targets(np.clip(boxes, 0, np.tile(sizes, 2)) * scale + shift, read.names)

    def annotate(self, picture: Image.Image, target: Floats, names: Sequence[str]) -> str:
        ImageDraw.Draw(picture).rectangle((target * (picture.size * 2)).tolist(), outline="lime")
        return ""
