"""The stage that runs finished models on a held-out set. Like all others, it sees no held-out target."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np
from torch import Tensor

from search_spaces.geometry import Geometry
from trainables.data.batches import Batches, TensorInputs, rows_at_once, upload
from trainables.data.corruptions import degrade, degrade_scans
from trainables.estimates.base import Estimate
from trainables.messages import StageResult
from trainables.models.fitted import FittedModel, encoding_sources, of_each_model
from trainables.models.precision import predicting
from trainables.models.windows import over_windows
from trainables.stages.context import Context
from trainables.stages.prediction_file import writing_predictions


@predicting()
def test(context: Context) -> StageResult:
    """Writes N.npz for model N. Models that encode alike encode each image once."""
    job, models, rows = context.job, _models(context), context.split("test")
    sources, geometry = encoding_sources(models), job.params.network.geometry

    def predict(inputs: TensorInputs, examples: Tensor) -> list[Estimate]:
        return of_each_model(models, sources, inputs, examples)[0]

    done = 0
    with ExitStack() as files:
        adders = [files.enter_context(writing_predictions(context.out / f"{n}.npz")) for n in range(len(models))]
        for place, split in enumerate(job.splits):
            rng = np.random.default_rng([job.params.seed, place])
            for images, inputs in _degraded(rows, geometry, split, rng) if job.degrades else rows.in_order():
                estimates = over_windows(geometry, images, partial(predict, inputs))
                for add in adders:
                    add(split, estimates.pop(0))  # a scan's maps are large, so none is kept
                done += len(images)
                context.monitor.progress(done / (len(rows) * len(job.splits)))
    return StageResult()


def _models(context: Context) -> list[FittedModel]:
    files, models = context.files, list[FittedModel]()
    for number, config in enumerate(context.job.models):
        model = FittedModel.read(config, files[f"network{number}"], files.get(f"members{number}"), context.device)
        if models and config.network.transfer == "frozen":  # the copies would fill the memory
            model.network.encoder = models[0].network.encoder
        models.append(model)
    return models


def _degraded(
    batches: Batches, geometry: Geometry, how: str, rng: np.random.Generator
) -> Iterator[tuple[Tensor, TensorInputs]]:
    rows = batches.rows
    size = rows_at_once(geometry, batches.device)
    for start in range(0, len(rows), size):
        part = slice(start, start + size)
        images = (degrade_scans if geometry.is_scan else degrade)(np.asarray(rows.images[rows.index[part]]), how, rng)
        yield upload(images, batches.device), batches.inputs[part]
