"""A run folder, read back. This needs neither torch nor Ray, and works while the study runs."""

import itertools
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from numpy.typing import NDArray

from analysis.experiment import Cases, Experiment, SplitPrediction, VariantResult, axes_of
from analysis.predictions import Floats
from analysis.records import SEVERITIES, Note
from search_spaces.common.errors import InputError, count
from search_spaces.schema import Spec
from study.data.prepared import scoring_task
from study.storage.records import FoldStages, VariantProgress
from study.storage.relocation import data_folder
from study.storage.run_folder import RunFolder
from study.storage.sets import EVERY_FOLD, SetRecord
from trainables.messages import PREDICTIONS

WITHHELD = "(withheld)"


class RunReader:
    """The folder as it is at one moment."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.folder = RunFolder(path)
        self.manifest, self.progress = self.folder.manifest(), self.folder.progress()
        self.spec, self.running = self.manifest.spec, self.folder.is_running()
        self.task = scoring_task(self.spec.data, self.manifest.data.names)
        if not self.progress.variants:
            raise InputError(f"{self.folder.path}: the study has not started yet.")

    @property
    def identity(self) -> str:
        """Of its data and splits."""
        return "".join(self.manifest.fingerprint[key][:8] for key in ("ids", "images", "targets", "splits"))

    @cached_property
    def test_rows(self) -> Any:
        """The test set's row numbers in the data set."""
        return self.folder.load("data/held-out.npz")["test_index"]

    @cached_property
    def _folds(self) -> list[Mapping[str, NDArray[Any]]]:
        return [self.folder.load(f"data/fold-{fold}.npz") for fold in range(self.spec.protocol.folds)]

    @cached_property
    def _cases(self) -> list[dict[str, Cases]]:
        """Each fold's splits."""
        table, targets = self.folder.load("data/rows.parquet"), self.folder.load("data/targets.npy")
        pick = partial(_cases, table, targets)
        outliers = self.folder.load("data/outliers.parquet")["id"].to_numpy(dtype=object)
        shared = {"ood": Cases(outliers, outliers, None)} if len(outliers) else {}
        shared |= {} if self.spec.protocol.crossed else {"test": pick(self.test_rows)}
        folds = [{"validation": pick(fold["validation_index"])} | shared for fold in self._folds]
        for number, fold in enumerate(folds if self.spec.protocol.crossed else ()):
            fold["test"] = pick(self.folder.load(f"data/test-{number}.npz")["test_index"])
        folds[0]["train"] = pick(self._folds[0]["train_index"])
        return [
            {split: fold[split] for split in ("train", "validation", "test", "ood") if split in fold} for fold in folds
        ]

    @cached_property
    def _sets(self) -> list[tuple[SetRecord, list[Cases]]]:
        """The sets of `study test`, with each fold's cases. The study's own outliers come before any others."""
        found = []
        for record in self.folder.sets.records():
            if record.name not in self._cases[0]:
                table, targets = (
                    self.folder.load(f"sets/{record.name}/{record.rows}.{end}") for end in ("parquet", "npy")
                )
                rows = (table["fold"].isin((fold, EVERY_FOLD)).to_numpy() for fold in range(self.spec.protocol.folds))
                found.append(
                    (record, [_cases(table, None if record.kind == "ood" else targets, each) for each in rows])
                )
        return found

    def _splits(self, variant: str, fold: int, stages: FoldStages) -> dict[str, SplitPrediction]:
        arrays: dict[str, Floats] = {}
        for key in (stages.predictions, *stages.other_sets.values()):
            arrays |= self.folder.load(f"stages/{key}/{PREDICTIONS}")
        cases = {split: each for split, each in self._cases[fold].items() if split not in stages.pending_sets}
        for record, own in self._sets:
            if (path := self.folder.sets.predictions(record, axes_of(variant).get("setup", ""), stages)).exists():
                arrays |= self.folder.load(path)
                cases |= dict.fromkeys(record.splits, own[fold])
        by_split: dict[str, dict[str, Floats]] = defaultdict(dict)
        for name, values in arrays.items():
            by_split[name.partition("/")[0]][name.partition("/")[2]] = values
        kind = self.task.prediction_type
        return {
            split: SplitPrediction(each, kind(**by_split[split])) for split, each in cases.items() if split in by_split
        }

    def _variant(self, variant: VariantProgress) -> VariantResult:
        stages, trials = self.folder.stages, self.folder.trials(variant.search)
        records = [stages[key] for fold in variant.folds.values() for key in fold.lineage]
        folds = len(variant.folds) or np.nan
        later = {fold: self.folder.trials(search) for fold, search in variant.later_searches.items()}
        for trial in itertools.chain(trials, *later.values()):
            if trial.state == "running" and not self.running:
                trial.state = "interrupted"
        protocol = self.spec.protocol
        # Where each fold tests rows of its own, some folds alone would be another test set than the other variants'.
        scored = {} if protocol.crossed and len(variant.folds) < protocol.folds else variant.folds
        result = VariantResult(
            crossed=protocol.crossed,
            later_searches=later,
            id=variant.id,
            label=variant.label,
            folds={fold: self._splits(variant.id, fold, keys) for fold, keys in scored.items()},
            state=variant.state,
            notes=variant.notes,
            settings=variant.best.settings if variant.best else {},
            trials=trials,
            histories={
                fold: history for fold, keys in variant.folds.items() if (history := stages[keys.model].history)
            },
            training_seconds=sum(record.seconds for record in records if record.kind != "predict") / folds,
            seconds_per_image=sum(record.seconds_per_image for record in records) / folds,
        )
        return result.calibrated(self.task) if protocol.calibrate else result

    def _baseline(self) -> VariantResult:
        """What each fold's training targets predict without any image."""
        folds = {}
        for fold, arrays in enumerate(self._folds):
            splits = {split: self._cases[fold][split] for split in ("validation", "test")}
            splits |= {record.name: cases[fold] for record, cases in self._sets if record.kind == "external"}
            folds[fold] = {
                split: SplitPrediction(cases, self.task.baseline(arrays["train_targets"], len(cases)))
                for split, cases in splits.items()
            }
        return VariantResult("baseline", self.task.baseline_label, folds, crossed=self.spec.protocol.crossed)

    def _notes(self) -> list[Note]:
        texts = []
        if not self.progress.complete:
            texts.append("The study is still running" if self.running else "The study is incomplete")
        if self.progress.budget < self.spec.protocol.trials:
            texts.append(f"The time limit stopped every search at {count(self.progress.budget, 'trial')}")
        texts += [f"{count(rows, 'row')} left out ({reason})" for reason, rows in self.manifest.data.dropped.items()]
        return [
            *(Note(text=text) for text in texts),
            *self.manifest.data.warnings,
            *(note for record, _ in self._sets for note in record.notes),
        ]

    def _provenance(self) -> dict[str, str]:
        manifest, fold = self.manifest, self._folds[0]
        return {
            "Data": f"{count(manifest.data.rows, manifest.data.row_kind)}. "
            f"Fold 0 has {len(fold['train_index']):,} for training and "
            f"{len(fold['validation_index']):,} for validation; the test set has {len(self.test_rows):,}.",
            "Fingerprint": ", ".join(
                f"{key} {manifest.fingerprint[key][:8]}" for key in ("ids", "images", "targets", "splits")
            ),
            "Packages": "\n".join(", ".join(map(" ".join, each.items())) for each in manifest.environments),
            "Command": "study run spec.yaml --data FOLDER",
            "Spec": yaml.safe_dump(_shareable(self.spec), sort_keys=False, default_flow_style=None, allow_unicode=True),
        }

    def _searched_folds(self) -> Sequence[int]:
        if self.spec.protocol.crossed:
            return range(self.spec.protocol.folds)
        ensembles = any(axes_of(variant.id)["ensemble"] != "none" for variant in self.progress.variants)
        return sorted({0, self.manifest.ensembles_fold if ensembles else 0})

    def experiment(self) -> Experiment:
        return Experiment(
            name=self.spec.name,
            task=self.task,
            objective=self.spec.objective,
            variants=[self._variant(variant) for variant in self.progress.variants],
            baseline=self._baseline(),
            searched_folds=self._searched_folds(),
            training=self._cases[0]["train"],
            left_out=self.manifest.data.dropped,
            row_kind=self.manifest.data.row_kind,
            grouped=self.manifest.data.grouped,
            repeats=self.manifest.data.repeats,
            seed=self.spec.protocol.seed,
            notes=self._notes(),
            status=self.progress.status(self.running, self.spec),
            identity=self.identity,
            provenance=self._provenance(),
            sites=[record.name for record, _ in self._sets if record.kind == "external"],
            degraded=SEVERITIES if any(record.kind == "corrupted" for record, _ in self._sets) else {},
        )


