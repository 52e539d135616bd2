"""Rows of a data set, and batches of them on the training device."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from search_spaces.geometry import ArrayInputs, Geometry, Inputs
from trainables.data import tiles
from trainables.data.masks import FoldMasks, from_stored
from trainables.data.scans import Scans
from trainables.data.views import CaseImages, Images

# A batch without gradients has about so many pixels, which is 128 images of 64 x 64, within these numbers of images.
PREDICTION_PIXELS, FEWEST_PREDICTED, MOST_PREDICTED = 2**19, 16, 1024
CARD_BYTES_A_PIXEL = (
    4096  # a card predicts one pixel at a time for so much of its memory: 84 images of 224 px for 16 GB
)
READ_AHEAD = 2  # batches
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


def staged(array: NDArray[Any], device: torch.device) -> Tensor:
    """A fresh array in the memory from which it goes to the device fastest."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if device.type == "cuda" else tensor


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """A fresh array as a tensor on the device, without waiting for the device."""
    return staged(array, device).to(device, non_blocking=True)


def fits_on_card(size: int, device: torch.device) -> bool:
    """Whether so many bytes may stay there."""
    return device.type == "cuda" and size < CARD_SHARE * torch.cuda.mem_get_info(device)[0]


def as_tensors(inputs: ArrayInputs, device: torch.device | None = None) -> TensorInputs:
    return inputs.map(lambda part: torch.tensor(part, dtype=torch.float32, device=device))


def joined(inputs: TensorInputs) -> Tensor:
    """As `Inputs.joined`, for tensors. ONNX cannot join a part that has no columns."""
    parts = [part for part in inputs.parts if part.shape[1]]
    return torch.cat(parts, dim=1) if parts else inputs.columns


def prediction_rows(example_shape: tuple[int, ...], device: torch.device) -> int:
    """The size of a batch without gradients, for features, images (C, H, W), tiles (T, C, H, W) or scans."""
    if len(example_shape) == 1:
        return MOST_PREDICTED
    *parts, planes, height, width = example_shape
    if parts and planes > 3:  # no image has so many channels, so they are a scan's slices
        parts.append(planes)
    pixels = torch.cuda.mem_get_info(device)[1] // CARD_BYTES_A_PIXEL if device.type == "cuda" else PREDICTION_PIXELS
    images = max(pixels // (height * width), FEWEST_PREDICTED)
    return min(max(images // math.prod(parts), 1), MOST_PREDICTED)


def rows_at_once(geometry: Geometry, device: torch.device) -> int:
    """`prediction_rows` for a study's examples. Scans that differ in shape go one by one."""
    return 1 if geometry.patching else prediction_rows(geometry.shape, device)


class Batches:
    """Slices rows by position. The images stay on a GPU if they fit, and else are read from the map."""

    def __init__(self, rows: Rows, device: torch.device) -> None:
        self.rows, self.device = rows, device
        # A plain view, as slicing a np.memmap is slower.
        self._images = np.asarray(rows.images) if isinstance(rows.images, np.ndarray) else rows.images
        self.inputs = as_tensors(rows.inputs, device)
        are_numbers = rows.targets.dtype.kind == "f"
        self.targets = torch.tensor(rows.targets, dtype=torch.float32 if are_numbers else torch.int64, device=device)
        self._ahead: tuple[NDArray[np.int64], Future[dict[str, Tensor]]] | None = None

    @cached_property
    def _resident(self) -> Tensor | None:
        """The images on the card, from when they are first needed."""
        images = self._images
        if isinstance(images, np.ndarray) and fits_on_card(len(self) * images[:1].nbytes, self.device):
            return torch.from_numpy(images[self.rows.index]).to(self.device)
        return None

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: NDArray[np.int64] | Tensor | Sequence[int]) -> tuple[Tensor, TensorInputs, Tensor]:
        """Images, inputs and targets. They are copies, so the caller may write to them."""
        positions = np.array(positions.cpu().numpy() if isinstance(positions, Tensor) else positions, np.int64)
        if self._ahead and np.array_equal(self._ahead[0], positions):
            parts, self._ahead = self._ahead[1].result(), None
        else:
            parts = self._reader(positions)()
        there = {name: part.to(self.device, non_blocking=True) for name, part in parts.items()}
        where = there["where"]
        images = there["images"] if self._resident is None else self._resident[where]
        if "views" in there:
            tiles.mark_present(images, there["views"])
        return images, self.inputs[where], there["masks"] if "masks" in there else self.targets[where]

    def _reader(self, positions: NDArray[np.int64]) -> Callable[[], dict[str, Tensor]]:
        """What reads the parts of a batch that the device lacks. It draws nothing, so it may run in any thread."""
        index, stored, has_images = self.rows.index[positions], self._images, self._resident is not None

        def read() -> dict[str, Tensor]:
            arrays: dict[str, NDArray[Any]] = {"where": positions}
            if isinstance(stored, CaseImages):
                arrays["images"] = stored.trimmed(index)
                arrays["views"] = tiles.present_places(arrays["images"])
            elif not has_images:
                arrays["images"] = stored[index]
            if self.rows.masks:
                arrays["masks"] = from_stored(self.rows.masks[index])
            return {name: staged(array, self.device) for name, array in arrays.items()}

        return read

    def reading_ahead(self, batches: Iterable[NDArray[np.int64]]) -> Iterator[NDArray[np.int64]]:
        """Those positions. While a card works on one batch, a thread reads the next ones for `take`."""
        if self.device.type != "cuda" or (self._resident is not None and not self.rows.masks):
            yield from batches
            return
        with ThreadPoolExecutor(1) as pool:
            reads = ((positions, pool.submit(self._reader(positions))) for positions in batches)
            waiting = deque(itertools.islice(reads, READ_AHEAD))
            try:
                while waiting:
                    self._ahead = current = waiting.popleft()
                    waiting.extend(itertools.islice(reads, 1))
                    yield current[0]
            finally:
                self._ahead = None

    def sample(self, most: int) -> "Batches":
        """At most so many evenly spaced rows."""
        picked = slice(None, None, math.ceil(len(self) / most))
        sample = self._of(self.rows.taken(picked))
        sample._resident = None if self._resident is None else self._resident[picked]
        return sample

    def _of(self, rows: Rows) -> "Batches":
        return Batches(rows, self.device)

    def _predicted_at_once(self) -> int:
        stored = self._images
        if isinstance(stored, Scans):
            return 1
        return prediction_rows(stored.usual_shape if isinstance(stored, CaseImages) else stored.shape[1:], self.device)

    def positions_in_order(self) -> Iterator[NDArray[np.int64]]:
        """Of all rows, in batches sized for prediction."""
        size = self._predicted_at_once()
        starts = range(0, len(self), size)
        return self.reading_ahead(np.arange(start, min(start + size, len(self))) for start in starts)

    def in_order(self) -> Iterator[tuple[Tensor, TensorInputs]]:
        """The images and inputs of those batches."""
        return (self.take(positions)[:2] for positions in self.positions_in_order())


def shuffled(rows: int, batch_size: int, rng: np.random.Generator) -> list[NDArray[np.int64]]:
    """One epoch in batches of nearly equal size, as a last batch of one row would break BatchNorm."""
    batches = min(math.ceil(rows / batch_size), rows // 2)
    return np.array_split(rng.permutation(rows), max(batches, 1))
