"""A fold's masks in the model's frame, as they are stored for training: a byte for each pixel and structure."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ALL_READERS, UNKNOWN = 254, 255


def to_stored(shares: NDArray[np.float32]) -> NDArray[np.uint8]:
    return np.where(np.isnan(shares), UNKNOWN, np.rint(ALL_READERS * shares)).astype(np.uint8)


@dataclass(frozen=True)
class FoldMasks:
    """It is indexed by the data set's row numbers, of which it has only the fold's."""

    stored: NDArray[np.uint8]  # (rows, structures, height, width), often a memory map
    rows: NDArray[np.int64]  # in rising order

    def __getitem__(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """The share of the readers who include each pixel, or NaN."""
        stored = np.asarray(self.stored)[np.searchsorted(self.rows, rows)]
        return np.where(stored == UNKNOWN, np.float32(np.nan), stored.astype(np.float32) / ALL_READERS)
