"""The whole model of one variant: encoder, dense layers and output."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from search_spaces.geometry import Inputs
from trainables.configs import ModelConfig
from trainables.data.batches import Rows, TensorInputs, joined
from trainables.extension import registry
from trainables.models.distance import ClassDistance
from trainables.models.dropout import Dropout
from trainables.models.encoder import Encoder
from trainables.models.pooling import AttentionPooling
from trainables.outputs.base import Output
from trainables.tasks import TASKS
from trainables.tasks.regression import Gaussian

LEAST_SIZE_SPREAD = 0.05  # of the logarithms of a volume's sides


class Network(nn.Module):
    input_mean: Tensor
    input_std: Tensor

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
        self.pooling: nn.Module = nn.Identity()
        if geometry.is_tiled:
            self.pooling = AttentionPooling(self.encoder.width, slices=geometry.tiles if geometry.is_volume else 0)
        hidden = config.settings["hidden"]
        hidden_widths = [hidden] if isinstance(hidden, int) else hidden
        widths = [self.encoder.width + input_width, *hidden_widths]
        self.hidden = nn.Sequential()
        for depth in range(1, len(widths)):
            relu = depth < len(widths) - 1 or self.task.relu_before_output
            dense = nn.Linear(widths[depth - 1], widths[depth])
            self.hidden.append(nn.Sequential(dense, nn.ReLU() if relu else nn.Identity()))
        self.output: Output = kind.for_task(self.task)(widths[-1], self.task, self.settings, config.rows)
        self.distance = ClassDistance(widths[-1], config.width) if config.class_distance else None
        self.dropout = self._monte_carlo_dropout()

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
        extent_width = geometry.size_columns if geometry.is_volume else 0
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
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def train(self, mode: bool = True) -> "Network":
        self.dropout.training = mode
        return super().train(mode)

    def latent(self, images: Tensor, inputs: TensorInputs, layers: int = 1) -> Tensor:
        """What the last `layers` dense layers take in. The output counts as one."""
        values = self.pooling(self.encoder(images))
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

    def forward(self, images: Tensor, inputs: TensorInputs) -> Tensor | Gaussian:
        return self.output(self.latent(images, inputs))


class Tail(nn.Module):
    """A network's last dense layers, shared with it, as a model of their own over extracted features."""

    def __init__(self, network: Network, layers: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*[*network.hidden, network.output][-layers:])

    def forward(self, features: Tensor, inputs: TensorInputs) -> Tensor:
        return self.layers(features)
