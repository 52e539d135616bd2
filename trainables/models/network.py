"""The whole model of one variant: encoder, dense layers and output."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from search_spaces.geometry import Inputs
from trainables.configs import ModelConfig
from trainables.data.augment import Changes
from trainables.data.batches import Rows, TensorInputs, are_features, joined
from trainables.distributions import Distribution
from trainables.extension import registry
from trainables.models import locator
from trainables.models.correction import ChangeCorrection
from trainables.models.distance import ClassDistance
from trainables.models.dropout import Dropout
from trainables.models.encoder import Encoder, placed
from trainables.models.pooling import AttentionPooling
from trainables.models.tta import Tta
from trainables.outputs.base import Output
from trainables.tasks import TASKS

LEAST_SIZE_SPREAD = 0.05  # of the logarithms of a volume's sides


class Network(nn.Module):
    input_mean: Tensor
    input_std: Tensor
    _map_places: Sequence[int]  # of the backbone's feature maps that it uses

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        kind = registry.methods("output")[config.output]
        self.config, self.settings = config, config.settings
        self.task = TASKS[config.task](config.width)
        self.encoder = Encoder.of(config)
        geometry = config.geometry
        input_width = config.inputs + geometry.size_columns
        self.register_buffer("input_mean", torch.zeros(input_width))
        self.register_buffer("input_std", torch.ones(input_width))
        self.locates = False
        self.pooling, pooled_width = self._pooling()
        self.correction = ChangeCorrection(pooled_width, len(geometry.frame)) if config.corrects_changes else None
        hidden = config.settings["hidden"]
        hidden_widths = [hidden] if isinstance(hidden, int) else hidden
        widths = [pooled_width + input_width, *hidden_widths]
        self.hidden = nn.Sequential()
        for depth in range(1, len(widths)):
            relu = depth < len(widths) - 1 or self.task.relu_before_output
            dense = nn.Linear(widths[depth - 1], widths[depth])
            self.hidden.append(nn.Sequential(dense, nn.ReLU() if relu else nn.Identity()))
        if self.locates and len(self.hidden):  # large random weights on so few features would take long to unlearn
            next(self.hidden.parameters()).data.mul_(0.1)
        self.output: Output = kind.for_task(self.task)(widths[-1], self.task, self.settings, config.rows)
        self.distance = ClassDistance(widths[-1], config.width) if config.class_distance else None
        self.dropout = self._monte_carlo_dropout()
        # Stored features have no copies, a box would move with them, and dropout has many passes already.
        suits_tta = not (
            self.encoder.frozen or geometry.is_vector or self.task.targets_move or self.output.dropout_rate
        )
        self.tta = Tta() if self.settings.get("tta") and suits_tta else None

    def _pooling(self) -> tuple[nn.Module, int]:
        """What follows the backbone, and the number of features that it gives the dense layers."""
        geometry, width = self.config.geometry, self.encoder.width
        if geometry.is_tiled:
            return AttentionPooling(width, slices=geometry.tiles if geometry.is_volume else 0), width
        may_locate = self.task.targets_move and self.settings.get("box_map") and not self.encoder.frozen
        shapes = self.encoder.map_shapes()[-locator.MAPS :] if may_locate else []
        if not shapes:
            return nn.Identity(), width
        self.locates, self._map_places = True, range(-len(shapes), 0)
        return locator.BoxLocator([shape[0] for shape in shapes]), locator.FEATURES

    def _monte_carlo_dropout(self) -> Dropout:
        """At the backbone's sites, or if it has none or is frozen, at the inputs of the dense layers."""
        rate, sites = self.output.dropout_rate, self.encoder.backbone.dropout_sites
        if not rate:
            return Dropout(0.0, after=[], before=[])
        if sites and not self.encoder.frozen:
            return Dropout(rate, after=sites, before=[])
        return Dropout(rate, after=[], before=[*self.hidden, self.output])

    def _by_part(self, statistics: Tensor) -> TensorInputs:
        """Views of `input_mean` or `input_std`, one for each part of the inputs."""
        geometry = self.config.geometry
        extent_width = geometry.size_columns if geometry.has_extent else 0
        return Inputs(*statistics.split([self.config.inputs, extent_width, geometry.size_columns - extent_width]))

    def adapt(self, rows: Rows) -> None:
        """Standardise targets and inputs on the training rows."""
        self.task.adapt(rows.targets)
        columns = rows.inputs.joined().astype(np.float64)
        if columns.size:
            self.input_mean.copy_(torch.tensor(columns.mean(axis=0)))
            self.input_std.copy_(torch.tensor(np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), 1.0)))
            # A fixed field of view differs by rounding alone, which must not be blown up.
            self._by_part(self.input_std).log_extent.clamp_(min=LEAST_SIZE_SPREAD)

    def place(self, device: torch.device) -> "Network":
        return placed(self, device, self.config.geometry)

    def train(self, mode: bool = True) -> "Network":
        self.dropout.training = mode
        return super().train(mode)

    def encoded(self, images: Tensor, in_training: bool = False) -> Tensor:
        """All that the layers after the backbone need of the images. `latent` takes this in their place too."""
        if are_features(images):
            return images
        if self.locates:
            return self.located(images)[0]
        if self.tta and self.tta.kept and not in_training:
            return self.tta(self.encoder, images)
        return self.encoder(images)

    def described(self, encoded: Tensor) -> Tensor:
        """(rows, features): the part of `encoded` that says how familiar an example is."""
        return self.encoder.averaged(encoded)

    @property
    def encodes_by_frozen_weights(self) -> bool:
        return self.encoder.frozen

    def encodes_like(self, other: "Network") -> bool:
        """Whether `encoded` gives the same in both, as for a fit and its ensembles, or for one frozen backbone."""
        if other is self:
            return True
        if any(getattr(self.config, key) != getattr(other.config, key) for key in ("backbone", "transfer", "enlarged")):
            return False
        own, others = ((one.encoder if one.encodes_by_frozen_weights else one).state_dict() for one in (self, other))
        return own.keys() == others.keys() and all(torch.equal(own[name], others[name]) for name in own)

    def located(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """For a network that `locates`: the encoded images, and their maps of the box."""
        pooled, maps = self.encoder.with_maps(images, self._map_places)
        features, log_odds = cast(locator.BoxLocator, self.pooling).locate(maps)
        return torch.cat([pooled, features], dim=1), log_odds

    def latent(self, images: Tensor, inputs: TensorInputs, layers: int = 1, changes: Changes | None = None) -> Tensor:
        """What the last `layers` dense layers take in. The output counts as one.

        A batch that is learned from comes with its `changes`.
        """
        values = self.pooling(self.encoded(images, in_training=changes is not None))
        if self.correction and changes is not None:
            values = self.correction(values, changes)
        if len(self.input_mean):
            # The answer must be in proportion to a pixel's length, so the network is not told it.
            hidden_length = replace(inputs, pixel_length=torch.full_like(inputs.pixel_length, math.nan))
            standard = (joined(hidden_length) - self.input_mean) / self.input_std
            values = torch.cat([values, standard.nan_to_num(0.0)], dim=1)
        for layer in list(self.hidden)[: len(self.hidden) + 1 - layers]:
            values = layer(values)
        return values

    def pixel_length(self, inputs: TensorInputs) -> Tensor:
        """(rows, 1), for a scaled network. Where it is unknown, it is the training rows' mean."""
        return torch.where(
            inputs.pixel_length.isnan(), self._by_part(self.input_mean).pixel_length, inputs.pixel_length
        )

    def forward(self, images: Tensor, inputs: TensorInputs, changes: Changes | None = None) -> Tensor | Distribution:
        return self.output(self.latent(images, inputs, changes=changes))


class Tail(nn.Module):
    """A network's last dense layers, shared with it, as a model of their own over extracted features."""

    def __init__(self, network: Network, layers: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*[*network.hidden, network.output][-layers:])

    def forward(self, features: Tensor, inputs: TensorInputs, changes: Changes | None = None) -> Tensor:
        return self.layers(features)
