"""Random flips, rotations, crops and shifts of a whole batch, as one affine map for each image."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from search_spaces.schema import Augment


def augment(images: Tensor, options: Augment) -> tuple[Tensor, Tensor]:
    """The changed images, and (rows, 2, 3) maps from the new position of a point to its old one, both in -1..1."""
    rows, _, height, width = images.shape
    draws = torch.rand(9, rows, device=images.device)
    flipped = draws[0] < 0.5 * options.flip
    rotates, crops, shifts = (draws[1:4] < options.probability).float()
    signed = 2 * draws[4:] - 1
    angle = math.radians(options.rotate) * signed[0] * rotates
    scale = 1 - (1 - options.crop) * crops
    offset = (1 - scale) * signed[1:3] + 2 * options.shift * signed[3:5] * shifts
    cos, sin, mirror = scale * angle.cos(), scale * angle.sin(), 1 - 2 * flipped.float()
    maps = torch.stack(
        [cos * mirror, -sin * height / width, offset[0], sin * mirror * width / height, cos, offset[1]], dim=1
    ).view(rows, 2, 3)
    if not options.warps:
        return torch.where(flipped.view(-1, 1, 1, 1), images.flip(-1), images), maps
    grid = functional.affine_grid(maps, list(images.shape), align_corners=False)
    return functional.grid_sample(images.float(), grid, align_corners=False), maps
