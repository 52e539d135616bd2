"""The physical length of the model's pixels, for a target that is a length."""

import re
from collections.abc import Sequence

import numpy as np

from analysis.predictions import Floats, Integers
from search_spaces.common.errors import InputError
from study.data.images.decoding import Decoding
from study.data.tables.selection import Selection

# In each unit.
MILLIMETRES = {"": 1.0, "mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 1e-3, "\u00b5m": 1e-3, "\u03bcm": 1e-3}
SCALE_GAP = 5  # a ratio between two scales with none between them, which only another unit explains


def scales_in(selection: Selection, column: str, unit: str = "") -> Floats:
    stated = re.search(r"(?<![a-z])[cmu]m(?![a-z])", column.lower())
    if stated and unit and MILLIMETRES.get(unit.lower(), MILLIMETRES[stated[0]]) != MILLIMETRES[stated[0]]:
        selection.inspection.ask(
            f"data.scale: by its name, '{column}' is in {stated[0]}, and the target is in {unit}. Give it in {unit}, "
            "under a name that says so."
        )
    scales = selection.numbers(column)
    selection.refuse(
        scales <= 0, f"a '{column}' that is not above 0", selection.table[column], "Give the length of one pixel."
    )
    return scales


def check_pixel_lengths(selection: Selection, rows: Integers, lengths: Floats, real: Sequence[str]) -> None:
    if np.isnan(lengths).all():
        if not selection.inspection.problems:
            raise InputError("data.scale: arrays state no pixel spacing. Name a column that has it.")
        return
    ordered = np.sort(lengths)
    ratios = ordered[1:] / ordered[:-1]
    if len(ratios) and ratios.max() > SCALE_GAP and "scale" not in real:
        above = lengths > ordered[ratios.argmax()]
        odd = np.isin(np.arange(len(selection.table)), rows[above if above.mean() < 0.5 else ~above])
        what = f"whose scale is {ratios.max():.2g} times or more from all others, as one in another unit is"
        selection.ask(odd, what, None, "Give all in the target's unit. If they are right, add scale to data.real.")


def file_pixel_sides(sizes: Integers, extents: Floats, scales: Floats | None, unit: str) -> Floats:
    """(rows, 2): the width and height of one of each file's pixels, from a column's `scales` or else its header."""
    if scales is not None:
        return np.repeat(scales[:, None], 2, axis=1)
    if unit.lower() not in MILLIMETRES:
        raise InputError(
            f"data.scale: DICOM gives millimetres, which cannot become '{unit}'. Write unit: mm, cm, m or um."
        )
    return extents[:, :2] / sizes / MILLIMETRES[unit.lower()]


def pixel_sides(decoding: Decoding, sizes: Integers, extents: Floats, scales: Floats | None, unit: str) -> Floats:
    """(rows, 2): the width and height of one of the model's pixels, in the target's unit."""
    scale, _ = decoding.placement(sizes)
    return file_pixel_sides(sizes, extents, scales, unit) / (scale[:, :2] * [decoding.width, decoding.height])


def pixel_length(sides: Floats) -> Floats:
    """(rows, 1): the geometric mean of a pixel's sides."""
    return np.sqrt(sides.prod(axis=1, keepdims=True))
