"""The seconds of a stage that has not run, from a few real steps of its kind of work on this machine."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from search_spaces.augmentation import Augment
from search_spaces.budget import ample_epochs, usual_epochs, whole_fits
from search_spaces.geometry import WHITE, Geometry, Inputs
from study.engine.costs import LAST_LAYER_SECONDS, Pending
from study.engine.pruning import Halving
from study.planning.graph import Stage
from study.planning.plan import Plan
from study.planning.stage_inputs import rows_file
from trainables.configs import ModelConfig
from trainables.data.batches import Batches, Rows
from trainables.data.fold import Fold
from trainables.data.scans import Scans
from trainables.ensembles import pixel_rows
from trainables.ensembles.base import Problem
from trainables.ensembles.descent import with_absolute_rate
from trainables.errors import TrainingError
from trainables.messages import Job
from trainables.models.encoder import Encoder, placed
from trainables.models.fitted import FittedModel
from trainables.stages.context import Context
from trainables.stages.learning import start_fit, start_pretraining
from trainables.training.fit import VALIDATION_PASSES
from trainables.training.loop import Learner
from trainables.training.monitor import Monitor
from trainables.training.optimizers import make_optimizers
from trainables.training.stopping import CHECKS

TIMED_SECONDS = 0.25
TIMED_PIXELS = {"cpu": 2**17, "cuda": 2**23}  # in a batch that is timed, at most
FEWEST_SCANS, FEWEST_ROWS, MOST_ROWS = 2, 4, 512  # of the sample
Timings = dict[str, Any]  # what has been measured, by a description of the work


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
    """Ends an ensemble's work once enough of it has been timed."""

    share = 1.0

    def __init__(self) -> None:
        self.began = time.perf_counter()

    def progress(self, share: float, score: float | None = None) -> None:
        if time.perf_counter() - self.began > TIMED_SECONDS:
            self.share = share
            raise _Enough


def _seconds_a_row(learner: Learner) -> float:
    """Of training."""
    positions = np.arange(min(learner.settings["batch_size"], learner.rows))
    groups = [group._replace(lr=0.0) for group in learner.parameter_groups()]
    encoder = next(module for module in learner.module.train().modules() if isinstance(module, Encoder))
    optimizers = make_optimizers(groups, learner.settings.get("optimizer", "adam"), encoder.precision)

    def step() -> None:
        learner.module.zero_grad()
        learner.loss(positions).backward()
        for optimizer in optimizers:
            optimizer.step()

    return timed(step) / len(positions)


