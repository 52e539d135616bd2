"""The seconds of a stage that has not run, from a few real steps of its kind of work on this machine."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from search_spaces.budget import usual_epochs, whole_fits
from study.engine.costs import Pending
from study.engine.pruning import Halving
from study.planning.graph import Stage, digest
from study.planning.plan import Plan
from study.planning.stage_inputs import Files
from trainables.data.batches import Batches, Rows
from trainables.devices import choose_device
from trainables.ensembles.base import Problem
from trainables.errors import TrainingError
from trainables.messages import Job
from trainables.models.encoder import Encoder
from trainables.models.fitted import FittedModel
from trainables.stages.context import Context
from trainables.stages.learning import start_fit, start_pretraining
from trainables.training.fit import VALIDATION_PASSES, Fit
from trainables.training.loop import Learner
from trainables.training.monitor import Monitor
from trainables.training.optimizers import make_optimizers

SAMPLE_ROWS = 512
TIMED_SECONDS = 0.25


def timed(step: Callable[[], object]) -> float:
    """Seconds a call, after one to warm up."""
    step()
    began, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - began < TIMED_SECONDS:
        step()
        calls += 1
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    return (time.perf_counter() - began) / calls


class _Enough(Exception):
    pass


class _Stopwatch(Monitor):
    share = 1.0

    def __init__(self) -> None:
        self.began = time.perf_counter()

    def progress(self, share: float, score: float | None = None) -> None:
        if time.perf_counter() - self.began > TIMED_SECONDS:
            self.share = share
            raise _Enough


class Probe:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan, self.folder = plan, folder
        self.device = choose_device("auto" if plan.spec.resources.gpu != 0 else "cpu")
        split, sets = plan.prepared.split, plan.prepared.sets
        self.training, self.validation = map(len, split.folds[0])
        self.held_out = {"test": self.validation + len(split.test_of(0))} | {
            name: len(each.rows) for name, each in sets.items()
        }
        sample = replace(split, folds=[(split.folds[0][0][:SAMPLE_ROWS], split.folds[0][1][:SAMPLE_ROWS])])
        self.files = Files(replace(plan, prepared=replace(plan.prepared, split=sample), setups={}), folder)
        self.setups = {name: Probe(each, folder / name) for name, each in plan.setups.items()}
        self._known: dict[str, float] = {}

    def _once(self, key: Any, measure: Callable[[], Any]) -> Any:
        if (name := digest(key)) not in self._known:
            self._known[name] = measure()
        return self._known[name]

    def _context(self, stage: Stage, **changes: Any) -> Context:
        """An untrained network costs what a trained one does."""
        params = stage.params.model_copy(update={"objective": self.plan.spec.objective, **changes})
        files = {"images": Path(self.files.images["test"].path), "rows": Path(self.files.folds[0].path)}
        return Context(Job(stage.kind, params, precision=self.files.precision), files, self.folder, self.device)

    def _as_features(self, learner: Fit, width: int, inputs: int) -> Any:
        rows = learner.fold.training.rows
        features = np.random.default_rng(0).normal(1, 0.01, (len(rows), width)).astype(np.float32)
        return replace(
            learner.fold,
            training=Batches(Rows(features, np.arange(len(rows)), rows.inputs[:, :inputs], rows.targets), self.device),
        )

    def _step(self, learner: Learner) -> float:
        """Seconds of training for one row."""
        positions = np.arange(min(learner.settings["batch_size"], learner.rows))
        groups = [group._replace(lr=0.0) for group in learner.parameter_groups()]
        precision = next(each.precision for each in learner.module.train().modules() if isinstance(each, Encoder))
        optimizers = make_optimizers(groups, learner.settings.get("optimizer", "adam"), precision)

        def step() -> None:
            learner.module.zero_grad()
            learner.loss(positions).backward()
            for optimizer in optimizers:
                optimizer.step()

        return timed(step) / len(positions)

    def _forward(self, stage: Stage) -> float:
        """Seconds of the backbone's prediction for one image."""

        def measure() -> float:
            plain = replace(stage.params.network, output="linear", settings={"hidden": [], "batch_size": 32})
            learner = start_fit(self._context(stage, network=plain))
            images = learner.fold.training.take(np.arange(min(32, learner.rows)))[0]
            with torch.no_grad():
                return timed(lambda: learner.module.eval().encoder(images)) / len(images)

        return self._once([stage.variant.backbone, stage.params.network.enlarged], measure)

    def _pretrain(self, stage: Stage) -> float:
        step = self._once(
            [stage.variant.backbone, stage.params.method], lambda: self._step(start_pretraining(self._context(stage)))
        )
        return (stage.params.values or {})["epochs"] * (step * self.training + self._forward(stage) * self.validation)

    def _fit(self, stage: Stage) -> float:
        on_features, settings = "images" in stage.needs, stage.params.network.settings

        def measure() -> float:
            learner = start_fit(self._context(stage))
            if on_features:
                learner.fold = self._as_features(
                    learner,
                    learner.module.encoder(learner.fold.training.take(np.arange(2))[0]).shape[1],
                    stage.params.network.inputs,
                )
            return self._step(learner)

        step = self._once([stage.variant.backbone, stage.variant.transfer, stage.variant.output], measure)
        passes, forward = settings.get("passes", 1), 0.0 if on_features else self._forward(stage) * self.validation
        epochs = settings["epochs"]
        if epochs == "auto":
            epochs = usual_epochs(self.training, settings["batch_size"])
        return epochs * (step * self.training + forward * min(passes, VALIDATION_PASSES)) + forward * passes

    def _ensemble(self, stage: Stage) -> float:
        def measure() -> float:
            learner = start_fit(self._context(stage))
            model, fold = FittedModel(learner.module, stage.params.fitted([]).ensemble), learner.fold
            if stage.params.layers != "all":
                fold = self._as_features(learner, model.varied.parameters[0].shape[1], 0)
            watch = _Stopwatch()
            with suppress(_Enough, TrainingError):
                for _ in model.method.members(Problem(model.varied, fold, 0, watch, iter(()))):
                    pass
            return (time.perf_counter() - watch.began) / watch.share * self.training / learner.rows

        kind = [stage.variant.backbone, stage.variant.ensemble, stage.variant.layers]
        return self._once(kind, measure) + self._predict(stage, self.validation)

    def _predict(self, stage: Stage, rows: int) -> float:
        passes = (stage.params.values or {}).get("samples") or stage.params.network.settings.get("passes", 1)
        return 0.0 if "images" in stage.needs else self._forward(stage) * rows * passes

    def seconds(self, pending: Pending) -> float:
        stage = pending.stage
        if stage.variant.setup in self.setups:
            return self.setups[stage.variant.setup].seconds(pending)
        if stage.kind in ("extract", "predict"):
            with_training = stage.kind == "extract" and stage.held_out == "test"
            rows = self.held_out[stage.held_out] + (self.training if with_training else 0)
            return self._predict(stage, rows * max(stage.params.views, 1))
        whole = {"pretrain": self._pretrain, "fit": self._fit, "ensemble": self._ensemble}[stage.kind](stage)
        pruning = pending.run.pruning
        if pending.trials and self.plan.spec.protocol.pruning and isinstance(pruning, Halving):
            return whole * whole_fits(pending.trials, pruning.spared) / pending.trials
        return whole
