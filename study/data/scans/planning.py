"""The spacing and the patch that suit some scans, after nnU-Net (Isensee et al., 2021)."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from analysis.predictions import Floats
from search_spaces.common.errors import InputError
from search_spaces.geometry import THICK, Geometry, Patching, window_starts
from study.data.volumes.volume import MAX_VOXELS

PATCH_SIDE, WHOLE_SIDE = 96, 64  # of a cube with as many voxels, where the spec gives no size
SIDE_STEP = 4
FULL_MAP_VOXELS = 2**21  # a larger scan's maps have half its resolution, as log odds interpolate well
MOST_FRAME_VOXELS = 2**24
FRAMED_SHARE = 0.95  # of the scans, that fit a frame at its spacing. The others are shrunk into it.


def usual_spacing(spacings: Floats) -> Floats:
    """The median. Thick slices get the tenth percentile, so that the thinner ones among them lose little."""
    spacing = np.median(spacings, axis=0)
    axis = spacing.argmax()
    others = np.delete(spacing, axis).max()
    if spacing[axis] > THICK * others:
        spacing[axis] = max(np.quantile(spacings[:, axis], 0.1), others)
    return _rounded(spacing)


def _rounded(spacing: Floats) -> Floats:
    """Each format rounds a spacing in its own way."""
    return np.array([float(f"{side:.3g}") for side in spacing])


def _length_where(voxels_at: Callable[[float], Any], voxels: float) -> float:
    """In millimetres: the one at which a function that only rises or only falls comes nearest to those voxels."""
    lengths = np.geomspace(1e-5, 1e5, 4001)
    return float(lengths[np.argmin([abs(math.log(voxels_at(length) / voxels)) for length in lengths])])


def coarsened(spacing: Floats, extent: Floats, voxels: float) -> Floats:
    """So that this extent has no more than about so many voxels. The finest axes give way first."""
    if np.prod(extent / spacing) <= voxels:
        return spacing
    least = _length_where(lambda side: np.prod(extent / np.maximum(spacing, side)), voxels)
    return _rounded(np.maximum(spacing, least))


def _in_steps(sides: Floats, rounding: Callable[[Floats], Floats]) -> tuple[int, ...]:
    return tuple((SIDE_STEP * np.maximum(rounding(sides.round(2) / SIDE_STEP), 1)).astype(int).tolist())


def _patch(extent: Floats, spacing: Floats, voxels: float) -> tuple[int, ...]:
    """The usual scan if that fits, and else as near to a cube in millimetres as the scan's sides allow."""
    if np.prod(extent / spacing) <= voxels:
        return _in_steps(extent / spacing, np.ceil)
    length = _length_where(lambda side: np.prod(np.minimum(extent, side) / spacing), voxels)
    return _in_steps(np.minimum(extent, length) / spacing, np.rint)


def resampled_shape(extent: Floats, geometry: Geometry) -> tuple[int, ...]:
    """Of a scan at the model's spacing: a whole number of its maps' cells, or else no more than its frame."""
    sides = extent / geometry.spacing
    if geometry.patching:
        stride = np.array(geometry.patching.stride)
    else:
        stride, sides = np.ones(3, int), sides * min(1, (np.array(geometry.frame) / sides).min())
    shape = tuple((stride * np.maximum(np.floor(sides / stride + 0.501), 1)).astype(int).tolist())
    if math.prod(shape) > MAX_VOXELS:
        raise ValueError(
            "at the study's spacing it has {2} x {1} x {0} voxels, past the limit of ".format(*shape)
            + f"{MAX_VOXELS:,}; its header may have the wrong unit, or data.spacing may be too fine"
        )
    return shape


def scan_geometry(
    extents: Floats, spacings: Floats, channels: int, side: int | None, wanted: Sequence[float], has_masks: bool
) -> Geometry:
    """From the training scans' (rows, 3) sides in millimetres. `wanted` is the spec's spacing, if it gives one.

    Masks are learned in patches. Any other target needs the whole scan, so its spacing is as coarse as that takes.
    """
    spacing = np.array(wanted[::-1], float) if wanted else usual_spacing(spacings)
    voxels, patching = (side or (PATCH_SIDE if has_masks else WHOLE_SIDE)) ** 3, None
    if has_masks:
        extent = np.median(extents, axis=0)
        frame, shape = _patch(extent, spacing, voxels), np.rint(extent / spacing).astype(int).tolist()
        is_halved = (spacing < 2 * spacing.min()) & (math.prod(shape) > FULL_MAP_VOXELS)
        shapes = np.rint(extents / spacing).astype(int).tolist()
        windows = round(np.mean([math.prod(map(len, map(window_starts, own, frame))) for own in shapes]))
        patching = Patching(tuple((1 + is_halved).tolist()), windows)
    else:
        extent = np.quantile(extents, FRAMED_SHARE, axis=0, method="higher")
        spacing = spacing if wanted else coarsened(spacing, extent, voxels)
        frame = _in_steps(extent / spacing, np.ceil)
    if math.prod(frame) > MOST_FRAME_VOXELS:
        raise InputError(
            "data: a network would take {2} x {1} x {0} voxels at once, past the limit of ".format(*frame)
            + f"{MOST_FRAME_VOXELS:,}. Lower data.size, or raise data.spacing."
        )
    depth, height, width = frame
    return Geometry(
        "scan", channels, height, width, deep=True, depth=depth, spacing=tuple(spacing.tolist()), patching=patching
    )
