"""The stages that only run a model. They see held-out images, and never their targets."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from search_spaces.augmentation import Augment
from trainables.data.augment import Changes, augment, pack_copy, unpack_copy
from trainables.data.batches import TensorInputs, upload
from trainables.messages import FEATURES, PREDICTIONS, StageResult
from trainables.models import precision
from trainables.models.encoder import Encoder, placed
from trainables.stages.context import Context
from trainables.stages.prediction_file import writing_predictions

Forward = Callable[[Tensor, TensorInputs, Changes | None], Tensor]


@precision.predicting()
def extract(context: Context) -> StageResult:
    """Features in the place of images: a frozen backbone's, or those that a fit's last `layers` take in.

    With `copies` they are those of augmented copies, as (rows, copies, a packed copy).
    """
    forward, encoder = _extractor(context)
    axes = len(context.params.network.geometry.frame)
    splits, stored = context.splits("train", "validation"), None
    if context.params.copies and "network" in context.files:
        splits = {"train": splits["train"]}
    began, done, total = time.perf_counter(), 0, sum(map(len, splits.values()))
    for name, batches in splits.items():
        start = 0
        for images, inputs in batches.in_order():
            rows = batches.rows.index[start : start + len(images)]
            if context.params.copies:
                copies = [_encoded_copy(context, encoder, images, rows, copy) for copy in range(context.params.copies)]
                features = torch.stack([pack_copy(forward(own, inputs, how), how) for own, how in copies], 1)
            else:
                features = forward(
                    images, inputs, Changes.none(len(rows), images.device, axes) if name == "train" else None
                )
            if stored is None:
                shape = (len(batches.rows.images), *features.shape[1:])
                stored = np.lib.format.open_memmap(context.out / FEATURES, "w+", np.float32, shape)
            stored[rows] = features.cpu().numpy()
            start, done = start + len(rows), done + len(rows)
            context.monitor.progress(done / total)
    # Copies are only trained on, so they add nothing to the time of a prediction.
    return StageResult(seconds_per_image=0.0 if context.params.copies else (time.perf_counter() - began) / total)


def _extractor(context: Context) -> tuple[Forward, Callable[[Tensor], Tensor]]:
    """What makes the features, and its first part, which encodes training images."""
    encode: Callable[[Tensor], Tensor]
    if "network" in context.files:
        network, layers = context.model().network, int(context.params.layers)
        encoder, encode = network.encoder, partial(network.encoded, in_training=True)

        def forward(images: Tensor, inputs: TensorInputs, changes: Changes | None) -> Tensor:
            return network.latent(images, inputs, layers, changes)
    else:
        encoder = encode = Encoder.of(context.params.network)
        context.start(encoder)
        placed(encoder, context.device, encoder.geometry).eval()

        def forward(images: Tensor, inputs: TensorInputs, changes: Changes | None) -> Tensor:
            return encoder(images)

    dtype = torch.float32
    if context.job.precision == "auto" and encoder.frozen:
        dtype = precision.fastest(context.device, encoder.backbone.gains_from_bfloat16)

    def encode_quickly(images: Tensor) -> Tensor:
        with precision.computing_in(dtype, context.device):
            return encode(images)

    return forward, encode_quickly


def _encoded_copy(
    context: Context, encode: Callable[[Tensor], Tensor], images: Tensor, rows: NDArray[np.int64], copy: int
) -> tuple[Tensor, Changes]:
    """Of an augmented copy of each image. A frozen backbone's have been stored."""
    if "copies" in context.files:
        return unpack_copy(upload(np.load(context.files["copies"], mmap_mode="r")[rows, copy], context.device))
    changed, changes = augment(images, context.params.augment or Augment(), context.params.network.geometry.spacing)
    return encode(changed), changes


def predict(context: Context) -> StageResult:
    model, splits = context.model(), context.splits("validation")
    began = time.perf_counter()
    with writing_predictions(context.out / PREDICTIONS) as add:
        for name, batches in splits.items():
            for estimate in model.estimates(batches):
                add(name, estimate)
        seconds = time.perf_counter() - began
    return StageResult(seconds_per_image=seconds / sum(map(len, splits.values())))
