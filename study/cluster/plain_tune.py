"""One variant as an ordinary trainable and search space, for a user's own Ray Tune Tuner."""

import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray
from ray import tune

from analysis.experiment import axes_of, short_labels
from search_spaces.catalogue import Settings
from search_spaces.common.errors import InputError, suggest
from search_spaces.common.locks import lease
from search_spaces.distributions import Choice, Distribution
from search_spaces.grid import Variant, enumerate_variants
from search_spaces.schema import Grid, Spec
from search_spaces.space import Space
from study.cluster.ray_session import start_privately_for_tune
from study.planning.graph import Graph, Stage
from study.planning.plan import Plan
from study.planning.stage_inputs import StageInputs
from study.storage.stages import StageStore
from trainables.catalogue import catalogue
from trainables.extension import plugins
from trainables.stages.context import Context
from trainables.stages.worker import run_stage
from trainables.tune import model_trainable, trial_node

PARENT = "parent"  # the key of a trial's config that holds the settings of an ensemble's linear fit


def one_variant(spec: Spec, name: str, source: str) -> tuple[Spec, Variant]:
    """`name` is the short name of one of the spec's variants, or any six-part id. The spec is cut down to it."""
    plugins.load(spec.plugins)
    axes = axes_of(name)
    if not axes:
        labels = short_labels([variant.id for variant in enumerate_variants(spec, catalogue(), source).kept])
        ids = {label: variant for variant, label in labels.items()}
        if name not in ids:
            raise InputError(f"{source}: there is no variant '{name}'. {suggest(name, ids)}")
        axes = axes_of(ids[name])
    if not re.fullmatch("none|all|[1-9][0-9]*", axes["layers"]):
        raise InputError(f"{name}: the last part is a number of layers, 'all' or 'none'.")
    setup = axes.pop("setup", "")
    if setup and setup not in spec.setups:
        raise InputError(f"{source}: there is no setup '{setup}'. {suggest(setup, spec.setups)}")
    spec = spec.under(spec.setups[setup]) if setup else spec
    grid = Grid.model_validate({axis: value for axis, value in axes.items() if (axis, value) != ("layers", "none")})
    spec = spec.model_copy(update={"variants": [grid], "data": spec.data.model_copy(update={"external": {}})})
    return spec, enumerate_variants(spec, catalogue(), source).kept[-1]


def tune_space(space: Space) -> Settings:
    if space.conditional:
        raise InputError(
            f"search.space: '{space.conditional}' is a function, which Tune's param_space cannot hold. "
            "Give it to OptunaSearch(space=...) instead."
        )
    return space.defaults | {name: _domain(distribution) for name, distribution in space.searched.items()}


def _domain(distribution: Distribution) -> Any:
    if isinstance(distribution, Choice):
        return tune.choice(list(distribution.values))
    if distribution.whole:  # Tune leaves the upper bound out
        return (tune.lograndint if distribution.log else tune.randint)(
            int(distribution.low), int(distribution.high) + 1
        )
    return (tune.loguniform if distribution.log else tune.uniform)(distribution.low, distribution.high)


def _settings(space: Space, config: Mapping[str, Any]) -> Settings:
    """The config over the defaults. A conditional space may also draw values that are no settings."""
    settings = space.defaults
    for name, value in config.items():
        if name in space.settings:
            settings[name] = space.settings[name].check(value.item() if isinstance(value, np.generic) else value)
        elif not space.conditional:
            raise InputError(f"'{name}' is no setting of this variant. {suggest(name, space.settings)}")
    return settings


@dataclass(frozen=True)
class _Trainer:
    """What a worker needs to build and run a trial's stages."""

    variant: Variant
    fold: int
    spaces: Mapping[Variant, Space]
    graph: Graph
    files: StageInputs
    sign: int

    def _model(self, config: Mapping[str, Any]) -> Stage:
        variant, parent = self.variant, self.variant.parent
        if parent is None:
            return self.graph.fit(variant, _settings(self.spaces[variant], config), self.fold)
        fit = self.graph.fit(parent, _settings(self.spaces[parent], config.get(PARENT, {})), self.fold)
        own = {name: value for name, value in config.items() if name != PARENT}
        return self.graph.ensemble(variant, _settings(self.spaces[variant], own), fit)

    def train(self, config: Mapping[str, Any], contents: Mapping[str, NDArray[np.uint8]]) -> None:
        """What the model builds on, such as a pre-training or a parent, runs once on each node."""
        with trial_node() as node, tempfile.TemporaryDirectory(dir=node.folder) as scratch:
            plugins.activate(self.files.plugins)
            stages, sent = StageStore(node.folder), replace(node, download=lambda file: [contents[file.key].data])

            def context(stage: Stage, out: Path) -> Context:
                job = self.files.job(stage, stages)
                paths = {
                    name: (sent if file.key in contents else node).fetch(file, node.folder, [])
                    for name, file in job.files.items()
                }
                return Context(job, paths, out, node.device)

            *shared, model = self._model(config).lineage()
            for stage in shared:
                with lease(node.folder / f"{stage.key}.lease"):
                    if stage.key not in stages:
                        stages.abandon(stage.key)
                        stages.incoming(stage.key).mkdir(parents=True)
                        stages.commit(stage.key, stage.record(run_stage(context(stage, stages.incoming(stage.key)))))
            model_trainable(context(model, Path(scratch)), self.sign)


def make_trainable(plan: Plan, variant: Variant, fold: int) -> Callable[[Settings], None]:
    spec, resources = plan.spec, plan.spec.resources
    if fold not in range(spec.protocol.folds):
        raise InputError(f"fold is {fold}, and protocol.folds gives the folds 0 to {spec.protocol.folds - 1}.")
    with tempfile.TemporaryDirectory() as scratch:
        files = StageInputs(plan, Path(scratch))
        files.test = None  # no stage is told which rows are the test set
        contents = {file.key: np.fromfile(file.path, np.uint8) for file in files.folds}
    contents |= {
        file.key: np.asarray(np.memmap(file.path, np.uint8, "r"))
        for file in (files.images, *files.masks, *files.imagenet.values())
    }
    spaces = {cell: plan.space(cell) for cell in plan.variants.kept}
    trainer = _Trainer(variant, fold, spaces, Graph(plan), files, plan.sign)

    def uq_study(config: Settings, contents: Mapping[str, NDArray[np.uint8]]) -> None:
        trainer.train(config, contents)

    def request(config: Settings) -> tune.PlacementGroupFactory:
        gpu = float(ray.cluster_resources().get("GPU", 0) >= 1) if resources.gpu == "auto" else resources.gpu
        return tune.PlacementGroupFactory([{"CPU": resources.cpu} | ({"GPU": gpu} if gpu else {})])

    start_privately_for_tune()
    return tune.with_resources(tune.with_parameters(uq_study, contents=contents), request)
