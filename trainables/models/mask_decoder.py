"""From a backbone's feature maps to a few features for each pixel."""

import math
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from trainables.models.backbone import Shape

Grid = tuple[int, ...]  # height and width

FULL_GRID_PIXELS = 64 * 64  # a larger image is decoded at half its size, as log odds interpolate well
MOST_MAPS_OF_ONE_SIZE = 4  # of a transformer's layers


def _at_stride(frame: Grid, stride: int) -> Grid:
    return tuple(math.ceil(side / stride) for side in frame)


def _finest_stride(frame: Grid) -> int:
    return 1 if math.prod(frame) <= FULL_GRID_PIXELS else 2


def maps_to_use(shapes: Sequence[Shape], frame: Grid) -> list[int]:
    """The last map of each size that is no finer than the decoder. If all have one size, some evenly spaced ones."""
    last_of_size = {shape[1:]: place for place, shape in enumerate(shapes)}
    if len(last_of_size) == 1:
        return sorted(range(len(shapes))[:: -math.ceil(len(shapes) / MOST_MAPS_OF_ONE_SIZE)])
    finest = _at_stride(frame, _finest_stride(frame))[0]
    return [place for grid, place in last_of_size.items() if grid[0] <= finest] or [len(shapes) - 1]


def _normed(before: int, after: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(after))


class _Level(nn.Module):
    """Adds the coarser level to what it is given of its own size, and mixes the sum."""

    def __init__(self, sources: dict[int, nn.Module], coarser: int, width: int, grid: Grid) -> None:
        super().__init__()
        self.places, self.grid = list(sources), grid
        self.laterals = nn.ModuleList(sources.values())
        self.narrowing = nn.Identity() if coarser in (0, width) else nn.Conv2d(coarser, width, 1, bias=False)
        self.mixing = nn.Sequential(nn.ReLU(), *_normed(width, width, 3), nn.ReLU(inplace=True))

    def forward(self, coarser: Tensor | None, given: Sequence[Tensor]) -> Tensor:
        joined, *others = (lateral(given[place]) for lateral, place in zip(self.laterals, self.places, strict=True))
        if coarser is not None:
            others.append(functional.interpolate(self.narrowing(coarser), self.grid, mode="bilinear"))
        return self.mixing(sum(others, joined))


class MaskDecoder(nn.Module):
    """A U-Net's upward path that adds where that one concatenates, which is far cheaper (Lin et al., 2017).

    Where the backbone has no map that is fine enough, a convolution of the image itself stands in.
    """

    def __init__(self, shapes: Sequence[Shape], image: Shape, structures: int) -> None:
        """`shapes` are those of the maps that it will be given."""
        super().__init__()
        frame, self.levels, self.width = image[1:], nn.ModuleList(), 0

        def width_at(grid: Grid) -> int:
            stride = frame[0] / grid[0]
            usual = 64 if stride > 6 else 32 if stride > 3 else 16
            return max(usual, 2 * structures)

        def add_level(grid: Grid, sources: dict[int, nn.Module]) -> None:
            self.levels.append(_Level(sources, self.width, width_at(grid), grid))
            self.width, self.grid = width_at(grid), grid

        for grid in sorted({shape[1:] for shape in shapes}):
            own = {place: shape[0] for place, shape in enumerate(shapes) if shape[1:] == grid}
            add_level(grid, {place: _normed(channels, width_at(grid), 1) for place, channels in own.items()})
        for stride in (4, 2, 1):
            grid = _at_stride(frame, stride)
            if stride >= _finest_stride(frame) and grid[0] > 1.5 * self.grid[0]:
                add_level(grid, {-1: _normed(image[0], width_at(grid), max(stride + 1, 3), stride)})

    def decode(self, maps: Sequence[Tensor], images: Tensor) -> Tensor:
        """(rows, height, width, features), on its `grid`."""
        features = None
        for level in self.levels:
            features = level(features, [*maps, images])
        assert features is not None
        return features.float().permute(0, 2, 3, 1)

    def forward(self, encoded: Tensor) -> Tensor:
        """(pixels of all rows, features), from its own part of what `MaskNetwork.encoded` gives."""
        return encoded[:, -math.prod(self.grid) * self.width :].reshape(-1, self.width)