class Probe:
    """Times untrained networks, which cost what trained ones do, on a sample of the training rows.

    A backbone is timed on images, and what follows it on made-up features. So variants and image sizes share most of
    their `timings`.
    """

    def __init__(self, plan: Plan, folder: Path, device: torch.device, timings: Timings) -> None:
        self.plan, self.folder, self.device, self.timings = plan, folder, device, timings
        self.setups = {name: type(self)(setup, folder / name, device, timings) for name, setup in plan.setups.items()}
        split = plan.prepared.split
        self.training, self.validation = map(len, split.folds[0])
        self.test = len(split.test_of(0))
        self.held_out = sum(len(held_out.rows) for held_out in plan.prepared.sets.values())

    def _once(self, work: object, measure: Callable[[], Any]) -> Any:
        if repr(work) not in self.timings:
            self.timings[repr(work)] = measure()
        return self.timings[repr(work)]

    def _context(self, stage: Stage, network: ModelConfig, on_features: bool = False) -> Context:
        """The stage with another network, on a sample that is both its training and its validation rows."""
        data, geometry = self.plan.prepared.data, network.geometry
        pixels = geometry.tiles * math.prod(network.enlarged or geometry.frame)
        size = int(
            np.clip(
                TIMED_PIXELS[self.device.type] // pixels, FEWEST_SCANS if geometry.is_scan else FEWEST_ROWS, MOST_ROWS
            )
        )
        size = max(size, network.settings.get("inducing_points", 0) if on_features else 0)  # each starts at a row
        rows = np.resize(self.plan.prepared.split.folds[0][0], size)
        sample, everything = replace(data, inputs=data.inputs[rows], targets=data.targets[rows]), np.arange(size)
        if on_features:
            sample = replace(sample, inputs=Inputs.unknown(size, 0, geometry))
            images = np.random.default_rng(0).normal(size=(size, *geometry.shape)).astype(np.float32)
        elif geometry.patching:  # scans of one patch each
            images = np.random.default_rng(0).uniform(0, WHITE, size * math.prod(geometry.shape)).astype(geometry.dtype)
            network = replace(network, geometry=replace(geometry, patching=replace(geometry.patching, windows=1)))
        else:
            images = geometry.stacked(data.images[rows])
        stored = Scans(images, np.tile(geometry.shape, (size, 1))) if geometry.patching else images
        files = {"images": self.folder / "images.npy", "rows": self.folder / "rows.npz"}
        rows_file(
            files["rows"], replace(sample, images=stored), with_targets=True, train=everything, validation=everything
        )
        np.save(files["images"], images)
        if data.intake.masks:
            files["masks"] = self.folder / "masks.npy"
            np.save(files["masks"], np.zeros(size * network.width * math.prod(geometry.map_frame), np.uint8))
        params = stage.params.model_copy(update={"network": network, "objective": self.plan.spec.objective})
        job = Job(stage.kind, params, precision=self.plan.spec.resources.precision)
        return Context(job, files, self.folder, self.device)

    def _backbone(self, stage: Stage) -> tuple[float, int]:
        """The seconds of the backbone's prediction for one row, and the number of its features."""
        network = stage.params.network

        def measure() -> tuple[float, int]:
            encoder = placed(Encoder.of(network), self.device, network.geometry).eval()
            images, _ = next(self._context(stage, network).split("train").in_order())
            with torch.no_grad():
                return timed(lambda: encoder(images)) / len(images), encoder.width

        return self._once(["backbone", network.backbone, network.geometry, network.enlarged], measure)

    def _forward(self, stage: Stage) -> float:
        """The backbone's seconds for one row, unless the stage is given its features."""
        return 0.0 if "images" in stage.needs else self._backbone(stage)[0]

    def _head(self, stage: Stage, output: str) -> ModelConfig:
        """The network without its backbone."""
        features = Geometry("vector", self._backbone(stage)[1])
        bare = {"backbone": "features", "transfer": "none", "enlarged": (), "architecture": ""}
        return replace(stage.params.network, geometry=features, inputs=0, output=output, **bare)  # type: ignore[arg-type]

    def _head_step(self, stage: Stage, output: str) -> float:
        head = self._head(stage, output)

        def measure() -> float:
            context = self._context(stage, head, on_features=True)
            learner = start_fit(context)
            learner.fold = replace(learner.fold, augment=Augment())
            return _seconds_a_row(learner)

        return self._once(["head", head.geometry, output, head.settings["batch_size"]], measure)

    def _fit_step(self, stage: Stage) -> float:
        """The seconds of training for one row: the whole network's with a linear output, and what its own adds."""
        network = stage.params.network
        own_head = self._head_step(stage, network.output)
        if "images" in stage.needs:
            return own_head
        linear = replace(network, output="linear")
        work = ["fit", network.backbone, network.transfer, network.geometry]
        whole = self._once(work, lambda: _seconds_a_row(start_fit(self._context(stage, linear))))
        return whole + max(own_head - self._head_step(stage, "linear"), 0)

    def _fit(self, stage: Stage) -> float:
        settings = stage.params.network.settings
        epochs, passes = settings["epochs"], settings.get("passes", 1)
        decays = settings["schedule"] == "decay"
        if epochs == "auto" and decays:
            epochs = ample_epochs(self.training, pretrained=stage.params.network.transfer != "none")
        elif epochs == "auto":
            epochs = usual_epochs(self.training, settings["batch_size"])
        checks = min(epochs, CHECKS) if decays else epochs
        validations = checks * min(passes, VALIDATION_PASSES) + passes
        return epochs * self._fit_step(stage) * self.training + validations * self._forward(stage) * self.validation

    def _pretrain(self, stage: Stage) -> float:
        network = stage.params.network
        work = ["pretrain", network.backbone, network.geometry, stage.params.method]
        step = self._once(work, lambda: _seconds_a_row(start_pretraining(self._context(stage, network))))
        return (stage.params.values or {})["epochs"] * (step * self.training + self._forward(stage) * self.validation)

    def _ensemble(self, stage: Stage) -> float:
        on_features = "images" in stage.needs
        network = self._head(stage, "linear") if on_features else stage.params.network

        def measure() -> float:
            """Seconds for each training row."""
            learner = start_fit(self._context(stage, network, on_features))
            model = FittedModel(learner.module, stage.params.fitted([]).ensemble)
            fold = self._before_the_tail(model, learner.fold) if on_features else learner.fold
            watch = _Stopwatch()
            problem = Problem(model.varied, fold, 0, watch, iter(()))
            model.method.values = with_absolute_rate(problem, model.method.values)
            watch.began = time.perf_counter()
            with suppress(_Enough, TrainingError):
                for _ in model.method.members(problem):
                    pass
            return (time.perf_counter() - watch.began) / watch.share / learner.rows

        work = ["ensemble", network.backbone, network.geometry, stage.params.method, stage.params.layers]
        return self._once(work, measure) * self.training + self._predict(stage, self.validation)

    def _before_the_tail(self, model: FittedModel, fold: Fold) -> Fold:
        """The fold, with what an extract stage would give an ensemble."""
        rows = fold.training.rows
        with torch.no_grad():
            features, inputs, _ = fold.training.take(rows.index)
            if model.tail:
                features = model.network.latent(features, inputs, model.tail)
        extracted = Rows(features.flatten(1).cpu().numpy(), rows.index, rows.inputs, rows.targets)
        return Fold(Batches(extracted, self.device), fold.validation, Augment())

    def _predict(self, stage: Stage, rows: int) -> float:
        passes = (stage.params.values or {}).get("samples") or stage.params.network.settings.get("passes", 1)
        return self._forward(stage) * rows * passes

    def seconds(self, pending: Pending) -> float:
        """Of one stage, or of the mean trial of a search."""
        stage = pending.stage
        if stage.variant.setup in self.setups:
            return self.setups[stage.variant.setup].seconds(pending)
        if stage.kind == "predict":
            return self._predict(stage, self.validation + self.test + self.held_out)
        if stage.kind == "extract":
            rows = self.training + self.validation
            rows = rows * stage.params.copies if stage.params.copies else rows + self.test + self.held_out
            return self._predict(stage, rows)
        whole = {"pretrain": self._pretrain, "fit": self._fit, "ensemble": self._ensemble}[stage.kind](stage)
        pruning = pending.run.pruning
        if pending.trials and self.plan.spec.protocol.pruning and isinstance(pruning, Halving):
            return whole * whole_fits(pending.trials, pruning.spared) / pending.trials
        return whole


