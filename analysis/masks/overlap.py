"""How two masks of one structure agree: in their pixels, their outlines and their lesions."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from analysis.predictions import Floats

Mask = NDArray[np.bool_]
Spacing = tuple[float, ...]  # along each axis, in the unit of the scale

LESION_OVERLAP = 0.1  # the share of a lesion that the other mask must cover


class Agreement(NamedTuple):
    dice: float
    iou: float
    hd95: float
    nsd: float


def dice(one: Mask, other: Mask) -> float:
    """1 for two empty masks."""
    sizes = np.count_nonzero(one) + np.count_nonzero(other)
    return 2 * np.count_nonzero(one & other) / sizes if sizes else 1.0


def bounding_box(mask: Mask) -> tuple[slice, ...]:
    """Of a mask that is not empty."""
    axes = range(mask.ndim)
    filled = (np.flatnonzero(mask.any(axis=tuple(other for other in axes if other != axis))) for axis in axes)
    return tuple(slice(places[0], places[-1] + 1) for places in filled)


def neighbours(padded: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Of an array that is padded by one: views of what lies beside each pixel, for each of its sides."""
    for axis in range(padded.ndim):
        for moved in (slice(None, -2), slice(2, None)):
            yield padded[tuple(moved if other == axis else slice(1, -1) for other in range(padded.ndim))]


def outline(mask: Mask) -> Mask:
    """The pixels that share a side with the outside, or with the image's edge."""
    return mask & ~functools.reduce(np.logical_and, neighbours(np.pad(mask, 1)))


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
    """Each pixel's part, counted from 1, and their number. Corners connect too."""
    return ndimage.label(mask, np.ones((3,) * mask.ndim, bool))


def lesions_covered(mask: Mask, by: Mask) -> tuple[int, int]:
    """How many connected parts a mask has, and how many of them the other covers enough of."""
    if not mask.any():
        return 0, 0
    box = bounding_box(mask)
    parts, number = connected_parts(mask[box])
    sizes, covered = (np.bincount(parts[own[box]], minlength=number + 1)[1:] for own in (mask, by))
    return number, int((covered >= LESION_OVERLAP * sizes).sum())
