"""What the model is told of an image's physical size. These numbers follow its extra inputs."""

import numpy as np

from analysis.predictions import Floats, Integers
from search_spaces.common.errors import InputError
from study.data.images.decoding import Decoding
from study.data.tables.selection import Selection

MILLIMETRES = {
    "": 1.0,
    "mm": 1.0,
    "cm": 10.0,
    "m": 1000.0,
    "um": 1e-3,
    "\u00b5m": 1e-3,
    "\u03bcm": 1e-3,
}  # in each unit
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
    return of_the_file / (decoding.frame(sizes)[0][:, :2] * [decoding.width, decoding.height])


def measured_inputs(decoding: Decoding, extents: Floats, sides: Floats | None) -> Floats:
    """The logarithms of a volume's sides; or the length of a pixel, which must come last; or nothing."""
    if decoding.slices:
        return np.log(extents)
    return np.empty((len(extents), 0)) if sides is None else np.sqrt(sides.prod(axis=1, keepdims=True))
