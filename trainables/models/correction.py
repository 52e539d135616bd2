"""Augmentation for a target that it may change, such as an angle, a place, a size or a brightness."""

import torch
from torch import Tensor, nn

from trainables.data.augment import Changes

USUAL_CHANGE = 0.15  # of an entry of `Changes`


class ChangeCorrection(nn.Module):
    """Scales and shifts a training image's features by a learned function of what augmentation did to it.

    The network can thus take a rotation out of an angle, where the rotation would else be noise in the label. An
    unchanged image's features stay as they are, so it has no part in a prediction.
    """

    def __init__(self, features: int, axes: int) -> None:
        super().__init__()
        self.axes, values = axes, Changes.none(1, torch.device("cpu"), axes).flat().shape[1]
        self.weight = nn.Parameter(torch.zeros(values, 2 * features))

    def forward(self, features: Tensor, changes: Changes) -> Tensor:
        amounts = (changes.flat() - Changes.none(1, features.device, self.axes).flat()) / USUAL_CHANGE
        gain, offset = (amounts @ self.weight).chunk(2, dim=1)
        return features * (1 + gain) + offset
