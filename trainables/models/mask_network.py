"""The network of a segmentation. After its decoder each pixel is a row, so outputs and ensembles work as on images."""

from typing import cast

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor, nn

from search_spaces.tasks import TASKS
from trainables.configs import ModelConfig
from trainables.data.batches import Rows, are_features
from trainables.models.mask_decoder import MaskDecoder, maps_to_use
from trainables.models.network import Network
from trainables.outputs.linear import Linear
from trainables.tasks.segmentation import Segmentation


class MaskNetwork(Network):
    task: Segmentation

    def _pooling(self) -> tuple[nn.Module, int]:
        geometry, shapes = self.config.geometry, self.encoder.map_shapes()
        self._map_places = maps_to_use(shapes, geometry)
        used = [shapes[place] for place in self._map_places]
        decoder = MaskDecoder(used, geometry, self.encoder.backbone.channels, self.config.width)
        self.task.lay_out(decoder.grid, geometry.map_frame, self.config.overlapping)
        return decoder, decoder.width

    def adapt(self, rows: Rows) -> None:
        """Each structure starts as rare as it is, or a small one would spend its first steps on learning that."""
        if isinstance(self.output, Linear):
            shares = np.clip(np.nan_to_num(rows.targets).mean(axis=0), 1e-4, 0.9)
            self.output.dense.bias.data.copy_(torch.tensor(logit(shares)))

    def pixel_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The backbone's pooled features, and the decoder's as (rows, *grid, features)."""
        pooled, maps = self.encoder.with_maps(images, self._map_places)
        with self.encoder.mixed():
            return pooled, cast(MaskDecoder, self.pooling).decode(maps, self.encoder.normalised(images))

    def encoded(self, images: Tensor, in_training: bool = False) -> Tensor:
        if are_features(images):
            return images
        pooled, features = self.pixel_features(images)
        return torch.cat([pooled, features.flatten(1)], dim=1)

    def described(self, encoded: Tensor) -> Tensor:
        return encoded[:, : self.encoder.width]

    @property
    def encodes_by_frozen_weights(self) -> bool:
        """The decoder always learns."""
        return False

    def log_odds(self, images: Tensor) -> Tensor:
        """(rows, structures, ...), in the frame of the maps."""
        outputs = self.output(self.hidden(self.pixel_features(images)[1].flatten(0, -2)))
        return self.task.in_frame(self.task.as_maps(outputs))


def network_of(config: ModelConfig) -> Network:
    return MaskNetwork(config) if TASKS[config.task].has_masks else Network(config)
