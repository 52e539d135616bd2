"""The whole model of one variant: encoder, dense layers and output."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from search_spaces.catalogue import with_neutral
from trainables.configs import FIT_SETTINGS, ModelConfig
from trainables.data.batches import Rows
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
        self.config, self.settings = (
            config,
            with_neutral(config.settings, FIT_SETTINGS["classic"][config.transfer] | dict(kind.settings)),
        )
        self.task = TASKS[config.task](config.width)
        self.encoder = Encoder.of(config)
        self.register_buffer("input_mean", torch.zeros(config.inputs))
        self.register_buffer("input_std", torch.ones(config.inputs))
        self.pooling = AttentionPooling(self.encoder.width, config.slices) if self.encoder.tiled else nn.Identity()
        hidden = config.settings["hidden"]
        widths = [self.encoder.width + config.inputs, *([hidden] if isinstance(hidden, int) else hidden)]
        self.hidden = nn.Sequential()
        for depth in range(1, len(widths)):
            relu = depth < len(widths) - 1 or self.task.relu_before_output
            dense = nn.Linear(widths[depth - 1], widths[depth])
            self.hidden.append(nn.Sequential(dense, nn.ReLU() if relu else nn.Identity()))
        self.output: Output = kind.for_task(self.task)(widths[-1], self.task, self.settings, config.rows)
        self.distance = ClassDistance(widths[-1], config.width) if config.class_distance else None
        sites = [] if self.encoder.frozen else self.encoder.backbone.dropout_sites
        # Without sites in the backbone, Monte Carlo dropout acts on the inputs of the dense layers.
        dense_layers = [*self.hidden, self.output] if self.output.dropout_rate and not sites else []
        self.dropout = Dropout(self.output.dropout_rate, sites if self.output.dropout_rate else [], dense_layers)

    def adapt(self, rows: Rows) -> None:
        """Standardise targets and extra inputs on the training rows."""
        self.task.adapt(rows.targets)
        if rows.inputs.size:
            columns = rows.inputs.astype(np.float64)
            self.input_mean.copy_(torch.tensor(columns.mean(axis=0)))
            self.input_std.copy_(torch.tensor(np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), 1.0)))
        if self.config.slices:  # a fixed field of view differs by rounding alone, which must not be blown up
            self.input_std[-3:].clamp_(min=LEAST_SIZE_SPREAD)

    def place(self, device: torch.device) -> "Network":
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def train(self, mode: bool = True) -> "Network":
        self.dropout.training = mode
        return super().train(mode)

    def latent(self, images: Tensor, inputs: Tensor, layers: int = 1) -> Tensor:
        """What the last `layers` dense layers take in. The output counts as one."""
        values = self.pooling(self.encoder(images))
        if inputs.shape[1]:
            # A second data set may lack the extra columns. It then gets their training mean.
            extra = ((inputs - self.input_mean) / self.input_std).nan_to_num(0.0)
            if (
                self.config.scaled
            ):  # the answer must be in proportion to a pixel's length, so the network is not told it
                extra = functional.pad(extra[:, :-1], (0, 1))
            values = torch.cat([values, extra], dim=1)
        for layer in list(self.hidden)[: len(self.hidden) + 1 - layers]:
            values = layer(values)
        return values

    def pixel_lengths(self, inputs: Tensor) -> Tensor:
        """(rows, 1), for a scaled network. A second data set may lack them, and gets their training mean."""
        return torch.where(inputs[:, -1:].isnan(), self.input_mean[-1], inputs[:, -1:])

    def forward(self, images: Tensor, inputs: Tensor) -> Tensor | Gaussian:
        return self.output(self.latent(images, inputs))


class Tail(nn.Module):
    """A network's last dense layers, shared with it, as a model of their own over extracted features."""

    def __init__(self, network: Network, layers: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*[*network.hidden, network.output][-layers:])

    def forward(self, features: Tensor, inputs: Tensor) -> Tensor:
        return self.layers(features)
