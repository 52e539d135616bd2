"""Stored pixels as a picture for people."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from study.data.images.pixels import to_image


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
