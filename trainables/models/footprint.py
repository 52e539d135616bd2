"""The memory that a network takes, estimated on the processor."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from search_spaces.geometry import WHITE, Inputs
from trainables.configs import ModelConfig
from trainables.data.batches import CARD_BYTES_A_PIXEL, MOST_PREDICTED, as_tensors
from trainables.models.mask_network import network_of

CONTEXT = 0.75 * 2**30  # CUDA's own, and its libraries' work space
WEIGHT_COPIES = 7  # the weights, their gradients, two moments, their average, the best epoch's, and a snapshot
SLACK = 1.5  # for the gradients of activations, and for gaps between blocks
PREDICTING_SHARE = 0.25  # of the activations that training keeps, which a prediction holds at once
ROWS = 2


@dataclass(frozen=True)
class Footprint:
    """In bytes, without those of the process or of CUDA's context."""

    weights: float  # with all their copies
    a_row: float  # that a forward pass keeps for the backward one, in float32. Mixed precision keeps about half.
    pixels: int  # of a row
    batch_size: int

    @property
    def training(self) -> float:
        return self.weights + SLACK * self.a_row * self.batch_size

    def on_card(self, card: float) -> float:
        """The more of training and of predicting, whose batches grow with the card's memory."""
        rows = min(card / CARD_BYTES_A_PIXEL / self.pixels, MOST_PREDICTED)
        return CONTEXT + max(self.training, self.weights + PREDICTING_SHARE * self.a_row * rows)


def footprint(config: ModelConfig, batch_size: int) -> Footprint:
    """A frozen backbone counts as one that trains."""
    with torch.random.fork_rng(devices=[]):
        network = network_of(replace(config, transfer="none")).train()
        weights = {tensor.untyped_storage().data_ptr(): tensor.nbytes for tensor in network.state_dict().values()}
        kept: dict[int, int] = {}

        def keep(tensor: Tensor) -> Tensor:
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in weights:
                kept[storage.data_ptr()] = storage.nbytes()
            return tensor

        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            inputs = as_tensors(Inputs.unknown(ROWS, config.inputs, config.geometry))
            network.latent(WHITE * torch.rand(ROWS, *config.geometry.shape), inputs)
    pixels = math.prod(config.enlarged or config.geometry.frame) * max(config.geometry.tiles, 1)
    return Footprint(WEIGHT_COPIES * sum(weights.values()), sum(kept.values()) / ROWS, pixels, batch_size)
