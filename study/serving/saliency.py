"""Where a model looked: what changes when a patch of the image is covered (Zeiler and Fergus, 2014).

Occlusion needs no gradient, so it explains the whole model as it answers: all folds and members, and the calibration.
"""

import importlib.util
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from analysis.predictions import FindingsPrediction, Floats, Prediction
from search_spaces.common.errors import InputError
from search_spaces.geometry import ArrayInputs
from search_spaces.tasks import TASKS
from study.serving.fold_mixture import FoldMixture
from trainables.configs import ModelConfig
from trainables.data.batches import prediction_rows

# A patch's side and its step, as shares of the image's side. That is 100 predictions, or 25 for each view or slice.
FOR_ONE_IMAGE, FOR_TILES = (1 / 4, 1 / 12), (1 / 3, 1 / 6)
MOST_FINDINGS = 4  # that get a map unasked
ROUNDING = 1e-4  # a change in uncertainty below this share of it is none


class Saliency(NamedTuple):
    """A map has the example's shape without its channels: the mean change over the patches that cover a pixel."""

    answers: Floats  # maps of how far the answer moves when the pixel is covered: one, or one for each of `findings`
    uncertainty: Floats  # positive where the pixel adds doubt, and negative where it removes some
    findings: Sequence[int] = ()  # their maps are negative where a pixel speaks against the finding


def check_can_explain(config: ModelConfig) -> None:
    if TASKS[config.task].has_masks:
        raise InputError("a mask shows where the model looked, and --masks writes its doubt too. Leave out --explain.")
    if not importlib.util.find_spec("captum"):
        raise InputError("saliency maps need an extra. In the checkout, run: pip install '.[explain]'")
    if config.geometry.is_vector:
        raise InputError("this model takes feature vectors, which have no picture to draw a saliency map on.")


def _findings_to_explain(prediction: Prediction) -> list[int]:
    """The likeliest of those that it calls, or else the one that is nearest to being called."""
    if not isinstance(prediction, FindingsPrediction):
        return []
    odds = prediction.log_odds[0]
    called = [finding for finding in np.argsort(-odds).tolist() if prediction.called[0, finding]]
    return called[:MOST_FINDINGS] or [int(np.argmax(odds - prediction.thresholds[0]))]


def saliency(
    mixture: FoldMixture,
    example: NDArray[Any],
    inputs: ArrayInputs,
    confidence_function: str,
    finding: int | None = None,
    before_batch: Callable[[], None] = lambda: None,
) -> Saliency:
    """The maps of one example, whose `inputs` have one row. `before_batch` may raise, to give up."""
    from captum.attr import Occlusion

    geometry = mixture.config.geometry
    channels, height, width = geometry.channels, geometry.height, geometry.width
    tiles = torch.tensor(example.swapaxes(0, 1) if geometry.is_scan else example).float()
    tiles = tiles.reshape(1, -1, channels, height, width)
    before, _ = mixture.predict(example[None], inputs)
    confidence_before = before.confidence(confidence_function)
    findings = _findings_to_explain(before) if finding is None else [finding]

    def outcomes(covered: Tensor) -> Tensor:
        """A column for each map. Captum reports by how much each falls."""
        before_batch()
        same_inputs = inputs[np.zeros(len(covered), int)]
        examples = covered.swapaxes(1, 2) if geometry.is_scan else covered.reshape(-1, *example.shape)
        after, _ = mixture.predict(examples.numpy(), same_inputs)
        doubt = confidence_before - after.confidence(confidence_function)
        doubt[np.abs(doubt) <= ROUNDING * np.abs(confidence_before)] = 0
        shift = after.shift_from(before)
        return torch.tensor(np.c_[-(shift[:, findings] if findings else shift), doubt])

    patch, step = FOR_ONE_IMAGE if tiles.shape[1] == 1 else FOR_TILES
    depth = geometry.depth  # a scan is covered a block at a time, and it is 1 for all else
    maps = Occlusion(outcomes).attribute(
        tiles,
        sliding_window_shapes=(math.ceil(patch * depth), channels, math.ceil(patch * height), math.ceil(patch * width)),
        strides=(math.ceil(step * depth), channels, math.ceil(step * height), math.ceil(step * width)),
        baselines=tiles.mean((3, 4), keepdim=True).expand_as(tiles),  # black would be a finding of its own
        perturbations_per_eval=prediction_rows(example.shape, mixture.device),
    )
    of_one_channel = maps[:, :, 0].reshape(
        len(maps), *([depth] if geometry.is_scan else example.shape[:-3]), height, width
    )
    values = of_one_channel.double().numpy()
    return Saliency(values[:-1], values[-1], findings)
