"""The stages that only run a model. They see held-out images, and never their targets."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from search_spaces.augmentation import Augment
from trainables.data.augment import augment
from trainables.data.batches import TensorInputs
from trainables.messages import FEATURES, PREDICTIONS, StageResult
from trainables.models import precision
from trainables.models.encoder import Encoder
from trainables.stages.context import Context


@precision.predicting()
def extract(context: Context) -> StageResult:
    """Features in the place of images: a frozen backbone's, or those that a fit's last `layers` take in."""
    forward: Callable[[Tensor, TensorInputs], Tensor]
    if "network" in context.files:
        forward = partial(context.model().network.latent, layers=int(context.params.layers))
    else:
        encoder = Encoder.of(context.params.network)
        context.start(encoder)
        encoder.to(context.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        forward = (
            partial(_augmented_copies, context, encoder)
            if context.params.copies
            else lambda images, inputs: encoder(images)
        )
    splits, stored = context.splits("train", "validation").values(), None
    began, done, total = time.perf_counter(), 0, sum(map(len, splits))
    for batches in splits:
        start = 0
        for images, inputs in batches.in_order():
            features = forward(images, inputs).cpu().numpy()
            if stored is None:
                shape = (len(batches.rows.images), *features.shape[1:])
                stored = np.lib.format.open_memmap(context.out / FEATURES, "w+", np.float32, shape)
            stored[batches.rows.index[start : start + len(features)]] = features
            start, done = start + len(features), done + len(features)
            context.monitor.progress(done / total)
    return StageResult(seconds_per_image=(time.perf_counter() - began) / total)


def _augmented_copies(context: Context, encoder: Encoder, images: Tensor, inputs: TensorInputs) -> Tensor:
    """(rows, copies, features + 6): each augmented copy's features, and its affine map. They are only trained on."""
    fastest = precision.fastest(context.device, encoder.backbone.gains_from_bfloat16)
    copies = []
    for _ in range(context.params.copies):
        changed, maps = augment(images, context.params.augment or Augment())
        with precision.computing_in(fastest if context.job.precision == "auto" else torch.float32, context.device):
            copies.append(torch.cat([encoder(changed), maps.flatten(1)], dim=1))
    return torch.stack(copies, dim=1)


def predict(context: Context) -> StageResult:
    model, splits = context.model(), context.splits("validation")
    began = time.perf_counter()
    predictions = {name: model.predict(batches) for name, batches in splits.items()}
    seconds = time.perf_counter() - began
    arrays = {
        f"{name}/{key}": values for name, prediction in predictions.items() for key, values in vars(prediction).items()
    }
    np.savez(context.out / PREDICTIONS, **arrays)
    return StageResult(seconds_per_image=seconds / sum(map(len, splits.values())))
