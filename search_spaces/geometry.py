"""What one example is, and what a model is given beside its pixels."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

# Pixels run from 0 to WHITE wherever they are stored or given to a network. Deep ones have fractions, down to an eighth
# of a level at white and finer towards black.
PIXEL_TYPE, DEEP_TYPE = np.uint8, np.float16
WHITE = 255
THICK = 3  # the ratio of two of a voxel's sides, from which its slices count as thick
OVERLAP = 1 / 4  # of two neighbouring windows, at least
WINDOWS_A_DRAW, MOST_DRAWS = 8, 16

EXTENT_SIDES = ("width", "height", "depth")
Array = TypeVar("Array")  # NumPy's or torch's
Other = TypeVar("Other")


def padded_box(frame: Sequence[int], size: Sequence[int]) -> tuple[int, int, int, int]:
    """The left, top, width and height of an image that is fitted into a frame and centred. Sizes have width first."""
    factor = min(frame[0] / size[0], frame[1] / size[1])
    width, height = (max(round(side * factor), 1) for side in size)
    return (frame[0] - width) // 2, (frame[1] - height) // 2, width, height


def window_starts(side: int, window: int) -> list[int]:
    """Where the windows that cover a side begin, evenly spaced. A shorter side lies in the middle of one."""
    if side <= window:
        return [-((window - side) // 2)]
    steps = math.ceil((side - window) / ((1 - OVERLAP) * window))
    return [number * (side - window) // steps for number in range(steps + 1)]


@dataclass(frozen=True)
class Patching:
    """How a network that takes one patch meets a scan of any size."""

    stride: tuple[int, ...]  # the voxels in one cell of its maps, along each axis
    windows: int  # that cover a scan, on average

    @property
    def draws(self) -> int:
        """The patches of each scan in an epoch."""
        return min(math.ceil(self.windows / WINDOWS_A_DRAW), MOST_DRAWS)


@dataclass(frozen=True)
class Geometry:
    """One example: a feature vector, an image, the views of a case, some slices of a volume, or a whole scan.

    A vector's features are its channels. Views and slices are its `tiles`, and an absent view is black. A scan's
    channels are its sequences. With `patching` each scan has a shape of its own, and the one here is a patch's.
    """

    kind: Literal["vector", "image", "views", "volume", "scan"]
    channels: int
    height: int = 1
    width: int = 1
    tiles: int = 1  # the most views of one case, or the slices of each volume
    scaled: bool = False  # the target is a length, so each example comes with the length of its pixels
    deep: bool = False  # its pixels keep more than 8 bits
    depth: int = 1
    spacing: tuple[float, ...] = ()  # of a scan's voxels in millimetres, in the order of `frame`
    patching: Patching | None = None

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
    def is_scan(self) -> bool:
        return self.kind == "scan"

    @property
    def has_extent(self) -> bool:
        """Whether a model is told each example's size in millimetres."""
        return self.is_volume or (self.is_scan and not self.patching)

    @property
    def is_tiled(self) -> bool:
        return self.has_views or self.is_volume

    @property
    def noun(self) -> str:
        """What a row is called in sentences."""
        return {"views": "case", "volume": "volume", "scan": "volume"}.get(self.kind, "image")

    @property
    def dtype(self) -> type:
        if self.is_vector:
            return np.float32
        return DEEP_TYPE if self.deep else PIXEL_TYPE

    @property
    def frame(self) -> tuple[int, ...]:
        return (self.depth, self.height, self.width) if self.is_scan else (self.height, self.width)

    @property
    def map_frame(self) -> tuple[int, ...]:
        """Of a segmentation's maps and training masks."""
        return self.on_maps(self.frame)

    def on_maps(self, sides: Iterable[int]) -> tuple[int, ...]:
        """From voxels to the cells of the maps."""
        strides = self.patching.stride if self.patching else [1] * len(self.frame)
        return tuple(int(side) // stride for side, stride in zip(sides, strides, strict=True))

    @property
    def tile_shape(self) -> tuple[int, ...]:
        """Of what a backbone takes: one image, view, slice, scan or patch."""
        return self.channels, *self.frame

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example in a batch: its channels and its frame, after the tiles if it has any."""
        return (self.tiles, *self.tile_shape) if self.is_tiled else self.tile_shape

    @property
    def stacked_shape(self) -> tuple[int, ...]:
        """Of one example with its tiles stacked along the height axis, as the cache and ONNX graphs have it."""
        return (self.channels, self.tiles * self.height, self.width) if self.is_tiled else self.tile_shape

    @property
    def size_columns(self) -> int:
        """How many numbers tell a model the physical size of an example."""
        if self.has_extent:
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
            not_numbers(columns), sizes if geometry.has_extent else None, sizes if geometry.scaled else None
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
