"""The GPU memory that training a network takes, estimated on the processor."""

from dataclasses import replace

import torch
from torch import Tensor

from search_spaces.geometry import WHITE, Inputs
from trainables.configs import ModelConfig
from trainables.data.batches import as_tensors
from trainables.models.mask_network import network_of

CONTEXT = 0.75 * 2**30  # CUDA's own, and its libraries' work space
WEIGHT_COPIES = 7  # the weights, their gradients, two moments, their average, the best epoch's, and a snapshot
SLACK = 1.5  # for the gradients of activations, and for gaps between blocks
ROWS = 2


def training_bytes(config: ModelConfig, batch_size: int) -> float:
    """Counts what a forward pass keeps for the backward one, in float32. Mixed precision keeps about half of it.

    A frozen backbone counts as one that trains, which covers the larger batches in which it predicts.
    """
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
    return CONTEXT + WEIGHT_COPIES * sum(weights.values()) + SLACK * sum(kept.values()) * batch_size / ROWS