def _cases(table: pd.DataFrame, targets: NDArray[Any] | None, rows: Any) -> Cases:
    columns = {name: table[name].to_numpy(dtype=object)[rows] for name in table}
    subgroups = {name.partition(":")[2]: values for name, values in columns.items() if ":" in name}
    return Cases(columns["id"], columns["group"], None if targets is None else targets[rows], subgroups)


def _shareable(spec: Spec) -> Any:
    """The spec without empty keys, this machine's folders, or any list that could hold patients' ids."""
    folder = data_folder(spec.data)

    def tidy(value: Any, key: str = "", search: bool = False) -> Any:
        if key in ("where", "options") and isinstance(value, Mapping) and not search:
            return dict.fromkeys(value, WITHHELD)
        if key == "images" and isinstance(value, list) and len(value) > 1:
            return [WITHHELD]
        if isinstance(value, Mapping):
            kept = {
                name: each for name, each in value.items() if search or key == "setup" or each not in (None, "", [], {})
            }
            return {name: tidy(each, name, search or name == "search") for name, each in kept.items()}
        if isinstance(value, list):
            return [tidy(each, search=search) for each in value]
        if isinstance(value, str) and os.path.isabs(value):
            return os.path.relpath(value, folder) if folder and Path(value).is_relative_to(folder) else Path(value).name
        return value

    return tidy(spec.model_dump(mode="json"))
