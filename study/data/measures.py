"""The physical length of the model's pixels, for a target that is a length."""

import numpy as np

from analysis.predictions import Floats, Integers
from search_spaces.common.errors import InputError
from study.data.images.decoding import Decoding
from study.data.tables.selection import Selection

# In each unit.
MILLIMETRES = {"": 1.0, "mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 1e-3, "\u00b5m": 1e-3, "\u03bcm": 1e-3}
DISTORTION = 1.1  # the ratio of a pixel's sides, past which a length depends too much on its direction


def scales_in(selection: Selection, column: str) -> Floats:
    scales = selection.numbers(column)
    selection.refuse(
        scales <= 0, f"a '{column}' that is not above 0", selection.table[column], "Give the length of one pixel."
    )
    return scales


def pixel_sides(decoding: Decoding, sizes: Integers, extents: Floats, scales: Floats | None, unit: str) -> Floats:
    """(rows, 2): the width and height of one of the model's pixels, in the target's unit."""
    if scales is None and unit.lower() not in MILLIMETRES:
        raise InputError(
            f"data.scale: DICOM gives millimetres, which cannot become '{unit}'. Write unit: mm, cm, m or um."
        )
    of_the_file = extents[:, :2] / sizes / MILLIMETRES[unit.lower()] if scales is None else scales[:, None]
    scale, _ = decoding.placement(sizes)
    return of_the_file / (scale[:, :2] * [decoding.width, decoding.height])


def pixel_length(sides: Floats) -> Floats:
    """(rows, 1): the geometric mean of a pixel's sides."""
    return np.sqrt(sides.prod(axis=1, keepdims=True))
