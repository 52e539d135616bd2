"""Batches of patches, from scans that a network cannot take whole."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from search_spaces.geometry import Geometry, window_starts
from trainables.data.batches import Batches, Rows, prediction_rows, staged
from trainables.data.masks import UNKNOWN, from_stored
from trainables.data.scans import cut

ON_STRUCTURE = 0.5  # the share of the patches that are placed on one
MARGIN = 1 / 8  # of a patch, between its edge and the point that it is placed on
KEPT_POINTS = 256  # of each structure in each scan


class Patches(Batches):
    """Each row is one patch of its scan: a new one each time, or with `are_fixed` always the same."""

    def __init__(self, rows: Rows, device: torch.device, geometry: Geometry, are_fixed: bool) -> None:
        super().__init__(rows, device)
        self.geometry, self.are_fixed = geometry, are_fixed
        self._points: dict[int, list[NDArray[np.int64]]] = {}

    @classmethod
    def of_scans(cls, rows: Rows, device: torch.device, geometry: Geometry, are_fixed: bool) -> "Patches":
        """With several patches of each, if they are large."""
        assert geometry.patching
        return cls(rows.taken(np.arange(len(rows)).repeat(geometry.patching.draws)), device, geometry, are_fixed)

    def _of(self, rows: Rows) -> Batches:
        return Patches(rows, self.device, self.geometry, self.are_fixed)

    def _predicted_at_once(self) -> int:
        return prediction_rows(self.geometry.shape, self.device)

    def _points_of(self, row: int) -> list[NDArray[np.int64]]:
        """Some cells of each structure that the scan has."""
        if row not in self._points and self.rows.masks:
            masks = self.rows.masks[row]
            filled = (np.flatnonzero((mask > 0) & (mask != UNKNOWN)) for mask in masks)
            some = (places[:: len(places) // KEPT_POINTS + 1] for places in filled if len(places))
            self._points[row] = [np.stack(np.unravel_index(places, masks.shape[1:]), axis=1) for places in some]
        return self._points.get(row, [])

    def _corner(self, position: int) -> NDArray[np.int64]:
        """In the cells of the maps. Every structure is chosen as often, whatever its size."""
        row = int(self.rows.index[position])
        sides, window = np.array(self.geometry.on_maps(self._images[row].shape[1:])), np.array(self.geometry.map_frame)
        rng = np.random.default_rng([row, position] if self.are_fixed else int(torch.randint(2**62, ())))
        corner = rng.integers(np.maximum(sides - window, 0) + 1)
        if rng.random() < ON_STRUCTURE and self._points_of(row):
            points = self._points_of(row)[rng.integers(len(self._points_of(row)))]
            corner = (rng.choice(points) - rng.uniform(MARGIN, 1 - MARGIN, 3) * window).round().astype(int)
        centred = [window_starts(side, size)[0] for side, size in zip(sides, window, strict=True)]
        return np.where(sides > window, corner.clip(0, sides - window), centred)

    def _reader(self, positions: NDArray[np.int64]) -> Callable[[], dict[str, Tensor]]:
        geometry, masks = self.geometry, self.rows.masks
        assert masks
        stride = np.array(geometry.frame) // geometry.map_frame
        drawn = [(self.rows.index[position], self._corner(position)) for position in positions.tolist()]

        def read() -> dict[str, Tensor]:
            images = np.stack([cut(self._images[row], corner * stride, geometry.frame) for row, corner in drawn])
            stored = np.stack([cut(masks[row], corner, geometry.map_frame, UNKNOWN) for row, corner in drawn])
            arrays = {"where": positions, "images": images, "masks": from_stored(stored)}
            return {name: staged(array, self.device) for name, array in arrays.items()}

        return read
