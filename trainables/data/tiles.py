"""Batches of cases or volumes: (rows, tiles, channels, height, width), in which an absent view is black."""

from collections.abc import Callable

import torch
from torch import Tensor


def present(examples: Tensor) -> Tensor:
    """(rows, tiles): which are not black. A case has its first view, even if that is black."""
    has_content = examples.flatten(2).amax(2) > 0
    first = has_content[:, :1] | ~has_content.any(1, keepdim=True)
    return torch.cat([first, has_content[:, 1:]], dim=1)


def each_changed(examples: Tensor, change: Callable[[Tensor], Tensor], alike: bool) -> Tensor:
    """Applies `change`, which maps (rows, channels, height, width) to the same, to a batch with or without tiles.

    With `alike`, a row's tiles reach it as the channels of one image. Black tiles stay black.
    """
    if examples.ndim == 4:
        return change(examples)
    images = examples.flatten(1, 2) if alike else examples.flatten(0, 1)
    return change(images).reshape(examples.shape) * present(examples)[:, :, None, None, None]
