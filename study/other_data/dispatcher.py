"""Runs a study's finished models on further sets. It builds on their records, so it needs none of the study's data."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from analysis.experiment import axes_of
from search_spaces.common.errors import StudyStopped
from search_spaces.common.files import atomic_file
from search_spaces.grid import Variant
from study.engine.dispatch import Backend, Dispatcher
from study.engine.listener import Listener
from study.engine.work import Work
from study.other_data.held_out_sets import FurtherSet
from study.planning.graph import Stage
from study.planning.stage_inputs import driver_file, images_of
from study.storage.records import FoldStages
from study.storage.run_folder import RunFolder
from study.storage.sets import EVERY_FOLD
from study.storage.stages import is_whole
from trainables.configs import StageParams
from trainables.extension.caller_methods import CallerMethod
from trainables.extension.plugins import Plugin
from trainables.messages import MEMBERS, NETWORK, DriverFile, Job


@dataclass(frozen=True)
class _Model:
    variant: Variant
    label: str
    fold: int
    stages: FoldStages
    answers: Path


class Testing(Dispatcher):
    """A stage runs all models that share an encoder: a fit and its ensembles, or all that have one frozen backbone."""

    def __init__(
        self,
        folder: RunFolder,
        sets: Sequence[FurtherSet],
        plugins: Sequence[Plugin | CallerMethod],
        listener: Listener,
    ) -> None:
        spec = folder.manifest().spec
        super().__init__(folder, spec.resources, listener)
        self.plugins, self.seed = plugins, spec.protocol.seed
        self._waiting: dict[str, tuple[Stage, FurtherSet, list[_Model]]] = {}
        for tested in sets:
            for models in self._groups(tested):
                first = models[0]
                params = StageParams(network=self.stages[first.stages.model].params.network, seed=self.seed)
                others = f" and {len(models) - 1} more" if len(models) > 1 else ""
                label = f"{tested.record.name}: {first.label}{others}, fold {first.fold}"
                stage = Stage(
                    "test", label, first.variant, first.fold, params, {}, [str(each.answers) for each in models]
                )
                self._waiting[stage.key] = stage, tested, models

    def _groups(self, tested: FurtherSet) -> list[list[_Model]]:
        groups = defaultdict(list)
        for each in self.folder.progress().variants:
            variant = Variant(**axes_of(each.id))
            for fold, stages in each.folds.items():
                if not is_whole(answers := self.folder.sets.predictions(tested.record, variant.setup, stages)):
                    encoder = variant.backbone if variant.transfer == "frozen" else stages.network
                    rows = EVERY_FOLD if (tested.folds == EVERY_FOLD).all() else fold
                    groups[encoder, variant.setup, rows].append(_Model(variant, each.label, fold, stages, answers))
        return list(groups.values())

    def _ready(self) -> Iterator[Work]:
        waiting = (stage for key, (stage, _, _) in self._waiting.items() if key not in self.running | self.failures)
        return map(Work, waiting)

    def _job(self, work: Work) -> Job:
        _, tested, models = self._waiting[work.stage.key]
        own = tested.by_setup[work.stage.variant.setup]
        rows = own.rows[np.isin(tested.folds, (work.stage.fold, EVERY_FOLD))]
        with atomic_file(path := self.stages.incoming(f"{work.stage.key}.npz")) as file:
            np.savez(file, index=rows, inputs=own.data.inputs[rows])
        files = {"images": images_of(own.data), "held_out": driver_file(path, path.name)}
        configs = [
            self.stages[each.stages.model].params.fitted(self.stages[each.stages.model].noise) for each in models
        ]
        for number, (model, config) in enumerate(zip(models, configs, strict=True)):
            files[f"network{number}"] = self._weights(model.stages.network, NETWORK)
            files |= {f"members{number}": self._weights(model.stages.model, MEMBERS)} if config.ensemble else {}
        degrades = tested.record.kind == "corrupted"
        return Job(
            "test",
            work.stage.params,
            files,
            self.plugins,
            models=configs,
            splits=tested.record.splits,
            degrades=degrades,
        )

    def _weights(self, key: str, name: str) -> DriverFile:
        path = self.stages.whole_file(key, name)
        return driver_file(path, f"{key}-{path.stat().st_mtime_ns}-{name}")

    def _complete(self, work: Work) -> None:
        key = work.stage.key
        for number, model in enumerate(self._waiting.pop(key)[2]):
            os.replace(self.stages.folder(key) / f"{number}.npz", model.answers)
        self.listener.alert(f"{work.label}: done ({self.stages[key].seconds:.0f} s)")
        self.stages.discard(key)


def run_tests(
    folder: RunFolder,
    sets: Sequence[FurtherSet],
    plugins: Sequence[Plugin | CallerMethod],
    listener: Listener,
    backend: Backend,
) -> None:
    """The caller holds the folder. What has been predicted before is not predicted again."""
    for each in sets:
        each.save(folder)
    testing = Testing(folder, sets, plugins, listener)
    if testing.has_work():
        backend(testing, lambda: None)
    if testing.failures:
        raise StudyStopped(next(iter(testing.failures.values())).reason)
