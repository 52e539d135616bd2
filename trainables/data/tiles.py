"""A case's views, or a volume's slices. They lie one under the other in one image, and an absent view is black."""

from collections.abc import Callable

import torch
from torch import Tensor


def split(images: Tensor, height: int) -> Tensor:
    """(rows, tiles, channels, height, width)."""
    return images.unflatten(2, (-1, height)).transpose(1, 2)


def present(tiles: Tensor) -> Tensor:
    """(rows, tiles), for the result of `split`. A case has its first view, even if that is black."""
    found = tiles.flatten(2).amax(2) > 0
    return torch.cat([found[:, :1] | ~found.any(1, keepdim=True), found[:, 1:]], dim=1)


def each_changed(images: Tensor, height: int, change: Callable[[Tensor], Tensor], alike: bool) -> Tensor:
    """`change` maps a batch of images to another. With `alike`, a row's tiles reach it as the channels of one."""
    if height in (0, images.shape[2]):
        return change(images)
    tiles = split(images, height)
    changed = change(tiles.flatten(1, 2) if alike else tiles.flatten(0, 1)).reshape(tiles.shape)
    return (changed * present(tiles)[:, :, None, None, None]).transpose(1, 2).flatten(2, 3)
