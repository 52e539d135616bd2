"""Stored pixels as a picture for people."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from search_spaces.geometry import WHITE, Geometry
from study.data.images.pixels import to_image, windowed

SHOWN_SLICES, SAMPLED_VOXELS = 9, 2**15


def shown_levels(depth: int) -> NDArray[np.int64]:
    return np.arange(1, SHOWN_SLICES + 1) * depth // (SHOWN_SLICES + 1)


def scan_slice(scan: NDArray[Any], levels: Any) -> NDArray[Any]:
    """Of its first channel, from black to white over that channel's range, as z-scores leave both ends empty."""
    sample = scan[0].ravel()[:: scan[0].size // SAMPLED_VOXELS + 1].astype(np.float32)
    filled = sample[sample > 0]
    low, high = np.percentile(filled, [0.5, 99.9]) if len(filled) and np.ptp(filled) else (0, WHITE)
    return windowed(scan[0, levels], (low, high) if low < high else (0, WHITE))


def as_tiles(example: NDArray[Any], geometry: Geometry) -> NDArray[Any]:
    """What `picture_of` shows of one example. Of a scan that is some slices of its first channel."""
    if not geometry.is_scan:
        return example
    return scan_slice(example, shown_levels(example.shape[1]))[:, None]


def slice_picture(scan: NDArray[Any], depth: float, geometry: Geometry) -> Image.Image:
    """The axial slice of a scan's first channel at that share of its depth, with square pixels."""
    picture, (_, down, across) = to_image(scan_slice(scan, int(depth * scan.shape[1]))), geometry.spacing
    finest = min(down, across)
    return picture.resize((round(picture.width * across / finest), round(picture.height * down / finest)))


def picture_of(example: NDArray[Any]) -> Image.Image:
    """One example as a picture. Views or slices are set in rows, without the black ones at the end."""
    tiles = list(example.reshape(-1, *example.shape[-3:]))
    while len(tiles) > 1 and not tiles[-1].any():
        tiles.pop()
    across = math.ceil(math.sqrt(len(tiles)))
    while len(tiles) % across:
        tiles.append(np.zeros_like(tiles[0]))
    grid = np.block([tiles[start : start + across] for start in range(0, len(tiles), across)])
    return to_image(grid[0] if len(grid) == 1 else grid.transpose(1, 2, 0))
