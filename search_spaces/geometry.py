"""What one example is, and what a model is given beside its pixels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

# Pixels are 8 bits wherever they are stored or given to a network.
PIXEL_TYPE = np.uint8
WHITE = 255

EXTENT_SIDES = ("width", "height", "depth")
Array = TypeVar("Array")  # NumPy's or torch's
Other = TypeVar("Other")


def padded_box(frame: tuple[int, int], size: tuple[int, int]) -> tuple[int, int, int, int]:
    """The left, top, width and height of an image that is fitted into a frame and centred. Sizes have width first."""
    factor = min(frame[0] / size[0], frame[1] / size[1])
    width, height = (max(round(side * factor), 1) for side in size)
    return (frame[0] - width) // 2, (frame[1] - height) // 2, width, height


@dataclass(frozen=True)
class Geometry:
    """One example: a feature vector, an image, the views of a case, or the slices of a volume.

    A vector's features are its channels. Views and slices are its `tiles`, and an absent view is black.
    """

    kind: Literal["vector", "image", "views", "volume"]
    channels: int
    height: int = 1
    width: int = 1
    tiles: int = 1  # the most views of one case, or the slices of each volume
    scaled: bool = False  # the target is a length, so each example comes with the length of its pixels

    @property
    def is_vector(self) -> bool:
        return self.kind == "vector"

    @property
    def has_views(self) -> bool:
        return self.kind == "views"

    @property
    def is_volume(self) -> bool:
        return self.kind == "volume"

    @property
    def is_tiled(self) -> bool:
        return self.has_views or self.is_volume

    @property
    def noun(self) -> str:
        """What a row is called in sentences."""
        return {"views": "case", "volume": "volume"}.get(self.kind, "image")

    @property
    def dtype(self) -> type:
        return np.float32 if self.is_vector else PIXEL_TYPE

    @property
    def tile_shape(self) -> tuple[int, int, int]:
        """Of what a backbone takes: one image, view or slice."""
        return self.channels, self.height, self.width

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example in a batch: (channels, height, width), after the tiles if it has any."""
        return (self.tiles, *self.tile_shape) if self.is_tiled else self.tile_shape

    @property
    def stacked_shape(self) -> tuple[int, int, int]:
        """Of one example with its tiles stacked along the height axis, as the cache and ONNX graphs have it."""
        return self.channels, self.tiles * self.height, self.width

    @property
    def size_columns(self) -> int:
        """How many numbers tell a model the physical size of an example."""
        if self.is_volume:
            return len(EXTENT_SIDES)
        return 1 if self.scaled else 0

    def unstacked(self, stacked: Any) -> Any:
        """From (rows, *stacked_shape) to a view of (rows, *shape). It takes arrays and tensors.

        The height says how many tiles there are, since a case of other data may have more views than the study's.
        """
        if not self.is_tiled:
            return stacked
        tiles = stacked.shape[2] // self.height
        return stacked.reshape(-1, self.channels, tiles, self.height, self.width).swapaxes(1, 2)

    def stacked(self, examples: Any) -> Any:
        """The inverse of `unstacked`. Views past the most that it knows are left out."""
        if not self.is_tiled:
            return examples
        return examples[:, : self.tiles].swapaxes(1, 2).reshape(-1, *self.stacked_shape)


@dataclass(frozen=True)
class Inputs(Generic[Array]):
    """What a model is given beside the pixels, as float32. A part that a study lacks has no columns.

    NaN stands for the mean of the training rows, as outliers may not have these values.
    """

    columns: Array  # (rows, width): the table's extra inputs, with categories one-hot
    log_extent: Array  # (rows, 3): the logarithms of a volume's width, height and depth in millimetres
    pixel_length: Array  # (rows, 1): of one of the model's pixels, in the target's unit

    @staticmethod
    def of(columns: Any, log_extent: Any = None, pixel_length: Any = None) -> "Inputs[NDArray[np.float32]]":
        absent = np.empty((len(columns), 0))
        parts = (absent if part is None else part for part in (columns, log_extent, pixel_length))
        return Inputs(*(np.asarray(part, np.float32) for part in parts))

    @staticmethod
    def unknown(rows: int, columns: int, geometry: Geometry) -> "Inputs[NDArray[np.float32]]":
        def not_numbers(width: int) -> NDArray[np.float64]:
            return np.full((rows, width), np.nan)

        sizes = not_numbers(geometry.size_columns)
        return Inputs.of(
            not_numbers(columns), sizes if geometry.is_volume else None, sizes if geometry.scaled else None
        )

    @staticmethod
    def concatenate(batches: Sequence["Inputs[Any]"]) -> "Inputs[NDArray[np.float32]]":
        return Inputs(*map(np.concatenate, zip(*(batch.parts for batch in batches), strict=True)))

    @staticmethod
    def from_arrays(arrays: Mapping[str, Any], prefix: str) -> "Inputs[Any]":
        """The inverse of `to_arrays`."""
        return Inputs(*(arrays[prefix + name] for name in Inputs.__dataclass_fields__))

    def to_arrays(self, prefix: str) -> dict[str, Array]:
        return {prefix + name: part for name, part in vars(self).items()}

    @property
    def parts(self) -> tuple[Any, Any, Any]:
        return self.columns, self.log_extent, self.pixel_length

    def joined(self) -> NDArray[np.float32]:
        """All of its NumPy parts side by side."""
        return np.concatenate(self.parts, axis=1)

    def map(self, change: Callable[[Array], Other]) -> "Inputs[Other]":
        return Inputs(*map(change, self.parts))

    def __getitem__(self, rows: Any) -> "Inputs[Array]":
        return Inputs(*(part[rows] for part in self.parts))

    def __len__(self) -> int:
        return len(self.parts[0])


ArrayInputs = Inputs[NDArray[np.float32]]
