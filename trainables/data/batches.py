"""Rows of a data set, and batches of them on the training device."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from search_spaces.geometry import ArrayInputs, Geometry, Inputs
from trainables.data.masks import FoldMasks, from_stored
from trainables.data.scans import Scans
from trainables.data.views import CaseImages, Images

# A batch without gradients has about so many pixels, which is 128 images of 64 x 64, within these numbers of images.
PREDICTION_PIXELS, FEWEST_PREDICTED, MOST_PREDICTED = 2**19, 16, 1024
CARD_SHARE = 0.1  # of a card's free memory that one trial may fill with images
TensorInputs = Inputs[Tensor]


@dataclass(frozen=True)
class Rows:
    """Some rows of a data set. `images` is the whole set's array, often a memory map, and `index` picks from it.

    Extracted features (N, D) may stand in for the examples (N, *geometry.shape). Held-out rows have zeros as `targets`.
    """

    images: Images
    index: NDArray[np.int64]
    inputs: ArrayInputs
    targets: NDArray[Any]  # as they are learned: a length in the model's pixels
    masks: FoldMasks | None = None  # which a batch has in the place of the targets
    units: NDArray[np.int64] | None = None  # if rows are pixels: the number of each one's image

    @property
    def scaled(self) -> bool:
        return self.inputs.pixel_length.shape[1] > 0

    @property
    def truths(self) -> NDArray[Any]:
        """The targets in the user's units."""
        return self.targets * self.inputs.pixel_length if self.scaled else self.targets

    def __len__(self) -> int:
        return len(self.index)

    def taken(self, positions: Any) -> "Rows":
        return replace(
            self, index=self.index[positions], inputs=self.inputs[positions], targets=self.targets[positions]
        )


def are_features(batch: Any) -> bool:
    """Whether an earlier stage has extracted these from the examples."""
    return len(batch.shape) == 2


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """A fresh array as a tensor on the device, without waiting for the device."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def as_tensors(inputs: ArrayInputs, device: torch.device | None = None) -> TensorInputs:
    return inputs.map(lambda part: torch.tensor(part, dtype=torch.float32, device=device))


def joined(inputs: TensorInputs) -> Tensor:
    """As `Inputs.joined`, for tensors. ONNX cannot join a part that has no columns."""
    parts = [part for part in inputs.parts if part.shape[1]]
    return torch.cat(parts, dim=1) if parts else inputs.columns


def prediction_rows(example_shape: tuple[int, ...]) -> int:
    """The size of a batch without gradients, for features, images (C, H, W), tiles (T, C, H, W) or scans."""
    if len(example_shape) == 1:
        return MOST_PREDICTED
    *tiles, planes, height, width = example_shape
    if tiles and planes > 3:  # no image has so many channels, so they are a scan's slices
        tiles.append(planes)
    images = max(PREDICTION_PIXELS // (height * width), FEWEST_PREDICTED)
    return min(max(images // math.prod(tiles), 1), MOST_PREDICTED)


def rows_at_once(geometry: Geometry) -> int:
    """`prediction_rows` for a study's examples. Scans that differ in shape go one by one."""
    return 1 if geometry.patching else prediction_rows(geometry.shape)


class Batches:
    """Slices rows by position. The images stay on a GPU if they fit, and else are read from the map."""

    def __init__(self, rows: Rows, device: torch.device) -> None:
        self.rows, self.device = rows, device
        # A plain view, as slicing a np.memmap is slower.
        self._images = np.asarray(rows.images) if isinstance(rows.images, np.ndarray) else rows.images
        self.inputs = as_tensors(rows.inputs, device)
        are_numbers = rows.targets.dtype.kind == "f"
        self.targets = torch.tensor(rows.targets, dtype=torch.float32 if are_numbers else torch.int64, device=device)
        fits = device.type == "cuda" and isinstance(self._images, np.ndarray)
        fits = fits and len(rows) * self._images[:1].nbytes < CARD_SHARE * torch.cuda.mem_get_info(device)[0]
        self._resident = torch.from_numpy(self._images[rows.index]).to(device) if fits else None

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: NDArray[np.int64] | Tensor | Sequence[int]) -> tuple[Tensor, TensorInputs, Tensor]:
        """Images, inputs and targets. They are copies, so the caller may write to them."""
        return self._take(np.array(positions.cpu().numpy() if isinstance(positions, Tensor) else positions, np.int64))

    def _take(self, positions: NDArray[np.int64]) -> tuple[Tensor, TensorInputs, Tensor]:
        where = upload(positions, self.device)
        if self._resident is not None:
            images = self._resident[where]
        elif isinstance(self._images, CaseImages):
            images = upload(self._images.trimmed(self.rows.index[positions]), self.device)
        else:
            images = upload(self._images[self.rows.index[positions]], self.device)
        if self.rows.masks:
            return (
                images,
                self.inputs[where],
                upload(from_stored(self.rows.masks[self.rows.index[positions]]), self.device),
            )
        return images, self.inputs[where], self.targets[where]

    def sample(self, most: int) -> "Batches":
        """At most so many evenly spaced rows."""
        return self._of(self.rows.taken(slice(None, None, math.ceil(len(self) / most))))

    def _of(self, rows: Rows) -> "Batches":
        return Batches(rows, self.device)

    def _predicted_at_once(self) -> int:
        stored = self._images
        if isinstance(stored, Scans):
            return 1
        return prediction_rows(stored.usual_shape if isinstance(stored, CaseImages) else stored.shape[1:])

    def positions_in_order(self) -> Iterator[NDArray[np.int64]]:
        """Of all rows, in batches sized for prediction."""
        size = self._predicted_at_once()
        return (np.arange(start, min(start + size, len(self))) for start in range(0, len(self), size))

    def in_order(self) -> Iterator[tuple[Tensor, TensorInputs]]:
        """The images and inputs of those batches."""
        return (self.take(positions)[:2] for positions in self.positions_in_order())


def shuffled(rows: int, batch_size: int, rng: np.random.Generator) -> list[NDArray[np.int64]]:
    """One epoch in batches of nearly equal size, as a last batch of one row would break BatchNorm."""
    batches = min(math.ceil(rows / batch_size), rows // 2)
    return np.array_split(rng.permutation(rows), max(batches, 1))
