"""The stages that run finished models on held-out sets. They build on records, and need none of the study's data."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from analysis.experiment import axes_of
from search_spaces.grid import Variant
from study.engine.dispatch import Dispatcher
from study.engine.work import Work
from study.other_data.held_out_sets import HeldOutSet
from study.planning.graph import Stage
from study.planning.packing import Demand
from study.planning.stage_inputs import images_of, rows_file, stage_file
from study.storage.records import FoldStages, VariantProgress
from study.storage.sets import EVERY_FOLD
from study.storage.stages import is_whole
from trainables.configs import StageParams
from trainables.extension.caller_methods import CallerMethod
from trainables.extension.plugins import Plugin
from trainables.messages import MEMBERS, NETWORK, Job


@dataclass(frozen=True)
class _Model:
    variant: Variant
    label: str
    fold: int
    stages: FoldStages
    predictions: Path  # where they go


@dataclass(frozen=True)
class _Waiting:
    stage: Stage
    held_out: HeldOutSet
    models: Sequence[_Model]


class SetStages:
    """Saves the sets, and makes stages for what has not been predicted before.

    One stage runs all models that share an encoder: a fit and its ensembles, or all that have one frozen backbone.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        sets: Sequence[HeldOutSet],
        variants: Sequence[VariantProgress],
        plugins: Sequence[Plugin | CallerMethod],
        seed: int,
    ) -> None:
        self.dispatcher, self.stages, self.plugins = dispatcher, dispatcher.stages, plugins
        self._waiting: dict[str, _Waiting] = {}
        for held_out in sets:
            held_out.save(dispatcher.folder)
            for models in self._sharing_an_encoder(held_out, variants):
                first = models[0]
                params = StageParams(network=self.stages[first.stages.model].params.network, seed=seed)
                others = f" and {len(models) - 1} more" if len(models) > 1 else ""
                label = f"{held_out.record.name}: {first.label}{others}, fold {first.fold}"
                basis = [str(model.predictions) for model in models]
                stage = Stage("test", label, first.variant, first.fold, params, {}, basis)
                self._waiting[stage.key] = _Waiting(stage, held_out, models)

    def _sharing_an_encoder(self, held_out: HeldOutSet, variants: Sequence[VariantProgress]) -> list[list[_Model]]:
        same_rows = (held_out.folds == EVERY_FOLD).all()
        groups: dict[object, list[_Model]] = defaultdict(list)
        for progress in variants:
            variant = Variant(**axes_of(progress.id))
            for fold, stages in progress.folds.items():
                path = self.dispatcher.folder.sets.predictions(held_out.record, variant.setup, stages)
                if not is_whole(path):
                    encoder = variant.backbone if variant.transfer == "frozen" else stages.network
                    group = groups[encoder, variant.setup, EVERY_FOLD if same_rows else fold]
                    group.append(_Model(variant, progress.label, fold, stages, path))
        return list(groups.values())

    def ready(self) -> Iterator[Work]:
        for key, waiting in self._waiting.items():
            if key not in self.dispatcher.running and key not in self.dispatcher.failures:
                yield Work(waiting.stage)

    def demand(self) -> Demand:
        """A stage may hold several networks, and an ensemble's members. It counts as their training would."""
        stages = [waiting.stage for waiting in self._waiting.values()]
        networks = [(stage.params.network, stage.params.network.settings["batch_size"]) for stage in stages]
        datasets = [own.data for waiting in self._waiting.values() for own in waiting.held_out.by_setup.values()]
        return Demand.of(networks, datasets, len(stages))

    def failure(self) -> str | None:
        """Why some set could not be predicted."""
        failures = self.dispatcher.failures
        return next((failures[key].reason for key in self._waiting if key in failures), None)

    def job(self, stage: Stage) -> Job:
        waiting = self._waiting[stage.key]
        record, own = waiting.held_out.record, waiting.held_out.by_setup[stage.variant.setup]
        rows = own.rows[np.isin(waiting.held_out.folds, (stage.fold, EVERY_FOLD))]
        files = {
            "images": images_of(own.data),
            "held_out": rows_file(self.stages.incoming(f"{stage.key}.npz"), own.data, with_targets=False, test=rows),
        }
        configs = []
        for number, model in enumerate(waiting.models):
            trained = self.stages[model.stages.model]
            configs.append(trained.params.fitted(trained.constants))
            weights = {"network": (model.stages.network, NETWORK)}
            if configs[-1].ensemble:
                weights["members"] = (model.stages.model, MEMBERS)
            for name, (key, file) in weights.items():
                self.stages.whole_file(key, file)
                files[f"{name}{number}"] = stage_file(self.stages, key, file)
        degrades = record.kind == "corrupted"
        return Job("test", stage.params, files, self.plugins, models=configs, splits=record.splits, degrades=degrades)

    def complete(self, stage: Stage) -> None:
        """Moves each model's predictions to its set's folder."""
        for number, model in enumerate(self._waiting.pop(stage.key).models):
            os.replace(self.stages.folder(stage.key) / f"{number}.npz", model.predictions)
        self.dispatcher.listener.alert(f"{stage.label}: done ({self.stages[stage.key].seconds:.0f} s)")
        self.stages.discard(stage.key)
