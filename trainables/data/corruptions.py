"""Images made worse in five steps, after Hendrycks and Dietterich (2019). Lengths are shares of the image's side."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from analysis.records import UNCHANGED
from search_spaces.geometry import PIXEL_TYPE, WHITE
from trainables.data import tiles
from trainables.data.augment import blurred


def _blur(images: Tensor, deviation: float, rng: np.random.Generator) -> Tensor:
    pixels = deviation * max(images.shape[2:])
    return blurred(images, torch.full((len(images),), pixels), pixels)


def _noise(images: Tensor, deviation: float, rng: np.random.Generator) -> Tensor:
    return images + WHITE * deviation * torch.from_numpy(rng.standard_normal(images.shape, np.float32))


def _brightness(images: Tensor, factor: float, rng: np.random.Generator) -> Tensor:
    return images * factor


def _contrast(images: Tensor, factor: float, rng: np.random.Generator) -> Tensor:
    return torch.lerp(images.mean((1, 2, 3), keepdim=True), images, factor)


def _jpeg(images: Tensor, quality: float, rng: np.random.Generator) -> Tensor:
    saved = []
    for pixels in images.byte().permute(0, 2, 3, 1).squeeze(3).numpy():
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "jpeg", quality=round(quality))
        saved.append(np.atleast_3d(np.asarray(Image.open(file))))
    return torch.from_numpy(np.stack(saved)).permute(0, 3, 1, 2).float()


def _resolution(images: Tensor, share: float, rng: np.random.Generator) -> Tensor:
    size = [max(round(share * side), 2) for side in images.shape[2:]]
    small = functional.interpolate(images, size, mode="bilinear", antialias=True)
    return functional.interpolate(small, images.shape[2:], mode="bilinear")


_STEPS: dict[str, tuple[Callable[[Tensor, float, np.random.Generator], Tensor], tuple[float, ...]]] = {
    "blur": (_blur, (0.01, 0.0175, 0.025, 0.035, 0.05)),
    "noise": (_noise, (0.02, 0.04, 0.08, 0.12, 0.18)),
    "brightness": (_brightness, (0.85, 0.7, 0.55, 0.4, 0.25)),
    "contrast": (_contrast, (0.75, 0.55, 0.4, 0.25, 0.12)),
    "jpeg": (_jpeg, (40, 25, 15, 10, 5)),
    "resolution": (_resolution, (0.7, 0.5, 0.35, 0.25, 0.17)),
}


def degrade(images: NDArray[Any], how: str, rng: np.random.Generator) -> NDArray[Any]:
    """`how` is a value of SEVERITIES. It runs on the processor, so that every device gets the same images."""
    if how == UNCHANGED:
        return images
    name, severity = how.split()
    change, strengths = _STEPS[name]
    whole = torch.tensor(images, dtype=torch.float32)
    changed = tiles.each_changed(whole, lambda batch: change(batch, strengths[int(severity) - 1], rng), alike=False)
    levels = changed.round() if images.dtype == PIXEL_TYPE else changed
    return levels.clamp(0, WHITE).contiguous().numpy().astype(images.dtype)


def degrade_scans(scans: NDArray[Any], how: str, rng: np.random.Generator) -> NDArray[Any]:
    """Each axial slice of each sequence is degraded as a grey image."""
    slices = scans.reshape(-1, 1, 1, *scans.shape[-2:])
    return np.concatenate([degrade(own, how, rng) for own in slices]).reshape(scans.shape)
