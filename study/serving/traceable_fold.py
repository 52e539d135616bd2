"""One fold's `FittedModel` as a module. It changes no weights as it runs, and has no loop over dropout's passes."""

from typing import Any

import torch
from torch import Tensor, nn

from study.serving.fold_mixture import rebuilding
from study.serving.traceable_tasks import Finishing
from trainables.models.dropout import Dropout
from trainables.models.encoder import Encoder
from trainables.models.fitted import FittedModel
from trainables.models.weights import prefixed


def _copy(model: FittedModel, encoder: Encoder | None) -> FittedModel:
    """With the first weights of `model`, and no members. `encoder` replaces its own."""
    with rebuilding():
        copy = FittedModel.load(model.config, prefixed("network/", model.network.state_dict()), torch.device("cpu"))
    copy.network.output.freeze()
    copy.network.encoder = encoder or copy.network.encoder
    return copy


class _Passes(nn.Module):
    """All of dropout's passes as one batch. It gives (passes, rows, outputs)."""

    def __init__(self, module: nn.Module, dropout: Dropout, passes: int) -> None:
        super().__init__()
        self.module, self.dropout, self.passes = module, dropout, passes

    def forward(self, *arguments: Tensor) -> Tensor:
        copies = [each.repeat(self.passes, *[1] * (each.ndim - 1)) for each in arguments]
        self.dropout.together = self.passes
        try:
            return self.module(*copies).unflatten(0, (self.passes, -1))
        finally:
            self.dropout.together = 0


class _StackedTails(nn.Module):
    """The last dense layers of all members at once. It gives (members, rows, outputs)."""

    def __init__(self, model: FittedModel, layers: int) -> None:
        super().__init__()
        shapes = [each.shape for each in model.varied.parameters]
        parts = torch.tensor(model.members).split([each.numel() for each in shapes], dim=1)
        stacked = [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]
        self.matrices = nn.ParameterList(each.mT.contiguous() for each in stacked[::2])
        self.biases = nn.ParameterList(each[:, None].contiguous() for each in stacked[1::2])
        hidden: list[Any] = list(model.network.hidden)
        self.activations = nn.ModuleList([*(layer[1] for layer in hidden), nn.Identity()][-layers:])

    def forward(self, features: Tensor, inputs: Tensor) -> Tensor:
        for matrix, bias, activation in zip(self.matrices, self.biases, self.activations, strict=True):
            features = activation(features @ matrix + bias)
        return features


def _stacks(model: FittedModel) -> bool:
    return model.ensemble is not None and model.ensemble.layers != "all" and not model.varied.dropout.rate


def separate_networks(model: FittedModel) -> int:
    """How many its module holds."""
    return 1 if model.ensemble is None or _stacks(model) else len(model.members)


class Fold(nn.Module):
    constants: Tensor
    factors: Tensor

    def __init__(self, model: FittedModel, frozen: Encoder | None) -> None:
        """`frozen` is an earlier fold's encoder, if this one has the same."""
        super().__init__()
        self.network = _copy(model, frozen).network
        self.register_buffer("constants", torch.tensor(model.noise or [0], dtype=torch.float64))
        self.register_buffer("factors", torch.tensor(model.calibration or [1], dtype=torch.float64))
        self.tail = int(model.ensemble.layers) if model.ensemble and model.ensemble.layers != "all" else 0
        self.members = nn.ModuleList()
        if _stacks(model):
            self.members.append(_StackedTails(model, self.tail))
        elif model.ensemble:
            for weights in model.members:
                member = _copy(model, self.network.encoder if self.network.encoder.frozen else None)
                member.varied.load(torch.tensor(weights))
                self.members.append(_Passes(member.varied.module, member.varied.dropout, member.passes))
        elif not self.network.output.learns_noise and (self.network.output.dropout_rate or model.passes > 1):
            self.members.append(_Passes(self.network, self.network.dropout, model.passes))

    def forward(self, images: Tensor, pooled: Tensor, inputs: Tensor) -> tuple[Any, Finishing]:
        """As `FittedModel.predict_images`, up to the raw outputs. `pooled` is what this fold's encoder gave."""
        network = self.network
        latent = network.latent(pooled, inputs)
        if self.members:
            whole = pooled if network.encoder.frozen else images
            features = network.latent(pooled, inputs, self.tail) if self.tail else whole
            outputs = torch.cat([member(features, inputs) for member in self.members])
        elif network.output.learns_noise:
            outputs = network.output(latent)
        else:
            outputs = torch.cat(list(network.output.sample(latent)))
        ones = torch.ones_like(pooled[:, :1], dtype=torch.float64)
        lengths = network.pixel_lengths(inputs).double() if network.config.scaled else ones
        distance = torch.zeros_like(ones[:, 0]) if network.distance is None else network.distance(latent)
        return outputs, Finishing(network.task, self.constants, self.factors, lengths, distance)
