"""What a study will cost: its stages, and their time from a few real steps of each kind of work."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from search_spaces.grid import Variant
from study.engine.files import fold_arrays
from study.engine.graph import Graph, Stage, blueprint, digest
from study.plan import Plan
from trainables import registry
from trainables import stages as stage_code
from trainables.batches import Batches, Rows
from trainables.ensembles.base import Problem
from trainables.ensembles.varied import Varied
from trainables.fit import VALIDATION_PASSES, Fit
from trainables.loop import Learner, Monitor, TrainingError

KINDS = {
    "pretrain": "pre-training",
    "extract": "feature extraction",
    "fit": "fit",
    "ensemble": "ensemble",
    "predict": "prediction",
}
START_SECONDS = 20
STAGE_SECONDS = 0.3
SAMPLE_ROWS = 512
TIMED_SECONDS = 0.25


def trials(plan: Plan, variant: Variant) -> int:
    return int(min(plan.spec.protocol.trials, plan.space(variant).size))


def stages(plan: Plan) -> list[tuple[Stage, int]]:
    """Each distinct stage at the default settings, and how many like it the study runs."""
    graph = Graph(plan)
    found: dict[str, tuple[Stage, int]] = {}
    for variant in plan.variants.kept:
        parent = variant.parent or variant
        for fold in range(plan.spec.protocol.folds):
            model = graph.fit(parent, plan.space(parent).defaults, fold)
            if variant.parent:
                model = graph.ensemble(variant, plan.space(variant).defaults, model)
            for stage in graph.predict(model).lineage():
                found.setdefault(stage.key, (stage, trials(plan, variant) if stage is model and not fold else 1))
    return list(found.values())


def longest(counted: list[tuple[Stage, int]], seconds: list[float]) -> float:
    return max(total / times for (_, times), total in zip(counted, seconds, strict=True))


def _timed(step: Callable[[], object]) -> float:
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


class _Estimator:
    def __init__(self, plan: Plan, folder: Path, device: torch.device) -> None:
        self.plan, self.folder, self.device = plan, folder, device
        self.training, self.validation = map(len, plan.prepared.split.folds[0])
        self.held_out = self.validation + len(plan.prepared.split.test) + len(plan.prepared.outlier_rows)
        np.savez(folder / "rows.npz", **{name: rows[:SAMPLE_ROWS] for name, rows in fold_arrays(plan, 0).items()})
        self._known: dict[str, Any] = {}

    def _once(self, key: Any, measure: Callable[[], Any]) -> Any:
        if (name := digest(key)) not in self._known:
            self._known[name] = measure()
        return self._known[name]

    def _learner(self, stage: Stage, **changes: Any) -> Fit:
        """An untrained network costs what a trained one does."""
        files = {"images": Path(self.plan.prepared.data.images.filename), "rows": self.folder / "rows.npz"}  # type: ignore[attr-defined]
        params = {"objective": self.plan.spec.objective, "seed": 0, **stage.params, **changes}
        precision = self.plan.spec.resources.precision
        return stage_code.start_fit(stage_code.Context(params, files, self.folder, self.device, precision=precision))

    def _as_features(self, learner: Fit, width: int, inputs: int) -> Any:
        rows = learner.fold.training.rows
        features = np.random.default_rng(0).normal(0, 0.01, (len(rows), width)).astype(np.float32)
        return replace(
            learner.fold,
            training=Batches(Rows(features, np.arange(len(rows)), rows.inputs[:, :inputs], rows.targets), self.device),
        )

    def _step(self, learner: Learner) -> float:
        """Seconds of training for one row."""
        positions = np.arange(min(learner.settings["batch_size"], learner.rows))
        optimizer = torch.optim.Adam(
            [each for each in learner.module.train().parameters() if each.requires_grad], lr=0, fused=True
        )

        def step() -> None:
            optimizer.zero_grad()
            learner.loss(positions).backward()
            optimizer.step()

        return _timed(step) / len(positions)

    def _plain(self, stage: Stage) -> Fit:
        variant = replace(stage.variant, output="linear")
        settings = {"hidden": [], "batch_size": 32}
        return self._learner(stage, blueprint=blueprint(self.plan, variant, 0, settings))

    def _forward(self, stage: Stage) -> float:
        """Seconds of the backbone's prediction for one image."""

        def measure() -> float:
            learner = self._plain(stage)
            images = learner.fold.training.take(np.arange(min(32, learner.rows)))[0]
            with torch.no_grad():
                return _timed(lambda: learner.module.eval().encoder(images)) / len(images)

        return self._once(stage.variant.backbone, measure)

    def _pretrain(self, stage: Stage) -> float:
        def measure() -> float:
            plain = self._plain(stage)
            method = registry.methods("pretraining")[stage.params["method"]]
            learner = method(plain.module.encoder, plain.module.task, plain.fold, stage.params["values"], 0)
            learner.module.to(self.device, memory_format=torch.channels_last)
            return self._step(learner)

        step = self._once([stage.variant.backbone, stage.params["method"]], measure)
        return stage.params["values"]["epochs"] * (step * self.training + self._forward(stage) * self.validation)

    def _fit(self, stage: Stage) -> float:
        on_features, settings = "images" in stage.needs, stage.params["blueprint"]["settings"]

        def measure() -> float:
            learner = self._learner(stage)
            if on_features:
                learner.fold = self._as_features(
                    learner, learner.module.encoder.width, stage.params["blueprint"]["inputs"]
                )
            return self._step(learner)

        step = self._once([stage.variant.backbone, stage.variant.transfer == "frozen", stage.variant.output], measure)
        passes, forward = settings.get("passes", 1), 0.0 if on_features else self._forward(stage) * self.validation
        return settings["epochs"] * (step * self.training + forward * min(passes, VALIDATION_PASSES)) + forward * passes

    def _ensemble(self, stage: Stage) -> float:
        def measure() -> float:
            method, learner = (
                registry.methods("ensemble")[stage.params["method"]](stage.params["values"]),
                self._learner(stage),
            )
            varied, fold = Varied(learner.module, stage.params["layers"], method.dropout_rate), learner.fold
            if stage.params["layers"] != "all":
                fold = self._as_features(learner, varied.parameters[0].shape[1], 0)
            watch = _Stopwatch()
            try:
                for _ in method.members(Problem(varied, fold, 0, watch, iter(()))):
                    pass
            except (_Enough, TrainingError):
                pass
            return (time.perf_counter() - watch.began) / watch.share * self.training / learner.rows

        variant = stage.variant
        return self._once([variant.backbone, variant.ensemble, variant.layers], measure) + self._predict(
            stage, self.validation
        )

    def _predict(self, stage: Stage, rows: int) -> float:
        passes = stage.params.get("values", {}).get("samples", stage.params["blueprint"]["settings"].get("passes", 1))
        return 0.0 if "images" in stage.needs else self._forward(stage) * rows * passes

    def seconds(self, stage: Stage) -> float:
        if stage.kind == "extract":
            return self._predict(stage, self.training + self.held_out)
        if stage.kind == "predict":
            return self._predict(stage, self.held_out)
        return {"pretrain": self._pretrain, "fit": self._fit, "ensemble": self._ensemble}[stage.kind](stage)


def estimate(plan: Plan, counted: list[tuple[Stage, int]]) -> tuple[list[float], str]:
    """The seconds of each entry of `counted` on this machine, and the kind of device that was timed."""
    on_gpu = torch.cuda.is_available() and plan.spec.resources.gpu != 0
    threads = torch.get_num_threads()
    torch.set_num_threads(plan.spec.resources.cpu)
    try:
        with tempfile.TemporaryDirectory() as folder:
            estimator = _Estimator(plan, Path(folder), torch.device("cuda" if on_gpu else "cpu"))
            seconds = [times * (estimator.seconds(stage) + STAGE_SECONDS) for stage, times in counted]
    finally:
        torch.set_num_threads(threads)
    return seconds, "GPU" if on_gpu else "CPU"
