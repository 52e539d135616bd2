"""The stage that runs finished models on a held-out set. Like all others, it sees no held-out target."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from trainables.data.batches import Batches, TensorInputs, prediction_rows, upload
from trainables.data.corruptions import degrade
from trainables.messages import StageResult
from trainables.models.fitted import FittedModel, finite_prediction
from trainables.models.precision import predicting
from trainables.stages.context import Context


@predicting()
def test(context: Context) -> StageResult:
    """Writes N.npz for model N. The models have one encoder, which sees each image once."""
    job, models, rows = context.job, _models(context), context.split("test")
    arrays: list[dict[str, np.ndarray]] = [{} for _ in models]
    done = 0
    for place, split in enumerate(job.splits):
        rng = np.random.default_rng([job.params.seed, place])
        estimates = defaultdict(list)
        for images, inputs in _degraded(rows, split, rng) if job.degrades else rows.in_order():
            pooled = None
            for number, model in enumerate(models):
                estimate, pooled = model(images, inputs, pooled)
                estimates[number].append(estimate.to(torch.device("cpu")))
            done += len(images)
            context.monitor.progress(done / (len(rows) * len(job.splits)))
        for number, model in enumerate(models):
            prediction = finite_prediction(model.task.estimate_type.joined(estimates[number]))
            arrays[number] |= {f"{split}/{name}": values for name, values in vars(prediction).items()}
    for number, own in enumerate(arrays):
        np.savez(context.out / f"{number}.npz", allow_pickle=False, **own)
    return StageResult()


def _models(context: Context) -> list[FittedModel]:
    files, models = context.files, list[FittedModel]()
    for number, config in enumerate(context.job.models):
        model = FittedModel.read(config, files[f"network{number}"], files.get(f"members{number}"), context.device)
        if models and config.network.transfer == "frozen":  # the copies would fill the memory
            model.network.encoder = models[0].network.encoder
        models.append(model)
    return models


def _degraded(batches: Batches, how: str, rng: np.random.Generator) -> Iterator[tuple[Tensor, TensorInputs]]:
    rows = batches.rows
    size = prediction_rows(rows.images.shape[1:])
    for start in range(0, len(rows), size):
        part = slice(start, start + size)
        images = degrade(np.asarray(rows.images[rows.index[part]]), how, rng)
        yield upload(images, batches.device), batches.inputs[part]
