"""What a predictor is given, decoded as the study's own rows were."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.predictions import Integers
from search_spaces.geometry import PIXEL_TYPE, ArrayInputs, Geometry, Inputs
from study.data.cases import view_order
from study.data.file_decoding import decode_file, why_unreadable
from study.data.images.decoding import Decoded, Decoding, decode_array
from study.data.measures import pixel_length, pixel_sides
from study.serving.model_file import ModelDescription
from study.serving.ood_detector import is_colourful
from study.serving.rules import UNFAMILIAR
from study.serving.sources import Item


@dataclass(frozen=True)
class Example:
    item: Item
    pixels: Any = None  # None if `problem` says why there are none
    size: tuple[int, int] = (1, 1)  # the image's own width and height
    extent: tuple[float, float, float] = (1.0, 1.0, 1.0)  # in millimetres
    problem: str = ""
    scan: Any = None  # a whole volume's `ScanFile`


@dataclass(frozen=True)
class ExampleReader:
    """Decodes items, and stacks them as a model's arguments."""

    description: ModelDescription
    geometry: Geometry

    def read(self, item: Item) -> Example:
        """It does not raise: an item that cannot be read has a `problem`."""
        if item.views:
            views = [self.read(view) for view in item.views]
            for view in views:
                if view.problem:
                    return Example(item, problem=f"{view.problem} ({view.item.name})")
            return Example(item, np.stack(sorted((view.pixels for view in views), key=view_order)))
        if item.content is None:
            return Example(item, problem=item.problem)
        try:
            return self._decoded(item)
        except Exception as error:  # each format's decoder has errors of its own
            return Example(item, problem=f"unreadable: {why_unreadable(error)}")

    def _decoded(self, item: Item) -> Example:
        geometry, decoding = self.geometry, self.description.decoding
        if self.description.all_grey:
            decoding = replace(decoding, channels=None)  # so that colour shows
        if not isinstance(item.content, np.ndarray):
            pixels, size, extent, _, doubt, scan = decode_file(item.content, decoding)  # type: ignore[arg-type]
            if doubt:
                return Example(item, problem=f"it may be mirrored or turned: {doubt}")
            if scan:
                return Example(item, pixels, size, extent, scan=scan)
        elif decoding.slices or decoding.scan or decoding.reads_spacing:
            raise ValueError("an array has no physical size, so give the file")
        else:
            pixels, size, extent, *_ = Decoded(*decode_array(item.content, decoding))
        if self.description.all_grey and len(pixels) == 3:
            if is_colourful(pixels):
                return Example(item, problem=f"{UNFAMILIAR}: it has colour, and they had none")
            pixels, _ = decode_array(pixels.astype(PIXEL_TYPE), Decoding(pixels.shape[1], pixels.shape[2], channels=1))
        shape = geometry.stacked_shape if geometry.is_volume else geometry.tile_shape
        if pixels.shape != shape:
            raise ValueError(f"its shape is {pixels.shape}, and the model takes {shape}")
        if geometry.is_volume:
            pixels = geometry.unstacked(pixels[None])[0]
        return Example(item, pixels, size, extent)

    def stand_in(self) -> Example:
        """A black example."""
        columns = np.zeros(sum(column.width for column in self.description.inputs), np.float32)
        return Example(Item("", None, columns), np.zeros(self.geometry.shape, self.geometry.dtype))

    def arguments(self, batch: Sequence[Example]) -> tuple[NDArray[Any], ArrayInputs, Integers]:
        """The pixels, the inputs and the files' own sizes. A case may have more views than any of the study's."""
        geometry, decoding = self.geometry, self.description.decoding
        if geometry.has_views:
            geometry = replace(geometry, tiles=max(geometry.tiles, *(len(example.pixels) for example in batch)))
        shape = batch[0].pixels.shape if geometry.patching else geometry.shape
        pixels: NDArray[Any] = np.zeros((len(batch), *shape), geometry.dtype)
        for row, example in enumerate(batch):
            pixels[row, : len(example.pixels)] = example.pixels
        sizes = np.array([example.size for example in batch])
        extents = np.array([example.extent for example in batch])
        lengths = None
        if geometry.scaled:
            scales = None if decoding.reads_spacing else np.array([example.item.scale for example in batch])
            lengths = pixel_length(pixel_sides(decoding, sizes, extents, scales, self.description.unit))
        columns = np.stack([example.item.inputs for example in batch])
        return pixels, Inputs.of(columns, np.log(extents) if geometry.has_extent else None, lengths), sizes
