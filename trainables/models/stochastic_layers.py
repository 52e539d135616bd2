"""The part of a network that an ensemble varies, and the outputs of its members."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trainables.data.batches import TensorInputs
from trainables.models.dropout import Dropout
from trainables.models.network import Network, Tail

CHUNK_VALUES = 2**22  # in one chunk of members, of their outputs or of batches


class StochasticLayers:
    """The last `layers` dense layers, or "all" of the network. BatchNorm keeps its statistics in both cases."""

    def __init__(self, network: Network, layers: str, dropout_rate: float = 0.0) -> None:
        self.task, self.last_layer = network.eval().task, layers == "1"
        dense: list[Any] = [*network.hidden, network.output]
        self.module: nn.Module = network
        self.is_tail = layers != "all"
        if layers == "all":
            backbone = network.encoder.backbone
            parts = [*dense, network.pooling] if network.encoder.frozen else [backbone, *dense, network.pooling]
            sites = backbone.dropout_sites[:-1]  # the last feeds the first dense layer, whose input is dropped anyway
        else:
            self.module = Tail(network, int(layers))
            parts = dense = dense[-int(layers) :]
            sites = []
        self.dropout = Dropout(dropout_rate, sites, dense) if dropout_rate else Dropout(0.0, [], [])
        # Members that are plain dense layers run as one stack of matrices.
        self.stacks = self.is_tail and not dropout_rate
        self._activations = [layer[1] for layer in dense[:-1]]

        self.parameters = [parameter for part in parts for parameter in part.parameters()]
        buffers = [buffer for part in parts for buffer in part.buffers() if buffer.is_floating_point()]
        self._tensors = [*self.parameters, *buffers]
        names = {id(tensor): name for name, tensor in (*self.module.named_parameters(), *self.module.named_buffers())}
        self._shapes = {names[id(tensor)]: tensor.shape for tensor in self._tensors}

    @torch.no_grad()
    def flat(self) -> Tensor:
        """The present weights as one vector. For a last layer: its matrix (outputs, features), then its bias."""
        return torch.cat([tensor.reshape(-1) for tensor in self._tensors])

    def _unflattened(self, flat: Tensor) -> dict[str, Tensor]:
        """The inverse of `flat`, by the tensors' names in `module`. `flat` may be (members, weights) too."""
        pieces = flat.split([shape.numel() for shape in self._shapes.values()], dim=-1)
        return {
            name: piece.reshape(*flat.shape[:-1], *shape)
            for (name, shape), piece in zip(self._shapes.items(), pieces, strict=True)
        }

    @torch.no_grad()
    def load(self, flat: Tensor) -> None:
        for tensor, values in zip(self._tensors, self._unflattened(flat).values(), strict=True):
            tensor.copy_(values)

    def outputs(self, members: Tensor, passes: int, values: Tensor, inputs: TensorInputs) -> Iterator[Tensor]:
        """Chunks of (members, rows, outputs). `members` is (members, weights), and may lie on disk or the CPU."""
        if self.stacks:
            for chunk in members.split(self._chunk_size(members, values, members.shape[1])):
                yield self._stacked(chunk.to(values.device, non_blocking=True), values)
            return
        one_by_one = itertools.chain.from_iterable(self._passes(member, passes, values, inputs) for member in members)
        size = self._chunk_size(members, values, weights=0)
        while chunk_outputs := list(itertools.islice(one_by_one, size)):
            yield torch.cat(chunk_outputs)

    def _chunk_size(self, members: Tensor, values: Tensor, weights: int) -> int:
        """How many members' outputs, and `weights` values of each, are held at once. A graph holds them all."""
        if torch.compiler.is_exporting():
            return len(members)
        widest = max(shape[0] for shape in self._shapes.values()) if self.stacks else self.task.width
        return max(CHUNK_VALUES // max(weights, len(values) * widest), 1)

    def _stacked(self, members: Tensor, features: Tensor) -> Tensor:
        """All members' first layers are one product, as they share their input."""
        matrix, bias, *later = self._unflattened(members).values()
        values = torch.addmm(bias.flatten(), features, matrix.flatten(0, 1).T)
        values = values.unflatten(1, bias.shape).transpose(0, 1)
        for activation, matrix, bias in zip(self._activations, later[::2], later[1::2], strict=True):
            values = activation(values) @ matrix.mT + bias[:, None]
        return values

    def _passes(self, member: Tensor, passes: int, values: Tensor, inputs: TensorInputs) -> Iterator[Tensor]:
        call = partial(torch.func.functional_call, self.module, self._unflattened(member.to(values.device)))
        return self.dropout.thinned(lambda *arguments: call(arguments), passes, values, inputs)
