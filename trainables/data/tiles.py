"""Batches of cases or volumes: (rows, tiles, channels, height, width), in which an absent view is black."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def present(examples: Tensor) -> Tensor:
    """(rows, tiles): which are not black. A case has its first view, even if that is black."""
    has_content = examples.flatten(2).amax(2) > 0
    first = has_content[:, :1] | ~has_content.any(1, keepdim=True)
    return torch.cat([first, has_content[:, 1:]], dim=1)


def present_places(examples: NDArray[Any]) -> NDArray[np.int64]:
    """The same for a batch that is still on the processor, as places among all its tiles."""
    return np.flatnonzero(present(torch.from_numpy(examples)).numpy())


def mark_present(examples: Tensor, places: Tensor | None) -> Tensor:
    """Notes those places on the batch. To find them on a card, the processor would have to wait for it."""
    if places is not None:
        examples.present_places = places  # type: ignore[attr-defined]
    return examples


def marked_present(examples: Tensor) -> Tensor | None:
    return getattr(examples, "present_places", None)


def each_changed(examples: Tensor, change: Callable[[Tensor], Tensor], alike: bool) -> Tensor:
    """Applies `change`, which maps (rows, channels, height, width) to the same, to a batch with or without tiles.

    With `alike`, a row's tiles reach it as the channels of one image. Black tiles stay black.
    """
    if examples.ndim == 4:
        return change(examples)
    images = examples.flatten(1, 2) if alike else examples.flatten(0, 1)
    changed = change(images).reshape(examples.shape) * present(examples)[:, :, None, None, None]
    return mark_present(changed, marked_present(examples))
