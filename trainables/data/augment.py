"""Random changes to a whole batch on its device, with a draw of its own for each image.

torchvision's v2 transforms give all images of a batch the same draw, so they do not serve.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from search_spaces.augmentation import Augment
from search_spaces.geometry import THICK, WHITE
from trainables.data import tiles

MAP_VALUES, CHANGE_VALUES = 6, 8  # of an image


class Changes(NamedTuple):
    """What was done to each image of a batch."""

    maps: Tensor  # (rows, axes, axes + 1): from the new position of a point to its old one, both in -1..1
    light: Tensor  # (rows, 2): the logarithm of the contrast's factor, and the brightness as a share of white

    @classmethod
    def none(cls, rows: int, device: torch.device, axes: int = 2) -> "Changes":
        return cls(torch.eye(axes, axes + 1, device=device).expand(rows, -1, -1), torch.zeros(rows, 2, device=device))

    def flat(self) -> Tensor:
        """(rows, values)"""
        return torch.cat([self.maps.flatten(1), self.light], dim=1)


def pack_copy(features: Tensor, changes: Changes) -> Tensor:
    """How an augmented copy is stored: its features, and then its changes. A scan's are those within its slices."""
    return torch.cat([features, changes._replace(maps=changes.maps[:, :2, [0, 1, -1]]).flat()], dim=1)


def unpack_copy(stored: Tensor) -> tuple[Tensor, Changes]:
    features, flat = stored[:, :-CHANGE_VALUES], stored[:, -CHANGE_VALUES:]
    return features, Changes(flat[:, :MAP_VALUES].view(-1, 2, 3), flat[:, MAP_VALUES:])


def augment(images: Tensor, options: Augment, spacing: Sequence[float] = ()) -> tuple[Tensor, Changes]:
    """The changed images, and their changes. All views or slices of a case get the same.

    With a `spacing` they are scans, which move in three dimensions. Each sequence then has its own light.
    """
    if spacing:
        scans, maps = _move_scans(images, options, spacing)
        if not options.shades:
            return scans, Changes(maps, maps.new_zeros(len(maps), 2))
        shaded, light = _shade(scans.float().flatten(0, 1), options, None)
        return shaded.reshape(scans.shape), Changes(maps, light[:: scans.shape[1]])
    changes = []

    def change(whole: Tensor) -> Tensor:
        changed, maps = _move(whole, options)
        light = maps.new_zeros(len(maps), 2)
        if options.shades:
            changed, light = _shade(changed.float(), options, _present_channels(images))
        changes.append(Changes(maps, light))
        return changed

    return tiles.each_changed(images, change, alike=True), changes[0]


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
    return _warped(images, maps, flipped, options), maps


def _move_scans(scans: Tensor, options: Augment, spacing: Sequence[float]) -> tuple[Tensor, Tensor]:
    """As `_move`. They turn in millimetres, and only within planes whose voxels are about square."""
    rows, device, voxel = len(scans), scans.device, spacing[::-1]
    flipped = torch.rand(rows, device=device) < 0.5 * options.flip
    rotates, crops, shifts = (torch.rand(3, rows, 1, device=device) < options.probability).float()
    angles, of_crop, of_shift = 2 * torch.rand(3, rows, 3, device=device) - 1
    scale = 1 - (1 - options.crop) * crops
    offset = (1 - scale) * of_crop + 2 * options.shift * of_shift * shifts
    scale = scale * (1 + options.zoom) ** _signed(scans, options).view(rows, 1)
    linear = torch.eye(3, device=device) * scale[:, :, None]
    linear[:, 0, 0] *= 1 - 2 * flipped.float()
    for angle, (one, other) in zip(
        (math.radians(options.rotate) * angles * rotates).T, ((0, 1), (0, 2), (1, 2)), strict=True
    ):
        if max(voxel[one] / voxel[other], voxel[other] / voxel[one]) < THICK:
            aspect = voxel[other] * scans.shape[-1 - other] / (voxel[one] * scans.shape[-1 - one])
            turn = torch.eye(3, device=device).repeat(rows, 1, 1)
            turn[:, one, one] = turn[:, other, other] = angle.cos()
            turn[:, one, other], turn[:, other, one] = -angle.sin() * aspect, angle.sin() / aspect
            linear = turn @ linear
    maps = torch.cat([linear, offset[:, :, None]], dim=2)
    return _warped(scans, maps, flipped, options), maps


def _warped(images: Tensor, maps: Tensor, flipped: Tensor, options: Augment) -> Tensor:
    if not options.warps:
        return torch.where(flipped.view(-1, *[1] * (images.ndim - 1)), images.flip(-1), images)
    grid = functional.affine_grid(maps, list(images.shape), align_corners=False)
    padding = "border" if options.fill == "edge" else "zeros"
    return functional.grid_sample(images.float(), grid, padding_mode=padding, align_corners=False)


def _shade(images: Tensor, options: Augment, present: Tensor | None) -> tuple[Tensor, Tensor]:
    """The images, and `Changes.light`."""
    log_contrast = brightness = images.new_zeros(len(images), 1, 1, 1)
    if options.blur:
        largest = options.blur * max(images.shape[2:])
        images = blurred(images, largest * _signed(images, options).abs().flatten(), largest)
    if options.gamma:
        images = WHITE * (images / WHITE) ** (1 + options.gamma) ** _signed(images, options)
    if options.contrast:
        mean = images.mean((1, 2, 3), keepdim=True)
        if present is not None:  # an absent view is black, and would darken it
            mean = mean / present.mean(1).view(-1, 1, 1, 1)
        log_contrast = math.log1p(options.contrast) * _signed(images, options)
        images = torch.lerp(mean, images, log_contrast.exp())
    if options.brightness:
        brightness = options.brightness * _signed(images, options)
        images = images + WHITE * brightness
    if options.noise:
        images = images + torch.randn_like(images) * (WHITE * options.noise * _signed(images, options))
    return images.clamp(0, WHITE), torch.cat([log_contrast, brightness], dim=1).flatten(1)


def blurred(images: Tensor, deviations: Tensor, largest: float) -> Tensor:
    """A Gaussian blur, with a standard deviation in pixels for each image, none above `largest`."""
    rows, channels, height, width = images.shape
    radius = math.ceil(3 * largest)
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    kernels = (-0.5 * (offsets / deviations.clamp(min=1e-3)[:, None]) ** 2).softmax(1).repeat_interleave(channels, 0)
    planes = functional.pad(images.reshape(1, -1, height, width), [radius] * 4, mode="replicate")
    planes = functional.conv2d(planes, kernels[:, None, None, :], groups=rows * channels)
    return functional.conv2d(planes, kernels[:, None, :, None], groups=rows * channels).view(images.shape)
