"""Plain statistics of an image's exposure and sharpness. No network is involved, so none can have learned them away."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from analysis.predictions import Floats

BANDS = 8  # of the spectrum
JPEG_BLOCK = 8
FLOOR = 0.01  # grey levels, under every logarithm


def _grey(images: NDArray[Any]) -> Tensor:
    return torch.tensor(images, dtype=torch.float32).mean(1)


def _steps(grey: Tensor) -> tuple[Tensor, Tensor]:
    """Between neighbouring columns and between neighbouring rows, each with that direction last."""
    return grey.diff(dim=2).abs(), grey.diff(dim=1).abs().mT


def looks(images: NDArray[Any]) -> dict[str, Floats]:
    """The three that a person would name. Feature vectors have none."""
    if min(images.shape[2:]) == 1:
        return {}
    grey = _grey(images)
    contrast = grey.std((1, 2))
    sharpness = sum(each.mean((1, 2)) for each in _steps(grey)) / (contrast + 1)
    found = {"brightness": grey.mean((1, 2)), "contrast": contrast, "sharpness": sharpness}
    return {name: values.double().numpy() for name, values in found.items()}


def exposure(images: NDArray[Any]) -> Floats:
    """Quantiles of each channel, and the logarithms of their range."""
    ordered = np.sort(images.reshape(*images.shape[:2], -1), axis=2, kind="stable")
    places = np.round(np.array([0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995]) * (ordered.shape[2] - 1)).astype(int)
    quantiles = ordered[:, :, places].astype(np.float64)
    return np.concatenate([np.sqrt(quantiles), np.log1p(quantiles[:, :, -1:] - quantiles[:, :, :1])], axis=2).reshape(
        len(images), -1
    )


def texture(images: NDArray[Any]) -> Floats:
    """Logarithms of the power in each band of frequencies, of the smallest and usual roughness, and of JPEG's seams."""
    grey = _grey(images)
    height, width = grey.shape[1:]
    window = torch.hann_window(height, periodic=False)[:, None] * torch.hann_window(width, periodic=False)
    power = torch.fft.rfft2((grey - grey.mean((1, 2), keepdim=True)) * window, norm="ortho").abs().square().flatten(1)
    radius = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width)).flatten()
    bands = functional.one_hot((2 * BANDS * radius).long().clamp(max=BANDS)).float()
    rough = grey.diff(2, dim=1).diff(2, dim=2).abs()[:, None]
    patches = functional.adaptive_avg_pool2d(rough, 6).flatten(1).quantile(torch.tensor([0.1, 0.5, 0.9]), dim=1).T
    found = [(power @ bands / bands.sum(0).clamp(min=1)).sqrt(), patches]
    for steps in _steps(grey):
        seams = steps[:, :, JPEG_BLOCK - 1 :: JPEG_BLOCK] if steps.shape[2] >= JPEG_BLOCK else steps
        found += [steps.mean((1, 2))[:, None], seams.mean((1, 2))[:, None]]
    return (torch.cat(found, dim=1) + FLOOR).log().double().numpy()
