"""Rows of a data set, and batches of them on the training device."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

PREDICTION_PIXELS = 2**19  # in one batch without gradients: 128 images of 64 x 64
CARD_SHARE = 0.1  # of a card's free memory that one trial may fill with images


@dataclass(frozen=True)
class Rows:
    """Some rows of a data set. `images` is the whole set's array, often a memory map, and `index` picks from it.

    Feature vectors (N, D) may stand in for the images (N, C, H, W). Held-out rows come without `targets`.
    """

    images: NDArray[Any]
    index: NDArray[np.int64]
    inputs: NDArray[np.float32]  # (rows, extra columns)
    targets: NDArray[Any]  # as they are learned
    scaled: bool = False  # so they are in pixels, and the last input is the length of one

    @property
    def truths(self) -> NDArray[Any]:
        """The targets in the user's units."""
        return self.targets * self.inputs[:, -1:] if self.scaled else self.targets

    def __len__(self) -> int:
        return len(self.index)


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """A fresh array as a tensor on the device, without waiting for the device."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def prediction_rows(shape: tuple[int, ...]) -> int:
    """The size of a batch without gradients, for an array of this shape."""
    tiles = max(shape[2] // shape[3], 1) if len(shape) == 4 else 1
    return min(max(PREDICTION_PIXELS // math.prod(shape[2:]), 16 // tiles, 1), 1024)


class Batches:
    """Slices rows by position. The images stay on a GPU if they fit, and else are read from the map."""

    def __init__(self, rows: Rows, device: torch.device) -> None:
        self.rows, self.device = rows, device
        self._images = np.asarray(rows.images)  # a plain view: slicing a np.memmap is slower
        self.inputs = torch.tensor(rows.inputs, dtype=torch.float32, device=device)
        real = rows.targets.dtype.kind == "f"
        self.targets = torch.tensor(rows.targets, dtype=torch.float32 if real else torch.int64, device=device)
        size = len(rows) * self._images[:1].nbytes
        fits = device.type == "cuda" and size < CARD_SHARE * torch.cuda.mem_get_info(device)[0]
        self._resident = torch.from_numpy(self._images[rows.index]).to(device) if fits else None

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: NDArray[np.int64]) -> tuple[Tensor, Tensor, Tensor]:
        """Images, inputs and targets. They are copies, so the caller may write to them."""
        where = upload(positions, self.device)
        if self._resident is None:
            images = upload(self._images.take(self.rows.index[positions], axis=0), self.device)
        else:
            images = self._resident[where]
        return images, self.inputs[where], self.targets[where]

    def sample(self, most: int) -> "Batches":
        """Evenly spaced rows."""
        rows, picked = self.rows, slice(None, None, math.ceil(len(self) / most))
        return Batches(
            replace(rows, index=rows.index[picked], inputs=rows.inputs[picked], targets=rows.targets[picked]),
            self.device,
        )

    def in_order(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Images and inputs of all rows, in batches sized for prediction."""
        size = prediction_rows(self._images.shape)
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self))))[:2]


def shuffled(rows: int, batch_size: int, rng: np.random.Generator) -> list[NDArray[np.int64]]:
    """One epoch in batches of nearly equal size, as a last batch of one row would break BatchNorm."""
    return np.array_split(rng.permutation(rows), max(min(math.ceil(rows / batch_size), rows // 2), 1))
