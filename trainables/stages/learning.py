"""The stages that learn: a pre-training, a fit and an ensemble. None is given a held-out row."""

import math
import os
import shutil
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

import analysis.tasks
from trainables.data.fold import Fold
from trainables.ensembles.base import Problem
from trainables.ensembles.descent import with_absolute_rate
from trainables.ensembles.pixel_rows import pixel_fold
from trainables.extension import registry
from trainables.messages import ENCODER, KEPT, MEMBERS, NETWORK, StageResult
from trainables.models import weights
from trainables.models.encoder import Encoder, placed
from trainables.models.fitted import FittedModel
from trainables.models.mask_network import MaskNetwork, network_of
from trainables.pretraining.base import Pretraining
from trainables.stages.context import Context
from trainables.tasks import TASKS
from trainables.training.fit import Fit
from trainables.training.loop import train
from trainables.training.mask_fit import MaskFit
from trainables.training.mask_validation import validate_masks
from trainables.training.tta_choice import choose_tta

INTERIM_MEMBERS = 10  # that stand for an unfinished ensemble, when a monitor wants its score


def start_pretraining(context: Context) -> Pretraining:
    params, fold = context.params, context.fold()
    encoder, task = Encoder.of(params.network), TASKS[params.network.task](params.network.width)
    context.start(encoder)
    task.adapt(fold.training.rows.targets)
    method = registry.methods("pretraining")[params.method]
    learner = method(encoder, task, fold, params.values or {}, params.seed)
    placed(learner.module, context.device, encoder.geometry)
    return learner


def pretrain(context: Context) -> StageResult:
    learner = start_pretraining(context)
    history = train(learner, context.params.seed, context.monitor, allowance=context.job.allowance)
    weights.save(learner.encoder.state_dict(), context.out / ENCODER)
    return StageResult(history=history, precision=_precision_of(learner.encoder), warnings=learner.health_warnings())


def start_fit(context: Context) -> Fit:
    network, fold = network_of(context.params.network), context.fold()
    context.start(network.encoder)
    network.adapt(fold.training.rows)
    if network.settings["class_weights"] == "balanced":
        network.task.balance(fold.training.rows.targets)
    kind = MaskFit if isinstance(network, MaskNetwork) else Fit
    learner = kind(network.place(context.device), fold, context.params.objective, context.params.auto_augment)
    learner.prepare_output(np.random.default_rng(context.params.seed))
    return learner


def fit(context: Context) -> StageResult:
    learner = start_fit(context)
    history = train(learner, context.params.seed, context.monitor, context.params.last_epoch, context.job.allowance)
    fold = replace(learner.fold, validation=choose_tta(learner))
    weights.save(learner.module.state_dict(), context.out / NETWORK)
    result = assess(FittedModel(learner.module), fold, context.params.objective)
    result.tta = learner.module.tta.kept if learner.module.tta else []
    result.history, result.precision = history, _precision_of(learner.module.encoder)
    result.warnings += learner.health_warnings()
    return result


def rows_of_ensemble(model: FittedModel, fold: Fold) -> Fold:
    """No stage extracts the features of pixels, as they would fill the disk."""
    on_pixels = model.tail and isinstance(model.network, MaskNetwork)
    return pixel_fold(cast(MaskNetwork, model.network), fold, model.tail) if on_pixels else fold


def ensemble(context: Context) -> StageResult:
    model, fold, monitor, path = context.model(), context.fold(), context.monitor, context.out / MEMBERS
    model.task.assume_noise(context.job.constants)

    def reached(done: int, flat: Tensor) -> None:
        file.flush()
        if monitor.snapshot_due():
            monitor.save_snapshot(
                {"done": torch.tensor(done), "weights": flat, "bytes": torch.tensor(file.tell())}, path
            )
        if monitor.scores_members:
            if file.tell():
                model.map_members(path)
                made = len(model.members)
                newest_first = list(reversed(range(made)))
                model.members = model.members[newest_first[:: math.ceil(made / INTERIM_MEMBERS)]]
            else:
                model.members = flat[None]
            monitor.progress(0, assess(model, fold, context.params.objective).value)

    refits = (context.model(f"refit{number}").varied.flat() for number in range(model.method.refits))
    problem = Problem(model.varied, rows_of_ensemble(model, fold), context.params.seed, monitor, refits, reached)
    model.method.values = with_absolute_rate(problem, model.method.values)  # before a snapshot moves the weights
    saved = monitor.last_snapshot()
    if saved:
        problem = replace(problem, done=int(saved["done"]))
        model.varied.load(saved["weights"])
        torch.manual_seed(problem.seed + problem.done)  # the same noise must not come twice
        shutil.copyfile(context.files[KEPT], path)
        os.truncate(path, int(saved["bytes"]))
    with path.open("ab") as file:
        for chunk in model.method.members(problem):
            file.write(chunk.detach().float().cpu().contiguous().numpy().data)
    model.map_members(path)
    return assess(model, fold, context.params.objective)


def assess(model: FittedModel, fold: Fold, objective: str) -> StageResult:
    """Calibrate the model on validation rows, and score it on them."""
    if fold.validation.rows.masks:
        scores = validate_masks(model, fold.validation)
        warnings = ["hardly any overlap: the validation Dice is under 0.05"] if scores["dice"] < 0.05 else []
        return StageResult(
            value=scores[objective],
            nll=scores["nll"],
            constants=model.constants,
            warnings=warnings,
            members=len(model.members),
        )
    prediction, targets = model.fit_constants(fold.validation), fold.validation.rows.truths
    scoring = analysis.tasks.TASKS[model.task.name]()
    return StageResult(
        value=scoring.validation_score(objective, targets, prediction),
        nll=scoring.validation_score("nll", targets, prediction),
        constants=model.constants,
        stretched=bool(model.stretch),
        warnings=model.task.health_warnings(prediction, targets, fold.training.rows.truths, model.ranks_cases),
        members=len(model.members),
    )


def _precision_of(encoder: Encoder) -> str:
    return str(encoder.precision).removeprefix("torch.")
