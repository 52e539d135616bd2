"""A backbone with the normalisation of its pixels."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from analysis.predictions import Floats
from trainables.configs import ModelConfig
from trainables.data.batches import Rows
from trainables.models.backbone import Shape
from trainables.models.backbones import build
from trainables.models.precision import computing_in

STATISTICS_VALUES = 2**24  # pixels read to estimate their mean and spread


class Encoder(nn.Module):
    """Raw pixels to pooled features: normalisation, then the backbone, which trains in `precision`."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, shape: Shape, frozen: bool = False, enlarged: tuple[int, ...] = (), architecture: str = ""
    ) -> None:
        super().__init__()
        self.backbone = build(name, (shape[0], *(enlarged or shape[1:])), architecture)
        self.frozen, self.enlarged, self.precision = frozen, enlarged, torch.float32
        self.register_buffer("mean", torch.zeros(self.backbone.channels, 1, 1))
        self.register_buffer("std", torch.ones(self.backbone.channels, 1, 1))
        with torch.no_grad():
            self.width: int = self.eval()(torch.zeros(1, *shape)).shape[1]
        self.requires_grad_(not frozen)
        self.train()

    @classmethod
    def of(cls, config: ModelConfig) -> Self:
        return cls(config.backbone, config.shape, config.transfer == "frozen", config.enlarged, config.architecture)

    def load_imagenet(self, weights: Mapping[str, Tensor]) -> None:
        """With the normalisation that those weights expect."""
        self.backbone.body.load_state_dict(weights)
        self._normalise_by(*(255 * np.array(values)[: len(self.mean)] for values in self.backbone.statistics))

    def adapt(self, rows: Rows) -> None:
        """Normalise by the training rows."""
        step = max(len(rows) * rows.images[0].size // STATISTICS_VALUES, 1)
        sample = rows.images[rows.index[::step]].astype(np.float64)
        self._normalise_by(sample.mean(axis=(0, 2, 3)), sample.std(axis=(0, 2, 3)))

    def _normalise_by(self, mean: Floats, std: Floats) -> None:
        self.mean.copy_(torch.tensor(mean).view(-1, 1, 1))
        self.std.copy_(torch.tensor(np.where(std > 1e-6, std, 1.0)).view(-1, 1, 1))

    def train(self, mode: bool = True) -> "Encoder":
        return super().train(mode and not self.frozen)

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim == 2:  # features that an earlier stage extracted
            return images
        if self.enlarged:
            images = functional.interpolate(images.float(), self.enlarged, mode="bilinear")
        # Grey images broadcast to the three channels of an ImageNet backbone.
        pixels = ((images.float() - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        with self.mixed():
            return self.backbone(pixels).float()

    def mixed(self) -> AbstractContextManager[Any]:
        """Predictions stay in float32, so that they are the same on any device and in any batch."""
        return computing_in(self.precision if self.training else torch.float32, self.mean.device)