class MaskProbe(Probe):
    """The decoder is timed with its backbone, and the dense layers after it cost next to nothing.

    Of scans, its training and validation rows are patches.
    """

    def __init__(self, plan: Plan, folder: Path, device: torch.device, timings: Timings) -> None:
        super().__init__(plan, folder, device, timings)
        patching = plan.prepared.data.geometry.patching
        draws, self.windows = (patching.draws, patching.windows) if patching else (1, 1)
        self.whole_rows = self.validation + self.test + self.held_out
        self.training, self.validation = draws * self.training, draws * self.validation

    def seconds(self, pending: Pending) -> float:
        stage = pending.stage
        if stage.kind == "predict" and stage.variant.setup not in self.setups:
            return self._predict(stage, self.windows * self.whole_rows)
        return super().seconds(pending)

    def _forward(self, stage: Stage) -> float:
        network = replace(stage.params.network, output="linear")

        def measure() -> float:
            learner = start_fit(self._context(stage, network))
            learner.module.eval()
            return timed(learner.validate) / learner.validation_rows

        return self._once(["masks", network.backbone, network.geometry, network.enlarged], measure)

    def _head_step(self, stage: Stage, output: str) -> float:
        return 0.0

    def _pretrain(self, stage: Stage) -> float:
        """As a fit of as many epochs."""
        fit = replace(stage, params=stage.params.model_copy(update={"network": self._default_network(stage)}))
        return (stage.params.values or {})["epochs"] * self._fit_step(fit) * self.training

    def _default_network(self, stage: Stage) -> ModelConfig:
        variant = next(own for own in self.plan.variants.kept if not own.parent)
        return replace(stage.params.network, output="linear", settings=self.plan.space(variant).defaults)

    def _ensemble(self, stage: Stage) -> float:
        sampling = self._forward(stage) * min(self.training, pixel_rows.sampled_images(stage.params.network.geometry))
        return LAST_LAYER_SECONDS + sampling + self._predict(stage, self.validation)

    def _predict(self, stage: Stage, rows: int) -> float:
        shares_features = stage.params.layers not in ("", "all")
        return self._forward(stage) * rows if shares_features else super()._predict(stage, rows)
