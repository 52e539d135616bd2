"""The rows that an ensemble of last layers learns from, where the targets are masks."""

import math

import numpy as np
import torch
from torch.nn import functional

from search_spaces.augmentation import Augment
from search_spaces.geometry import Geometry, Inputs
from trainables.data.batches import Batches, Rows, prediction_rows
from trainables.data.fold import Fold
from trainables.models.mask_network import MaskNetwork
from trainables.models.precision import predicting

IMAGES, PATCHES, PIXELS = 192, 48, 2**14


def sampled_images(geometry: Geometry) -> int:
    return PATCHES if geometry.patching else IMAGES


@predicting()
def pixel_fold(network: MaskNetwork, fold: Fold, layers: int) -> Fold:
    """With the features of some pixels of augmented training images as its training rows.

    Half are drawn by the network's doubt, as nearly all pixels are plain background. That does not look at the truth,
    so the probabilities that are learned stay those of all pixels.
    """
    chosen = torch.randperm(len(fold.training))[: sampled_images(network.config.geometry)].numpy()
    each, size = math.ceil(PIXELS / len(chosen)), prediction_rows(network.config.geometry.shape, fold.training.device)
    features, targets = [], []
    for start in range(0, len(chosen), size):
        images, inputs, masks = fold.augmented(chosen[start : start + size], network.task)
        encoded = network.encoded(images)
        probability = network(encoded, inputs).sigmoid().view(len(images), -1, network.task.width)
        doubt = (probability * (1 - probability)).sum(2) + 1e-12
        places = torch.multinomial(doubt + doubt.mean(1, keepdim=True), each, replacement=True)[:, :, None]
        latent = network.latent(encoded, inputs, layers).view(len(images), doubt.shape[1], -1)
        truths = functional.interpolate(masks, network.task.grid, mode="area").flatten(2).mT
        features.append(latent.take_along_dim(places, dim=1).flatten(0, 1))
        targets.append(truths.take_along_dim(places, dim=1).flatten(0, 1))
    index = np.arange(each * len(chosen))
    values, shares = (torch.cat(parts).cpu().numpy() for parts in (features, targets))
    rows = Rows(values, index, Inputs.of(np.empty((len(index), 0))), shares, units=index // each)
    return Fold(Batches(rows, fold.training.device), fold.validation, Augment())
