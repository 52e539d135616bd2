"""Where a volume's voxels lie in the patient, and how values get from one such grid to another."""

import itertools
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from analysis.predictions import Floats
from study.data.volumes.volume import Volume, affine_of

SAME_PLACE = 0.1  # of a voxel. Headers round their positions, and each format in its own way.
COVERED = 0.51  # of a voxel of either grid, by which a centre may lie outside the other's centres
NUMBERS = 20  # that describe a grid


@dataclass(frozen=True)
class Grid:
    """Of upright voxels: axial slices from the feet up, as a radiologist looks at them."""

    shape: tuple[int, ...]
    spacing: Floats  # in millimetres
    affine: Floats  # (4, 4): from an index to millimetres to the right, the front and the head
    is_placed: bool  # else its file states no position, and the affine is made up
    states_spacing: bool = True

    @property
    def extent(self) -> Floats:
        return self.spacing * self.shape

    def to_numbers(self) -> Floats:
        return np.r_[self.shape, self.spacing, self.affine[:3].ravel(), self.is_placed, self.states_spacing]

    @classmethod
    def from_numbers(cls, numbers: Floats) -> Self:
        rows = numbers[6:18].reshape(3, 4)
        return cls(
            tuple(map(int, numbers[:3])),
            numbers[3:6],
            affine_of(rows[:, :3], rows[:, 3]),
            *map(bool, numbers[18:NUMBERS]),
        )

    @property
    def _corners(self) -> Floats:
        """(4, 8): the indices of its outermost voxels, above a row of ones."""
        return np.array(list(itertools.product(*((0, side - 1) for side in self.shape), [1])), float).T

    def _indices_in(self, other: "Grid") -> NDArray[Any]:
        """The matrix from an index of this grid to the same place in the other."""
        return np.linalg.solve(other.affine, self.affine)

    def coincides_with(self, other: "Grid") -> bool:
        if self.shape != other.shape:
            return False
        if not (self.is_placed or other.is_placed):
            return True
        return bool(np.abs(self._indices_in(other) @ self._corners - self._corners).max() <= SAME_PLACE)

    def covers(self, other: "Grid") -> bool:
        matrix = other._indices_in(self)
        corners, room = (matrix @ other._corners)[:3], COVERED * np.maximum(np.abs(matrix[:3, :3]).sum(axis=1), 1)
        return bool((corners.min(axis=1) >= -room).all() and (corners.max(axis=1) + 1 <= self.shape + room).all())

    def holds_centre_of(self, other: "Grid") -> bool:
        centre = (other._indices_in(self) @ other._corners)[:3].mean(axis=1)
        return bool(((centre > -1) & (centre < self.shape)).all())

    def in_words(self) -> str:
        if not self.is_placed:
            return "{2} x {1} x {0} voxels with no position".format(*self.shape)
        corners = (self.affine @ self._corners)[:3]
        low, high = (", ".join(f"{end:z.0f}" for end in ends) for ends in (corners.min(axis=1), corners.max(axis=1)))
        return "{2} x {1} x {0} voxels".format(*self.shape) + f" from ({low}) to ({high}) mm"

    def taking(self, values: NDArray[Any], own: "Grid", order: int = 0, beyond: float | None = None) -> NDArray[Any]:
        """Values that lie on their `own` grid, on this one. Without a value for `beyond` it, their edge goes on."""
        if self.coincides_with(own):
            return values
        matrix = self._indices_in(own).round(5)  # so that a tie between two voxels goes one way in every format
        move = partial(ndimage.affine_transform, matrix=matrix, output_shape=self.shape)
        moved = move(values, order=order, mode="nearest")
        if beyond is not None:
            moved[move(np.ones(own.shape, np.uint8), order=0, mode="grid-constant") == 0] = beyond
        return moved


@dataclass(frozen=True)
class Turn:
    """The flips and swaps between a file's own order of voxels and the nearest upright one."""

    shape: tuple[int, ...]  # as the file has it
    axes: Floats
    affine: Floats | None
    states_spacing: bool

    @classmethod
    def of(cls, volume: Volume) -> Self:
        if not np.isfinite(volume.axes).all() or not np.linalg.det(volume.axes):
            raise ValueError("its header gives no orientation")
        is_placed = volume.affine is not None and np.isfinite(volume.affine).all()
        return cls(volume.values.shape[:3], volume.axes, volume.affine if is_placed else None, volume.states_spacing)

    @cached_property
    def _order_and_steps(self) -> tuple[list[int], list[int]]:
        """For each upright axis: the file's, and 1 or -1 for its direction."""
        from nibabel.orientations import io_orientation

        towards, signs = io_orientation(affine_of(self.axes, np.zeros(3))).T
        order = np.argsort(towards)[::-1]
        return order.tolist(), (signs[order] * [1, -1, -1]).astype(int).tolist()

    @property
    def _flips(self) -> tuple[slice, ...]:
        return tuple(slice(None, None, step) for step in self._order_and_steps[1])

    def upright(self, values: NDArray[Any]) -> NDArray[Any]:
        return values.transpose(*self._order_and_steps[0], *range(3, values.ndim))[self._flips]

    def as_stored(self, values: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `upright`."""
        return values[self._flips].transpose(np.argsort(self._order_and_steps[0]))

    @property
    def edges(self) -> Floats:
        """The lengths of the upright volume's three edges."""
        return (np.linalg.norm(self.axes, axis=0) * self.shape)[self._order_and_steps[0]]

    @property
    def stored_affine(self) -> Floats:
        return affine_of(self.axes, np.zeros(3)) if self.affine is None else self.affine

    @cached_property
    def grid(self) -> Grid:
        order, steps = self._order_and_steps
        to_stored = np.diag([0.0, 0.0, 0.0, 1.0])
        for axis, (own, step) in enumerate(zip(order, steps, strict=True)):
            to_stored[own, axis], to_stored[own, 3] = step, (self.shape[own] - 1) * (step < 0)
        # Under a tilted gantry, the slices are as far apart as they are along their normal.
        shape, spacing = tuple(self.shape[own] for own in order), np.abs(np.linalg.qr(self.axes).R.diagonal())[order]
        return Grid(shape, spacing, self.stored_affine @ to_stored, self.affine is not None, self.states_spacing)
