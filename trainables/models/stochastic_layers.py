"""The part of a network that an ensemble varies, and the outputs of its members."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainables.data.batches import upload
from trainables.models.dropout import Dropout
from trainables.models.dropout_passes import thinned
from trainables.models.network import Network, Tail

CHUNK_VALUES = 2**22  # in one chunk of members, of their outputs or of batches


class StochasticLayers:
    """The last `layers` dense layers, or "all" of the network. BatchNorm keeps its statistics in both cases."""

    def __init__(self, network: Network, layers: str, dropout_rate: float = 0.0) -> None:
        self.task, self.last_layer = network.eval().task, layers == "1"
        self.module: nn.Module = network if layers == "all" else Tail(network, int(layers))
        dense = [*network.hidden, network.output][0 if layers == "all" else -int(layers) :]
        # Each dense layer's input is dropped, and so is the backbone at its sites but the last, which feeds the first.
        sites = network.encoder.backbone.dropout_sites[:-1] if layers == "all" else []
        self.dropout = Dropout(dropout_rate, sites, dense) if dropout_rate else Dropout(0.0, [], [])
        whole = layers == "all" and not network.encoder.frozen
        parts = [network.encoder.backbone, *dense] if whole else dense
        parts = [*parts, network.pooling] if layers == "all" else parts
        self.parameters = [parameter for part in parts for parameter in part.parameters()]
        buffers = [buffer for part in parts for buffer in part.buffers() if buffer.is_floating_point()]
        self._tensors = [*self.parameters, *buffers]

    @torch.no_grad()
    def flat(self) -> Tensor:
        """The present weights as one vector. For a last layer: its matrix (outputs, features), then its bias."""
        return torch.cat([tensor.reshape(-1) for tensor in self._tensors])

    @torch.no_grad()
    def load(self, flat: Tensor) -> None:
        for tensor, values in zip(self._tensors, flat.split([each.numel() for each in self._tensors]), strict=True):
            tensor.copy_(values.view(tensor.shape))

    def outputs(self, members: NDArray[np.float32], passes: int, features: Tensor, inputs: Tensor) -> Iterator[Tensor]:
        """Chunks of (members, rows, outputs). `members` is (members, weights), and may be a memory map."""
        if self.last_layer and not self.dropout.rate:
            return self._stacked(members, features)
        return self._one_by_one(members, passes, features, inputs)

    def _stacked(self, members: NDArray[np.float32], features: Tensor) -> Iterator[Tensor]:
        width = self.task.width
        size = max(CHUNK_VALUES // max(members.shape[1], len(features) * width), 1)
        for start in range(0, len(members), size):
            chunk = upload(np.array(members[start : start + size]), features.device)
            matrices, biases = chunk[:, :-width].reshape(len(chunk) * width, -1), chunk[:, -width:].reshape(-1)
            yield torch.addmm(biases, features, matrices.T).view(len(features), len(chunk), width).transpose(0, 1)

    def _one_by_one(
        self, members: NDArray[np.float32], passes: int, values: Tensor, inputs: Tensor
    ) -> Iterator[Tensor]:
        def outputs() -> Iterator[Tensor]:
            own = self.flat()
            try:
                for member in members:
                    self.load(upload(np.array(member), values.device))
                    yield from thinned(self.module, self.dropout, passes, values, inputs)
            finally:
                self.load(own)

        each, size = outputs(), max(CHUNK_VALUES // (len(values) * self.task.width), 1)
        while chunk := list(itertools.islice(each, size)):
            yield torch.cat(chunk)
