"""A convolutional autoencoder: the encoder learns to keep what is needed to redraw the image."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainables.data.fold import Fold
from trainables.extension.registry import register
from trainables.models.encoder import Encoder
from trainables.pretraining.base import Pretraining, loop_settings
from trainables.tasks import Task


class Decoder(nn.Module):
    """Tiles the pooled vector to the encoder's last grid, then undoes each halving with a transposed convolution."""

    def __init__(self, features: int, widths: Mapping[int, int], shape: tuple[int, ...]) -> None:
        super().__init__()
        self.size = shape[1:]
        doublings = max(math.ceil(math.log2(max(widths, default=max(self.size)))), 1)
        grid = [math.ceil(side / 2**doublings) for side in self.size]
        # Tiles are all alike, so without this offset the decoder could tell places apart only at the border.
        self.offset = nn.Parameter(0.1 * torch.randn(1, features, *grid))
        transposed, norm = (
            (nn.ConvTranspose3d, nn.BatchNorm3d) if len(grid) == 3 else (nn.ConvTranspose2d, nn.BatchNorm2d)
        )
        layers: list[nn.Module] = []
        for level in range(doublings - 1, 0, -1):
            width = widths.get(2**level, min(8 * 2**level, 256))
            layers += [transposed(features, width, 4, 2, 1, bias=False), norm(width), nn.ReLU()]
            features = width
        self.layers = nn.Sequential(*layers, transposed(features, shape[0], 4, 2, 1))

    def forward(self, pooled: Tensor) -> Tensor:
        grid = pooled.view(*pooled.shape, *[1] * len(self.size)) + self.offset
        return self.layers(grid)[(..., *map(slice, self.size))]


@register("pretraining", "cae")
class Autoencoder(Pretraining):
    """Mean squared error of the normalised pixels. Stops on that of the validation images."""

    settings = loop_settings(lr=3e-4)

    def __init__(self, encoder: Encoder, task: Task, fold: Fold, settings: Mapping[str, Any], seed: int) -> None:
        super().__init__(encoder, task, fold, settings, seed)
        self.decoder = Decoder(encoder.width, encoder.backbone.widths, encoder.geometry.tile_shape)
        self.module = nn.Sequential(encoder, self.decoder)

    def _errors(self, images: Tensor) -> Tensor:
        images, channels = self.encoder.single_images(images), self.encoder.geometry.channels
        pixels = (images.float() - self.encoder.mean[:channels]) / self.encoder.std[:channels]
        encoded = self.encoder.of_each(images)
        with self.encoder.mixed():
            redrawn = self.decoder(encoded).float()
        return ((redrawn - pixels) ** 2).flatten(1).mean(1)

    def loss(self, positions: NDArray[np.int64]) -> Tensor:
        return self._errors(self.fold.augmented(positions, self.task)[0]).mean()

    def validate(self) -> tuple[float, float]:
        return float(torch.cat([self._errors(images) for images, _ in self.fold.validation.in_order()]).mean()), 0.0
