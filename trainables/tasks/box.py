"""One box an image."""

import torch
from torch import Tensor

from trainables.tasks.regression import Regression


class Box(Regression):
    """Four targets, x1, y1, x2, y2, as shares of the image's side. They move with the image."""

    name = "box"
    targets_move = True

    def move(self, targets: Tensor, maps: Tensor) -> Tensor:
        return move_boxes(targets, maps)


def move_boxes(boxes: Tensor, maps: Tensor) -> Tensor:
    """Where boxes (x1, y1, x2, y2 in 0..1) are after `augment`: the hull of their corners, cut at the frame."""
    x1, y1, x2, y2 = (2 * boxes - 1).unbind(1)
    a, b, dx, c, d, dy = maps.flatten(1).unbind(1)
    x, y = torch.stack([x1, x2, x1, x2]) - dx, torch.stack([y1, y1, y2, y2]) - dy
    determinant = a * d - b * c
    x, y = (d * x - b * y) / determinant, (a * y - c * x) / determinant
    return ((torch.stack([x.amin(0), y.amin(0), x.amax(0), y.amax(0)], dim=1) + 1) / 2).clamp(0, 1)
