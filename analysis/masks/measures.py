"""A structure's area, volume, diameter and circumference, and how a map of probabilities leaves them in doubt."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage

from analysis.masks.overlap import Mask, Spacing, bounding_box, connected_parts, outline
from analysis.masks.planes import SLAB_VALUES, Planes
from analysis.predictions import Floats
from search_spaces.data_schema import VOXELS

SMOOTHING = 1.0  # pixels, which takes the stairs out of an outline
DIRECTIONS, DIRECTIONS_IN_SPACE = 180, 1800
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
CUBIC_MILLIMETRES = 1000  # in a millilitre
DOUBTFUL_ODDS = 1.0  # the log odds on either side of the outline, between which a measure's spread is taken


def _largest_part(mask: Mask) -> Mask:
    parts, _ = connected_parts(mask)
    return parts == 1 + np.bincount(parts[mask])[1:].argmax()


def _area(mask: Mask, spacing: Spacing) -> float:
    return np.count_nonzero(mask) * math.prod(spacing)


def _volume(mask: Mask, spacing: Spacing) -> float:
    return _area(mask, spacing) / CUBIC_MILLIMETRES


def _directions(axes: int) -> Floats:
    """(axes, directions): unit vectors that are spread evenly over half of a circle, or of a sphere."""
    if axes == 2:
        angles = np.linspace(0, np.pi, DIRECTIONS, endpoint=False)
        return np.stack([np.sin(angles), np.cos(angles)])
    heights, turns = np.linspace(0, 1, DIRECTIONS_IN_SPACE), GOLDEN_ANGLE * np.arange(DIRECTIONS_IN_SPACE)
    return np.stack([heights, *np.sqrt(1 - heights**2) * np.stack([np.sin(turns), np.cos(turns)])])


def _diameter(mask: Mask, spacing: Spacing) -> float:
    """The longest one of the largest part, from the outer side of one pixel to that of another."""
    points, steps = np.argwhere(outline(_largest_part(mask))), _directions(mask.ndim) * np.array(spacing)[:, None]
    parts = np.array_split(steps, min(math.ceil(len(points) * steps.shape[1] / SLAB_VALUES), steps.shape[1]), axis=1)
    return max(float((np.ptp(points @ part, axis=0) + np.abs(part).max(axis=0)).max()) for part in parts)


def _circumference(mask: Mask, spacing: Spacing) -> float:
    """Of the largest part, without its holes. It is the total gradient of the smoothed mask (the coarea formula).

    Tracing the pixels would overstate a smooth outline: by 27% along their sides, and by 5% through their centres.
    """
    filled = np.pad(ndimage.binary_fill_holes(_largest_part(mask)), 6).astype(np.float32)
    down, across = (ndimage.gaussian_filter(filled, SMOOTHING, order) for order in ((1, 0), (0, 1)))
    return float(np.hypot(down * spacing[1], across * spacing[0]).sum())


MEASURES: dict[str, Callable[[Mask, Spacing], float]] = {
    "area": _area,
    "volume": _volume,
    "diameter": _diameter,
    "circumference": _circumference,
}


def in_unit(measures: Sequence[str], unit: str) -> tuple[str, ...]:
    """A volume in voxels is a plain count, as an area is."""
    return tuple("area" if name == "volume" and unit == VOXELS else name for name in measures)


def measured(mask: Mask, spacing: Spacing, measures: Sequence[str]) -> Floats:
    """They are 0 for an empty mask."""
    if not (measures and mask.any()):
        return np.zeros(len(measures))
    inside = mask[bounding_box(mask)]
    return np.array([MEASURES[name](inside, spacing) for name in measures])


def measured_with_spread(
    masks: Mask, log_odds: Planes, spacing: Spacing, measures: Sequence[str]
) -> tuple[Floats, Floats]:
    """Two of (structures, measures). The spread is half the gap between a generous outline's and a strict one's."""
    if not measures:
        return np.zeros((len(masks), 0)), np.zeros((len(masks), 0))
    values, spreads = [], []
    for mask, odds in zip(masks, log_odds, strict=True):
        generous = measured(mask | (odds > -DOUBTFUL_ODDS), spacing, measures)
        strict = measured(mask & (odds > DOUBTFUL_ODDS), spacing, measures)
        values.append(measured(mask, spacing, measures))
        spreads.append(np.abs(generous - strict) / 2)
    return np.array(values), np.array(spreads)
