"""A structure's area, diameter and circumference, and how a map of probabilities leaves them in doubt."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage

from analysis.masks.overlap import Mask, Spacing, bounding_box, connected_parts, outline
from analysis.masks.planes import Planes
from analysis.predictions import Floats

SMOOTHING = 1.0  # pixels, which takes the stairs out of an outline
DIRECTIONS = 180
DOUBTFUL_ODDS = 1.0  # the log odds on either side of the outline, between which a measure's spread is taken


def _largest_part(mask: Mask) -> Mask:
    parts, _ = connected_parts(mask)
    return parts == 1 + np.bincount(parts.ravel())[1:].argmax()


def _area(mask: Mask, spacing: Spacing) -> float:
    return np.count_nonzero(mask) * spacing[0] * spacing[1]


def _diameter(mask: Mask, spacing: Spacing) -> float:
    """The longest one of the largest part, from the outer side of one pixel to that of another."""
    angles = np.linspace(0, np.pi, DIRECTIONS, endpoint=False)
    steps = np.stack([np.sin(angles), np.cos(angles)]) * np.array(spacing)[:, None]
    along = np.argwhere(outline(_largest_part(mask))) @ steps
    return float((np.ptp(along, axis=0) + np.abs(steps).max(axis=0)).max())


def _circumference(mask: Mask, spacing: Spacing) -> float:
    """Of the largest part, without its holes. It is the total gradient of the smoothed mask (the coarea formula).

    Tracing the pixels would overstate a smooth outline: by 27% along their sides, and by 5% through their centres.
    """
    filled = np.pad(ndimage.binary_fill_holes(_largest_part(mask)), 6).astype(np.float32)
    down, across = (ndimage.gaussian_filter(filled, SMOOTHING, order) for order in ((1, 0), (0, 1)))
    return float(np.hypot(down * spacing[1], across * spacing[0]).sum())


MEASURES: dict[str, Callable[[Mask, Spacing], float]] = {
    "area": _area,
    "diameter": _diameter,
    "circumference": _circumference,
}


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

    def of_each(outlines: Mask) -> Floats:
        return np.array([measured(mask, spacing, measures) for mask in outlines])

    generous, strict = of_each(masks | (log_odds > -DOUBTFUL_ODDS)), of_each(masks & (log_odds > DOUBTFUL_ODDS))
    return of_each(masks), np.abs(generous - strict) / 2
