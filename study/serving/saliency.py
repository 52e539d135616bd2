"""Where a model looked: what changes when a patch of the image is covered (Zeiler and Fergus, 2014).

Occlusion needs no gradient, so it explains the whole model as it answers: all folds and members, and the calibration.
"""

import importlib.util
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from analysis.predictions import Floats
from search_spaces.common.errors import InputError
from study.serving.fold_mixture import FoldMixture
from trainables.configs import ModelConfig
from trainables.data import tiles
from trainables.data.batches import prediction_rows

# A patch's side and its step, as shares of the image's side. That is 100 predictions, or 25 for each view or slice.
FOR_ONE_IMAGE, FOR_TILES = (1 / 4, 1 / 12), (1 / 3, 1 / 6)
ROUNDING = 1e-4  # a change in uncertainty below this share of it is none


class Saliency(NamedTuple):
    """Each is (height, width): the mean change over the patches that cover a pixel."""

    prediction: Floats  # how far the answer moves when the pixel is covered
    uncertainty: Floats  # positive where the pixel adds doubt, and negative where it removes some


def check_can_explain(config: ModelConfig) -> None:
    if not importlib.util.find_spec("captum"):
        raise InputError("saliency maps need an extra. In the checkout, run: pip install '.[explain]'")
    if config.shape[1:] == (1, 1):
        raise InputError("this model takes feature vectors, which have no picture to draw a saliency map on.")


def saliency(mixture: FoldMixture, image: NDArray[Any], inputs: NDArray[np.float32], confidence: str) -> Saliency:
    """Of one (channels, height, width) image. `confidence` names the confidence function."""
    from captum.attr import Occlusion

    channels, height, width = mixture.folds[0].network.config.tile
    split = tiles.split(torch.tensor(image[None]).float(), height)
    before = mixture.predict(image[None], inputs[None])[0]

    def outcomes(covered: Tensor) -> Tensor:
        """Captum reports by how much each of these falls."""
        images = covered.transpose(1, 2).flatten(2, 3).numpy()
        after = mixture.predict(images, np.tile(inputs, (len(images), 1)))[0]
        doubt = before.confidence(confidence) - after.confidence(confidence)
        doubt[np.abs(doubt) <= ROUNDING * np.abs(before.confidence(confidence))] = 0
        return torch.tensor(np.c_[-after.shift_from(before), doubt])

    patch, step = FOR_ONE_IMAGE if split.shape[1] == 1 else FOR_TILES
    maps = Occlusion(outcomes).attribute(
        split,
        sliding_window_shapes=(1, channels, *(math.ceil(patch * side) for side in (height, width))),
        strides=(1, channels, *(math.ceil(step * side) for side in (height, width))),
        baselines=split.mean((3, 4), keepdim=True).expand_as(split),  # black would be a finding of its own
        perturbations_per_eval=prediction_rows((0, *image.shape)),
    )
    return Saliency(*maps[:, :, 0].flatten(1, 2).double().numpy())
