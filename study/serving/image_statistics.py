"""Plain statistics of an image's exposure and sharpness. No network is involved, so none can have learned them away.

Images are (rows, channels, height, width), from 0 to WHITE. Pooling and the Fourier transform are written as products
of matrices, which give the same in an ONNX graph.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from analysis.predictions import Floats
from search_spaces.geometry import Geometry
from trainables.estimates.base import constant

BANDS = 8  # of the spectrum
PATCHES = 6  # along each side
JPEG_BLOCK = 8
SLICE_SIZE = 48, 48  # of scans that differ in shape
FLOOR = 0.01  # grey levels, under every logarithm


def as_images(geometry: Geometry, examples: Tensor) -> Tensor:
    """In whole levels, with any tiles stacked along the height axis. Three slices stand for a scan."""
    if geometry.is_scan:
        slices = [examples[:, :, quarter * examples.shape[2] // 4].float() for quarter in (1, 2, 3)]
        if geometry.patching:
            slices = [functional.interpolate(own, SLICE_SIZE, mode="bilinear", antialias=True) for own in slices]
        examples = torch.cat(slices, dim=2)
    return geometry.stacked(examples.float().round() if examples.is_floating_point() else examples)


def _steps(grey: Tensor) -> tuple[Tensor, Tensor]:
    """Between neighbouring columns and between neighbouring rows, each with that direction last."""
    return grey.diff(dim=2).abs(), grey.diff(dim=1).abs().mT


def _patch_means(values: Tensor) -> Tensor:
    """Adaptive average pooling of the last two axes, flattened."""

    def averaging(side: int) -> Tensor:
        edges, places = np.arange(PATCHES + 1) * side / PATCHES, np.arange(side)[:, None]
        inside = (places >= np.floor(edges[:-1])) & (places < np.ceil(edges[1:]))
        return constant(inside / inside.sum(axis=0), values)

    return (averaging(values.shape[-2]).T @ values @ averaging(values.shape[-1])).flatten(1)


def looks(images: Tensor) -> dict[str, Floats]:
    """Brightness, contrast and sharpness: the three that a person would name. An image of one line has none."""
    if min(images.shape[2:]) == 1:
        return {}
    grey = images.float().mean(1)
    contrast = grey.std((1, 2))
    sharpness = sum(step.mean((1, 2)) for step in _steps(grey)) / (contrast + 1)
    statistics = {"brightness": grey.mean((1, 2)), "contrast": contrast, "sharpness": sharpness}
    return {name: values.double().numpy() for name, values in statistics.items()}


def layout(images: Tensor) -> Tensor:
    """A coarse copy, without brightness and contrast."""
    means = _patch_means(images.double())
    offsets = means - means.mean(1, keepdim=True)
    return offsets / (offsets.square().mean(1, keepdim=True).sqrt() + 1)


def exposure(images: Tensor) -> Tensor:
    """Quantiles of each channel, and the logarithms of their range."""
    values = images.flatten(2)
    if values.dtype == torch.uint8:  # NumPy sorts bytes by counting, which is many times faster
        ordered = torch.from_numpy(np.sort(values.numpy(), kind="stable"))
    else:
        ordered = values.sort().values
    places = [round(share * (ordered.shape[2] - 1)) for share in (0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995)]
    quantiles = ordered[:, :, places].double()
    return torch.cat([quantiles.sqrt(), (quantiles[:, :, -1:] - quantiles[:, :, :1]).log1p()], dim=2).flatten(1)


def _band_powers(grey: Tensor) -> Tensor:
    """The mean power in each ring of frequencies, under a Hann window."""
    height, width = grey.shape[1:]
    down, across = np.fft.fftfreq(height), np.fft.rfftfreq(width)

    def waves(frequencies: NDArray[Any], side: int) -> tuple[Tensor, Tensor]:
        angles, window = 2 * np.pi * np.outer(frequencies, np.arange(side)), np.hanning(side) / np.sqrt(side)
        return constant(np.cos(angles) * window, grey), constant(np.sin(angles) * window, grey)

    centred = grey - grey.mean((1, 2), keepdim=True)
    real, imaginary = (centred @ wave.T for wave in waves(across, width))
    cosines, sines = waves(down, height)
    power = (cosines @ real - sines @ imaginary).square() + (sines @ real + cosines @ imaginary).square()
    rings = (2 * BANDS * np.hypot(down[:, None], across).astype(np.float32)).astype(int).clip(max=BANDS)
    bands = np.eye(BANDS + 1)[rings.ravel()]
    return power.flatten(1) @ constant(bands / bands.sum(axis=0).clip(min=1), grey)


def texture(images: Tensor) -> Tensor:
    """Logarithms of the power in each band of frequencies, of the smallest and usual roughness, and of JPEG's seams."""
    grey = images.float().mean(1)
    roughness = _patch_means(grey.diff(2, dim=1).diff(2, dim=2).abs()).sort().values
    below = [3, 17, 31]  # the quantiles 0.1, 0.5 and 0.9 of 36 patches lie halfway from these to the next
    statistics = [_band_powers(grey).sqrt(), (roughness[:, below] + roughness[:, 1:][:, below]) / 2]
    for steps in _steps(grey):
        seams = steps[:, :, JPEG_BLOCK - 1 :: JPEG_BLOCK] if steps.shape[2] >= JPEG_BLOCK else steps
        statistics += [steps.mean((1, 2))[:, None], seams.mean((1, 2))[:, None]]
    return (torch.cat(statistics, dim=1) + FLOOR).log().double()


def is_blank(images: Tensor) -> Tensor:
    """One colour, perhaps between the black bars of padding.

    A network can map that to the very middle of its features, where no distance shows it.
    """
    one_colour = ((images == 0) | (images == images.amax((2, 3), keepdim=True))).flatten(1).all(1)
    columns, rows = ((images == first).flatten(1).all(1) for first in (images[:, :, :1], images[:, :, :, :1]))
    return one_colour & (columns | rows)
