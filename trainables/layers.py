"""The layers that the built-in networks have for images and for volumes alike."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from search_spaces.geometry import THICK

Sides = Sequence[int]  # one for each axis


def normed_convolution(
    before: int, after: int, kernel: Sides, stride: Sides | int = 1, bias: bool = False
) -> list[nn.Module]:
    """It keeps the size, but for its stride."""
    convolution: Any = nn.Conv3d if len(kernel) == 3 else nn.Conv2d
    norm = nn.BatchNorm3d if len(kernel) == 3 else nn.BatchNorm2d
    return [convolution(before, after, kernel, stride, [side // 2 for side in kernel], bias=bias), norm(after)]


def kernel_for(grid: Sides) -> tuple[int, ...]:
    """3 along each axis, but 1 across thick slices. A patch is about a cube in millimetres, so those are its fewest."""
    return tuple(1 if len(grid) == 3 and THICK * side <= max(grid) else 3 for side in grid)


def interpolated(maps: Tensor, grid: Sides) -> Tensor:
    return functional.interpolate(maps, tuple(grid), mode="trilinear" if len(grid) == 3 else "bilinear")
