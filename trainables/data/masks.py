"""A fold's masks in the model's frame, as they are stored for training: a byte for each pixel and structure."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search_spaces.geometry import Geometry
from trainables.data.scans import Scans

ALL_READERS, UNKNOWN = 254, 255


def to_stored(shares: NDArray[np.float32]) -> NDArray[np.uint8]:
    return np.where(np.isnan(shares), UNKNOWN, np.rint(ALL_READERS * shares)).astype(np.uint8)


def from_stored(stored: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The share of the readers who include each pixel, or NaN."""
    return np.where(stored == UNKNOWN, np.float32(np.nan), stored.astype(np.float32) / ALL_READERS)


def mask_frames(geometry: Geometry, rows: NDArray[np.int64], shapes: NDArray[np.int64] | None) -> NDArray[np.int64]:
    """(rows, axes): the sides of those rows' masks. `shapes` are those of all scans, if they differ."""
    return np.array([geometry.on_maps(geometry.frame if shapes is None else shapes[row, 1:]) for row in rows])


@dataclass(frozen=True)
class FoldMasks:
    """It is indexed by the data set's row numbers, of which it has only the fold's."""

    stored: Scans  # each is (structures, ...)
    rows: NDArray[np.int64]  # in rising order

    def __getitem__(self, rows: Any) -> NDArray[np.uint8]:
        return self.stored[np.searchsorted(self.rows, rows)]
