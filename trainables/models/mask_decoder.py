"""From a backbone's feature maps to a few features for each pixel."""

import math
import operator
from collections.abc import Sequence

from torch import Tensor, nn

from search_spaces.geometry import Geometry
from trainables.layers import Sides, interpolated, kernel_for, normed_convolution
from trainables.models.backbone import Shape

Grid = tuple[int, ...]  # the cells along each axis

FULL_GRID_PIXELS = 64 * 64  # a larger image is decoded at half its size, as log odds interpolate well
MOST_MAPS_OF_ONE_SIZE = 4  # of a transformer's layers


def _at_stride(frame: Grid, strides: Sides) -> Grid:
    return tuple(math.ceil(side / stride) for side, stride in zip(frame, strides, strict=True))


def _strides_of_image(geometry: Geometry) -> Sequence[Sides]:
    """At which the image itself may stand in for a map, down to that of the decoder's own grid."""
    if geometry.patching:
        return [geometry.patching.stride]
    return [(4, 4), (2, 2), (1, 1)][: 3 if math.prod(geometry.frame) <= FULL_GRID_PIXELS else 2]


def maps_to_use(shapes: Sequence[Shape], geometry: Geometry) -> list[int]:
    """The last map of each size that is no finer than the decoder. If all have one size, some evenly spaced ones."""
    last_of_size = {shape[1:]: place for place, shape in enumerate(shapes)}
    if len(last_of_size) == 1:
        return sorted(range(len(shapes))[:: -math.ceil(len(shapes) / MOST_MAPS_OF_ONE_SIZE)])
    finest = _at_stride(geometry.frame, _strides_of_image(geometry)[-1])
    return [place for grid, place in last_of_size.items() if all(map(operator.le, grid, finest))] or [len(shapes) - 1]


def _normed(before: int, after: int, kernel: Sides, stride: Sides | int = 1) -> nn.Sequential:
    return nn.Sequential(*normed_convolution(before, after, kernel, stride))


class _Level(nn.Module):
    """Adds the coarser level to what it is given of its own size, and mixes the sum."""

    def __init__(self, sources: dict[int, nn.Module], coarser: int, width: int, grid: Grid) -> None:
        super().__init__()
        self.places, self.grid = list(sources), grid
        self.laterals = nn.ModuleList(sources.values())
        convolution = nn.Conv3d if len(grid) == 3 else nn.Conv2d
        self.narrowing = nn.Identity() if coarser in (0, width) else convolution(coarser, width, 1, bias=False)
        self.mixing = nn.Sequential(nn.ReLU(), *_normed(width, width, kernel_for(grid)), nn.ReLU(inplace=True))

    def forward(self, coarser: Tensor | None, given: Sequence[Tensor]) -> Tensor:
        joined, *others = (lateral(given[place]) for lateral, place in zip(self.laterals, self.places, strict=True))
        if coarser is not None:
            others.append(interpolated(self.narrowing(coarser), self.grid))
        return self.mixing(sum(others, joined))


class MaskDecoder(nn.Module):
    """A U-Net's upward path that adds where that one concatenates, which is far cheaper (Lin et al., 2017).

    Where the backbone has no map that is fine enough, a convolution of the image itself stands in.
    """

    def __init__(self, shapes: Sequence[Shape], geometry: Geometry, channels: int, structures: int) -> None:
        """`shapes` are those of the maps that it will be given, and `channels` the image's."""
        super().__init__()
        frame, self.levels, self.width = geometry.frame, nn.ModuleList(), 0

        def width_at(grid: Grid) -> int:
            stride = frame[-2] / grid[-2]
            usual = 64 if stride > 6 else 32 if stride > 3 else 16
            return max(usual, 2 * structures)

        def add_level(grid: Grid, sources: dict[int, nn.Module]) -> None:
            self.levels.append(_Level(sources, self.width, width_at(grid), grid))
            self.width, self.grid = width_at(grid), grid

        for grid in sorted({shape[1:] for shape in shapes}):
            own = {place: shape[0] for place, shape in enumerate(shapes) if shape[1:] == grid}
            add_level(grid, {place: _normed(own[place], width_at(grid), [1] * len(grid)) for place in own})
        for strides in _strides_of_image(geometry):
            grid = _at_stride(frame, strides)
            if grid != self.grid if geometry.patching else grid[0] > 1.5 * self.grid[0]:
                kernel = [
                    stride + 1 if stride > 1 else usual
                    for stride, usual in zip(strides, kernel_for(frame), strict=True)
                ]
                add_level(grid, {-1: _normed(channels, width_at(grid), kernel, strides)})

    def decode(self, maps: Sequence[Tensor], images: Tensor) -> Tensor:
        """(rows, *grid, features), on its `grid`."""
        features = None
        for level in self.levels:
            features = level(features, [*maps, images])
        assert features is not None
        return features.float().movedim(1, -1)

    def forward(self, encoded: Tensor) -> Tensor:
        """(pixels of all rows, features), from its own part of what `MaskNetwork.encoded` gives."""
        return encoded[:, -math.prod(self.grid) * self.width :].reshape(-1, self.width)
