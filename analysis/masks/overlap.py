"""How two masks of one structure agree: in their pixels, their outlines and their lesions."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from analysis.predictions import Floats

Mask = NDArray[np.bool_]
Spacing = tuple[float, float]  # of the rows and of the columns, in the unit of the scale

LESION_OVERLAP = 0.1  # the share of a lesion that the other mask must cover
_DIAGONALS_TOO = np.ones((3, 3), bool)


class Agreement(NamedTuple):
    dice: float
    iou: float
    hd95: float
    nsd: float


def dice(one: Mask, other: Mask) -> float:
    """1 for two empty masks."""
    sizes = np.count_nonzero(one) + np.count_nonzero(other)
    return 2 * np.count_nonzero(one & other) / sizes if sizes else 1.0


def bounding_box(mask: Mask) -> tuple[slice, slice]:
    """Of a mask that is not empty."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def outline(mask: Mask) -> Mask:
    """The pixels that share a side with the outside, or with the image's edge."""
    padded = np.pad(mask, 1)
    return mask & ~(padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:])


def _surface_distances(one: Mask, other: Mask, spacing: Spacing) -> tuple[Floats, Floats]:
    """From each pixel of one outline to the nearest of the other, both ways."""
    first, second = (np.argwhere(outline(mask)) * spacing for mask in (one, other))
    return KDTree(second).query(first)[0], KDTree(first).query(second)[0]


def agreement(said: Mask, true: Mask, spacing: Spacing, tolerance: float) -> Agreement:
    """HD95 is the larger of the two directions' 95th percentiles, and NSD pools both directions, as in MONAI.

    Two empty masks agree fully. One empty mask gets the worst values, which for HD95 is the image's diagonal.
    """
    if not (said.any() or true.any()):
        return Agreement(1.0, 1.0, 0.0, 1.0)
    if not (said.any() and true.any()):
        return Agreement(0.0, 0.0, math.hypot(*np.multiply(said.shape, spacing)), 0.0)
    box = bounding_box(said | true)
    overlap, directed = dice(said[box], true[box]), _surface_distances(said[box], true[box], spacing)
    hd95 = max(float(np.percentile(distances, 95)) for distances in directed)
    nsd = float(np.mean(np.concatenate(directed) <= tolerance * (1 + 1e-9)))
    return Agreement(overlap, overlap / (2 - overlap), hd95, nsd)


def connected_parts(mask: Mask) -> tuple[NDArray[np.int32], int]:
    """Each pixel's part, counted from 1, and their number."""
    return ndimage.label(mask, _DIAGONALS_TOO)


def lesions_covered(mask: Mask, by: Mask) -> tuple[int, int]:
    """How many connected parts a mask has, and how many of them the other covers enough of."""
    if not mask.any():
        return 0, 0
    box = bounding_box(mask)
    parts, number = connected_parts(mask[box])
    sizes, covered = (np.bincount(own, minlength=number + 1)[1:] for own in (parts.ravel(), parts[by[box]]))
    return number, int((covered >= LESION_OVERLAP * sizes).sum())
