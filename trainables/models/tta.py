"""Test-time augmentation: the mean of an image's features and those of changed copies of it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from trainables.data import tiles

SHIFT_SHARE = 1 / 32  # of the longer side


def shifted(images: Tensor) -> Tensor:
    """Down and to the right, with the edge repeated. A network with strides gives other features for that."""
    pixels = max(int(SHIFT_SHARE * max(images.shape[-2:])), 1)
    for axis in (-2, -1):
        sources = (torch.arange(images.shape[axis], device=images.device) - pixels).clamp(min=0)
        images = images.index_select(axis, sources)
    return images


def mirrored(images: Tensor) -> Tensor:
    return images.flip(-1)


COPIES = {"shifted": shifted, "mirrored": mirrored}


def copy_of(images: Tensor, name: str) -> Tensor:
    return tiles.mark_present(COPIES[name](images), tiles.marked_present(images))


class Tta(nn.Module):
    """`kept` names the copies that validation rows favoured. It is stored with the weights."""

    def __init__(self) -> None:
        super().__init__()
        self.kept: list[str] = []

    def get_extra_state(self) -> Tensor:
        return torch.tensor([name in self.kept for name in COPIES])

    def set_extra_state(self, state: Tensor) -> None:
        self.kept = [name for name, is_kept in zip(COPIES, state.tolist(), strict=True) if is_kept]

    def forward(self, encode: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        features = encode(images)
        for name in self.kept:
            features = features + encode(copy_of(images, name))
        return features / (1 + len(self.kept))
