"""Arrays that differ in shape, stored one after the other, and windows on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Scans:
    """Reads like an array of (rows, channels, ...), as long as the rows that are asked for have one shape."""

    values: NDArray[Any]  # flat, and often a memory map
    shapes: NDArray[np.int64]  # (rows, axes)

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        return np.r_[0, self.shapes.prod(axis=1).cumsum()]

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        """One row is a view, and several are a copy."""
        if np.ndim(rows):
            return np.stack([self[row] for row in rows])
        return np.asarray(self.values)[self._starts[rows] : self._starts[rows + 1]].reshape(self.shapes[rows])


def overlap_of(corner: Iterable[int], window: Sequence[int], sides: Sequence[int]) -> tuple[Any, Any]:
    """The slices of an array of channels with those sides that a window covers, and the same in the window."""
    spans = [
        (max(start, 0), min(start + size, side), start) for start, size, side in zip(corner, window, sides, strict=True)
    ]
    return (
        (..., *(slice(low, high) for low, high, _ in spans)),
        (..., *(slice(low - start, high - start) for low, high, start in spans)),
    )


def cut(values: NDArray[Any], corner: Iterable[int], window: Sequence[int], beyond: int = 0) -> NDArray[Any]:
    """Of (channels, depth, height, width). The window may reach past their edges."""
    patch = np.full((len(values), *window), beyond, values.dtype)
    covered, inside = overlap_of(corner, window, values.shape[1:])
    patch[inside] = values[covered]
    return patch
