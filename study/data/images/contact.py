"""Stored pixels as a picture for people."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from study.data.images.pixels import to_image


def picture_of(pixels: NDArray[Any], tile_height: int) -> Image.Image:
    """From (channels, height, width). Views or slices are set in rows, without the black ones at the end."""
    tiles = np.split(pixels, pixels.shape[1] // tile_height, axis=1)
    while len(tiles) > 1 and not tiles[-1].any():
        tiles.pop()
    across = math.ceil(math.sqrt(len(tiles)))
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % across)
    grid = np.block([tiles[start : start + across] for start in range(0, len(tiles), across)])
    return to_image(grid[0] if len(grid) == 1 else grid.transpose(1, 2, 0))
