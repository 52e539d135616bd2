"""A backbone with the normalisation of its pixels."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from analysis.predictions import Floats
from search_spaces.geometry import WHITE, Geometry
from trainables.configs import ModelConfig
from trainables.data import tiles
from trainables.data.batches import Rows, are_features, prediction_rows
from trainables.models.backbones import build
from trainables.models.precision import computing_in

STATISTICS_VALUES = 2**24  # pixels read to estimate their mean and spread
M = TypeVar("M", bound=nn.Module)


def _memory_format(geometry: Geometry) -> torch.memory_format:
    return torch.channels_last_3d if geometry.is_scan else torch.channels_last


def placed(module: M, device: torch.device, geometry: Geometry) -> M:
    """On the device, with its channels last in memory, where convolutions are fastest."""
    return module.to(device, memory_format=_memory_format(geometry))  # type: ignore[call-overload]


class Encoder(nn.Module):
    """Raw pixels to pooled features: normalisation, then the backbone, which trains in `precision`."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        geometry: Geometry,
        frozen: bool = False,
        enlarged: tuple[int, ...] = (),
        architecture: str = "",
    ) -> None:
        super().__init__()
        size = enlarged or geometry.frame
        self.backbone = build(name, (geometry.channels, *size), architecture)
        self.geometry, self.frozen, self.enlarged = geometry, frozen, enlarged
        self.precision = torch.float32
        by_channel = (1, self.backbone.channels, 1, 1, 1) if geometry.is_scan else (self.backbone.channels, 1, 1)
        self.register_buffer("mean", torch.zeros(by_channel))
        self.register_buffer("std", torch.ones(by_channel))
        with torch.no_grad():
            self.width: int = self.eval().of_each(torch.zeros(1, *geometry.tile_shape)).shape[1]
        self.requires_grad_(not frozen)
        self.train()

    @classmethod
    def of(cls, config: ModelConfig) -> Self:
        return cls(config.backbone, config.geometry, config.transfer == "frozen", config.enlarged, config.architecture)

    def load_imagenet(self, weights: Mapping[str, Tensor]) -> None:
        """With the normalisation that those weights expect."""
        self.backbone.body.load_state_dict(weights)
        self._normalise_by(*(WHITE * np.array(values)[: len(self.mean)] for values in self.backbone.statistics))

    def adapt(self, rows: Rows) -> None:
        """Normalise by the training rows."""
        step = max(len(rows) * rows.images[0].size // STATISTICS_VALUES, 1)
        if self.geometry.is_scan:
            scans = (rows.images[row].reshape(self.geometry.channels, -1) for row in rows.index)
            voxels = np.concatenate([scan[:, :: 2 * step + 1] for scan in scans], axis=1).astype(np.float64)
            return self._normalise_by(voxels.mean(axis=1), voxels.std(axis=1))
        sample = rows.images[rows.index[::step]].astype(np.float64)
        sample = self.single_images(torch.from_numpy(sample)).numpy()
        self._normalise_by(sample.mean(axis=(0, 2, 3)), sample.std(axis=(0, 2, 3)))

    def _normalise_by(self, mean: Floats, std: Floats) -> None:
        self.mean.copy_(torch.tensor(mean).view(-1, *[1] * len(self.geometry.frame)))
        self.std.copy_(torch.tensor(np.where(std > 1e-6, std, 1.0)).view(-1, *[1] * len(self.geometry.frame)))

    def train(self, mode: bool = True) -> "Encoder":
        return super().train(mode and not self.frozen)

    def _present_places(self, examples: Tensor) -> Tensor:
        """Among all the tiles of a batch. A volume has all its slices, even black ones."""
        if not self.geometry.has_views:
            return torch.arange(examples.shape[0] * examples.shape[1], device=examples.device)
        marked = tiles.marked_present(examples)
        return tiles.present(examples).flatten().nonzero()[:, 0] if marked is None else marked

    def single_images(self, examples: Tensor) -> Tensor:
        """A batch of all images, views or slices that are present."""
        return examples.flatten(0, 1)[self._present_places(examples)] if self.geometry.is_tiled else examples

    def forward(self, examples: Tensor) -> Tensor:
        """(rows, width). With tiles it is (rows, tiles x (width + 1)): each one's features, and 1 if present."""
        if are_features(examples):
            return examples
        if not self.geometry.is_tiled:
            return self.of_each(examples)
        grid = examples.shape[:2]
        if torch.compiler.is_exporting():  # a graph's shapes cannot depend on which tiles are absent
            features = functional.pad(self.of_each(examples.flatten(0, 1)), (0, 1), value=1.0).unflatten(0, grid)
            return (features * tiles.present(examples)[:, :, None] if self.geometry.has_views else features).flatten(1)
        places = self._present_places(examples)
        features = functional.pad(self.of_each(examples.flatten(0, 1)[places]), (0, 1), value=1.0)
        encoded = features.new_zeros(grid.numel(), self.width + 1).index_copy(0, places, features).unflatten(0, grid)
        # A batch may have fewer tiles than the study's longest case, and all rows of features have one width.
        return functional.pad(encoded, (0, 0, 0, max(self.geometry.tiles - grid[1], 0))).flatten(1)

    def averaged(self, encoded: Tensor) -> Tensor:
        """(rows, width): the mean over the tiles that are present, from the result of `forward`."""
        if not self.geometry.is_tiled:
            return encoded
        sums = encoded.unflatten(1, (-1, self.width + 1)).sum(1)
        return sums[:, :-1] / sums[:, -1:]

    def of_each(self, images: Tensor) -> Tensor:
        """(images, width), from a batch without tiles."""
        if self.enlarged:
            most = prediction_rows((self.geometry.channels, *self.enlarged), images.device)
            if not (self.training or torch.compiler.is_exporting()) and len(images) > most:
                return torch.cat([self.of_each(part) for part in images.split(most)])  # it was sized for small images
        pixels = self._pixels(images)
        with self.mixed():
            return self.backbone(pixels).float()

    def with_maps(self, images: Tensor, places: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
        """What `of_each` gives, and those of the backbone's feature maps."""
        pixels = self._pixels(images)
        with self.mixed():
            pooled, maps = self.backbone.with_maps(pixels)
        return pooled.float(), [maps[place].float() for place in places]

    def map_shapes(self) -> list[tuple[int, ...]]:
        """The channels and the sides of each feature map."""
        was_training = self.training
        with torch.no_grad():
            _, maps = self.eval().backbone.with_maps(self._pixels(torch.zeros(1, *self.geometry.tile_shape)))
        self.train(was_training)
        return [tuple(values.shape[1:]) for values in maps]

    def normalised(self, images: Tensor) -> Tensor:
        """Grey images broadcast to the three channels of an ImageNet backbone."""
        return ((images.float() - self.mean) / self.std).contiguous(memory_format=_memory_format(self.geometry))

    def _pixels(self, images: Tensor) -> Tensor:
        if self.enlarged:
            images = functional.interpolate(images.float(), self.enlarged, mode="bilinear")
        return self.normalised(images)

    def mixed(self) -> AbstractContextManager[Any]:
        """Predictions stay in float32, so that they are the same on any device and in any batch."""
        return computing_in(self.precision if self.training else torch.float32, self.mean.device)
