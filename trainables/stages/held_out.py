"""The stage that runs finished models on a further set of images. Like all others, it sees no held-out target."""

from collections import defaultdict

import numpy as np
import torch

from analysis.predictions import Prediction
from trainables.data.batches import prediction_rows, upload
from trainables.data.corruptions import degrade
from trainables.errors import TrainingError
from trainables.messages import StageResult
from trainables.models.fitted import FittedModel
from trainables.stages.context import Context


@torch.no_grad()
def test(context: Context) -> StageResult:
    """Writes N.npz for model N. The models have one encoder, which sees each image once."""
    job, files, models = context.job, context.files, list[FittedModel]()
    for number, config in enumerate(job.models):
        models.append(
            FittedModel.read(config, files[f"network{number}"], files.get(f"members{number}"), context.device)
        )
        if config.network.transfer == "frozen":  # the copies would fill the memory
            models[-1].network.encoder = models[0].network.encoder
    images = np.load(files["images"], mmap_mode="r")
    with np.load(files["held_out"]) as stored:
        index, inputs = stored["index"], stored["inputs"]
    size, found = prediction_rows(images.shape), defaultdict[tuple[int, str], list[Prediction]](list)
    for done, split in enumerate(job.splits):
        rng = np.random.default_rng([job.params.seed, done])
        for start in range(0, len(index), size):
            batch, pooled = np.asarray(images[index[start : start + size]]), None
            pixels = upload(
                degrade(batch, split, rng, job.params.network.tile[1]) if job.degrades else batch, context.device
            )
            extra = upload(inputs[start : start + size], context.device)
            for number, model in enumerate(models):
                prediction, pooled = model.predict_images(pixels, extra, pooled)
                found[number, split].append(prediction)
            context.monitor.progress((done + (start + len(batch)) / len(index)) / len(job.splits))
    for number in range(len(models)):
        whole = {split: found[number, split][0].concatenate(found[number, split]) for split in job.splits}
        arrays = {f"{split}/{name}": values for split, each in whole.items() for name, values in vars(each).items()}
        if not all(np.isfinite(values).all() for values in arrays.values()):
            raise TrainingError("the predictions are not finite")
        np.savez(context.out / f"{number}.npz", allow_pickle=False, **arrays)
    return StageResult()
