"""Random changes to a whole batch on its device, with a draw of its own for each image.

torchvision's v2 transforms give all images of a batch the same draw, so they do not serve.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from search_spaces.augmentation import Augment
from search_spaces.geometry import WHITE
from trainables.data import tiles


def augment(images: Tensor, options: Augment) -> tuple[Tensor, Tensor]:
    """The changed images, and (rows, 2, 3) maps from the new position of a point to its old one, both in -1..1.

    All views or slices of a case get the same change.
    """
    maps = []

    def change(whole: Tensor) -> Tensor:
        moved, own = _move(whole, options)
        maps.append(own)
        return _shade(moved.float(), options, _present_channels(images)) if options.shades else moved

    return tiles.each_changed(images, change, alike=True), maps[0]


def _present_channels(images: Tensor) -> Tensor | None:
    """(rows, channels of all tiles): 1 for those of the tiles that are present. None for single images."""
    if images.ndim == 4:
        return None
    return tiles.present(images).repeat_interleave(images.shape[2], dim=1).float()


def _signed(images: Tensor, options: Augment) -> Tensor:
    """For each image a number in -1..1, or 0 where the change is skipped."""
    size, chance = torch.rand(2, len(images), 1, 1, 1, device=images.device)
    return (2 * size - 1) * (chance < options.probability)


def _move(images: Tensor, options: Augment) -> tuple[Tensor, Tensor]:
    """Flip, rotation, crop, shift and zoom, as one affine map."""
    rows, _, height, width = images.shape
    draws = torch.rand(9, rows, device=images.device)
    flipped = draws[0] < 0.5 * options.flip
    rotates, crops, shifts = (draws[1:4] < options.probability).float()
    signed = 2 * draws[4:] - 1
    angle = math.radians(options.rotate) * signed[0] * rotates
    scale = 1 - (1 - options.crop) * crops
    offset = (1 - scale) * signed[1:3] + 2 * options.shift * signed[3:5] * shifts
    if options.zoom:
        scale = scale * (1 + options.zoom) ** _signed(images, options).flatten()
    cos, sin, mirror = scale * angle.cos(), scale * angle.sin(), 1 - 2 * flipped.float()
    maps = torch.stack(
        [cos * mirror, -sin * height / width, offset[0], sin * mirror * width / height, cos, offset[1]], dim=1
    ).view(rows, 2, 3)
    if not options.warps:
        return torch.where(flipped.view(-1, 1, 1, 1), images.flip(-1), images), maps
    grid = functional.affine_grid(maps, list(images.shape), align_corners=False)
    padding = "border" if options.fill == "edge" else "zeros"
    return functional.grid_sample(images.float(), grid, padding_mode=padding, align_corners=False), maps


def _shade(images: Tensor, options: Augment, present: Tensor | None) -> Tensor:
    if options.blur:
        largest = options.blur * max(images.shape[2:])
        images = blurred(images, largest * _signed(images, options).abs().flatten(), largest)
    if options.gamma:
        images = WHITE * (images / WHITE) ** (1 + options.gamma) ** _signed(images, options)
    if options.contrast:
        mean = images.mean((1, 2, 3), keepdim=True)
        if present is not None:  # an absent view is black, and would darken it
            mean = mean / present.mean(1).view(-1, 1, 1, 1)
        images = torch.lerp(mean, images, (1 + options.contrast) ** _signed(images, options))
    if options.brightness:
        images = images + WHITE * options.brightness * _signed(images, options)
    if options.noise:
        images = images + torch.randn_like(images) * (WHITE * options.noise * _signed(images, options))
    return images.clamp(0, WHITE)


def blurred(images: Tensor, deviations: Tensor, largest: float) -> Tensor:
    """A Gaussian blur, with a standard deviation in pixels for each image, none above `largest`."""
    rows, channels, height, width = images.shape
    radius = math.ceil(3 * largest)
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    kernels = (-0.5 * (offsets / deviations.clamp(min=1e-3)[:, None]) ** 2).softmax(1).repeat_interleave(channels, 0)
    planes = functional.pad(images.reshape(1, -1, height, width), [radius] * 4, mode="replicate")
    planes = functional.conv2d(planes, kernels[:, None, None, :], groups=rows * channels)
    return functional.conv2d(planes, kernels[:, None, :, None], groups=rows * channels).view(images.shape)
