"""A run folder, read back. This needs neither torch nor Ray, and works while the study runs."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.baselines import smooth_features
from analysis.blend import blend_of
from analysis.experiment import AXES, Cases, Experiment, SplitPrediction, VariantResult, axes_of
from analysis.formats import listing
from analysis.predictions import Floats, Integers, Prediction
from analysis.records import SEVERITIES, Note
from search_spaces.common.errors import InputError, count
from search_spaces.data_schema import Setup
from study.data.inspection import left_out_notes
from study.data.prepared import scoring_task
from study.data.splits import Split
from study.storage.masks import OWN_MASKS, RowsWithMasks
from study.storage.records import FoldStages, VariantProgress
from study.storage.run_folder import RunFolder
from study.storage.sets import EVERY_FOLD, SetRecord
from study.storage.shareable_spec import shareable_spec
from trainables.messages import PREDICTIONS

IDENTIFYING = ("ids", "images", "targets", "splits")  # the parts of the fingerprint that tell two studies apart
INPUT = "input:"


class RunReader:
    """The folder as it is at one moment."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.folder = RunFolder(path)
        self.manifest, self.progress = self.folder.manifest(), self.folder.progress()
        self.spec, self.running = self.manifest.spec, self.folder.is_running()
        data = self.manifest.data
        self.task = scoring_task(self.spec.data, data.names, data.default_positive, data.intake.masks)
        self._scored_rows: dict[tuple[str, str], RowsWithMasks] = {}
        if not self.progress.variants:
            raise InputError(f"{self.folder.path}: the study has not started yet.")

    @property
    def identity(self) -> str:
        """A short digest of its data and splits."""
        return "".join(self.manifest.fingerprint[key][:8] for key in IDENTIFYING)

    @cached_property
    def split(self) -> Split:
        return self.folder.split()

    @property
    def test_rows(self) -> Integers:
        """The test set's row numbers in the data set."""
        return self.split.test

    @cached_property
    def _rows(self) -> tuple[pd.DataFrame, NDArray[Any]]:
        """The ids, groups and subgroups of the whole data set, and its targets."""
        return self.folder.load("data/rows.parquet"), self.folder.load("data/targets.npy")

    @cached_property
    def _cases(self) -> list[dict[str, Cases]]:
        """Each fold's validation and test cases."""
        pick = partial(_cases, *self._rows)
        shared_test = pick(self.split.test)
        tests = [pick(rows) for rows in self.split.own_tests] or [shared_test] * len(self.split.folds)
        return [
            {"validation": pick(validation), "test": test}
            for (_, validation), test in zip(self.split.folds, tests, strict=True)
        ]

    @cached_property
    def set_records(self) -> list[SetRecord]:
        """The held-out sets of the report. One that has left the spec is kept on disk, and returns with it."""
        named = self.spec.data.set_names
        records = [record for record in self.folder.sets.records() if record.name in named or not record.in_spec]
        return [record for record in records if not self._is_in_another_unit(record)]

    def _is_in_another_unit(self, record: SetRecord) -> bool:
        return record.length_unit not in ("", self.spec.data.length_unit)

    @cached_property
    def _sets(self) -> list[tuple[SetRecord, list[Cases]]]:
        """Each held-out set, with each fold's cases."""
        sets = []
        for record in self.set_records:
            table, targets = self._table_of(record), None
            if record.kind != "ood":
                targets = self.folder.load(self.folder.sets.file(record, f"{record.rows}.npy"))
            predicted_by = np.broadcast_to(table.get("fold", EVERY_FOLD), len(table))
            by_fold = [
                _cases(table, targets, np.isin(predicted_by, (fold, EVERY_FOLD)))
                for fold in range(self.spec.protocol.folds)
            ]
            sets.append((record, by_fold))
        return sets

    def _masks_of(self, record: SetRecord | None, setup: str = "") -> RowsWithMasks:
        """Of a set, or of the study's own rows, which the corruptions have too."""
        key = record.name if record else "", setup
        if key not in self._scored_rows:
            table, masks = self._rows[0], self.folder.path / OWN_MASKS
            if record and record.kind == "external":
                table, masks = self._table_of(record), self.folder.sets.file(record, f"{record.rows}.npz")
            scoring = self.task.mask_scoring(self.manifest.under(setup).data.intake.decoding.resize == "pad")
            truths = None if record and record.kind == "ood" else masks
            remedy = f"`study {'test' if record else 'run'}` makes it again."
            self._scored_rows[key] = RowsWithMasks(self.folder.path, table, truths, scoring, remedy)
        return self._scored_rows[key]

    def _predictions(
        self, path: str | Path, cases: Mapping[str, Cases], setup: str, record: SetRecord | None = None
    ) -> dict[str, SplitPrediction]:
        """Those of a file's splits that `cases` names. Its arrays are called SPLIT/FIELD."""
        if self.spec.data.masks:
            return self._masks_of(record, setup).predictions(self.folder.path / path, cases)
        by_split: dict[str, dict[str, Floats]] = defaultdict(dict)
        for name, values in self.folder.load(path).items():
            split, _, field = name.partition("/")
            by_split[split][field] = values
        return {
            split: SplitPrediction(own, self.task.stored_prediction(by_split[split]))
            for split, own in cases.items()
            if split in by_split
        }

    def _splits(self, variant: str, fold: int, stages: FoldStages) -> dict[str, SplitPrediction]:
        setup = axes_of(variant).get("setup", "")
        splits = self._predictions(f"stages/{stages.predictions}/{PREDICTIONS}", self._cases[fold], setup)
        for record, cases in self._sets:
            path = self.folder.sets.predictions(record, setup, stages)
            if path.exists():
                splits |= self._predictions(path, dict.fromkeys(record.splits, cases[fold]), setup, record)
        return splits

    def _variant(self, variant: VariantProgress) -> VariantResult:
        stages, trials = self.folder.stages, self.folder.trials(variant.search)
        lineages = [key for fold in variant.folds.values() for key in fold.lineage]
        histories = {fold: stages[keys.model].history for fold, keys in variant.folds.items()}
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
            network_settings={
                fold: stages[keys.network].params.network.settings
                for fold, keys in variant.folds.items()
                if keys.network != keys.model
            },
            kept_epochs={
                fold: history.best_epoch
                for fold, keys in variant.folds.items()
                if (history := stages[keys.network].history)
            },
            wanted_confidence=protocol.confidence or self.manifest.default_confidence,
            trials=trials,
            space=_space_in(self.manifest.variants[variant.id].definition),
            **self._learning_curve(variant.id),
            histories={fold: history for fold, history in histories.items() if history},
            **self._seconds(lineages, len(variant.folds) or np.nan),
        )
        return result.calibrated(self.task) if protocol.calibrate or self.task.always_calibrated else result

    def _learning_curve(self, variant: str) -> dict[str, Any]:
        """Its place on one."""
        setup = axes_of(variant).get("setup")
        changes = self.manifest.setups[setup].changes if setup else Setup()
        family = [*list(axes_of(variant).values())[: len(AXES)], changes.model_dump_json(exclude={"train_share"})]
        return {"train_share": changes.train_share or 1.0, "family": "/".join(family)}

    def _results(self) -> list[VariantResult]:
        """Every variant, and then their blend. A setup's variants take other images, so they have no part in that."""
        results = [self._variant(variant) for variant in self.progress.variants]
        members = [result for result in results if result.state == "done" and "setup" not in result.axes]
        if not self.spec.protocol.blend or len(members) < 2:
            return results
        blend = blend_of(members, self.task, self.spec.protocol.seed)
        by_id = {variant.id: variant for variant in self.progress.variants}
        keys = {key for fold, own in blend.blend.items() for name in own for key in by_id[name].folds[fold].lineage}
        notes = [f"{result.label}: {note}" for result in blend.members_among(members) for note in result.notes]
        return [*results, replace(blend, notes=notes, **self._seconds(keys, len(blend.folds)))]

    def _seconds(self, keys: Iterable[str], folds: float) -> dict[str, Any]:
        """What one fold takes, from the stages of so many."""
        records = [self.folder.stages[key] for key in keys]
        return {
            "training_seconds": sum(record.seconds for record in records if record.kind != "predict") / folds,
            "seconds_per_image": sum(record.seconds_per_image for record in records) / folds,
        }

    def _without_images(self, training: Integers) -> Callable[[Cases, SetRecord | None], Prediction]:
        if not self.spec.data.masks:
            return lambda cases, record: self.task.baseline(self._rows[1][training], len(cases))
        usual = self._masks_of(None).judge.usual_masks(training.tolist())
        return lambda cases, record: self._masks_of(record).of_constant(usual, cases)

    def _baseline(self) -> VariantResult:
        """What each fold's training targets predict without any image."""
        folds = {}
        for fold, (training, _) in enumerate(self.split.folds):
            predict = self._without_images(training)
            folds[fold] = {
                split: SplitPrediction(cases, predict(cases, None)) for split, cases in self._cases[fold].items()
            }
            for record, cases in self._sets:
                if record.kind == "external":
                    folds[fold][record.name] = SplitPrediction(cases[fold], predict(cases[fold], record))
        return VariantResult("baseline", self.task.baseline_label, folds, crossed=self.spec.protocol.crossed)

    def _input_baseline(self) -> VariantResult | None:
        """What a small model of each fold's training rows predicts from the extra inputs and the scale."""
        table, targets = self._rows
        names, folds = [name for name in table if name.startswith(INPUT)], {}
        if not names:
            return None
        inputs = table[names].to_numpy(np.float64)
        sites = {
            record.name: (self._table_of(record), cases) for record, cases in self._sets if record.kind == "external"
        }
        for fold, (training, validation) in enumerate(self.split.folds):
            features = smooth_features(inputs[training])
            predict = self.task.baseline_from(features(inputs[training]), targets[training])
            if predict is None:
                return None
            rows = {"validation": validation, "test": self.split.test_of(fold)}
            splits = {split: (cases, inputs[rows[split]]) for split, cases in self._cases[fold].items()}
            for name, (own, cases) in sites.items():
                if set(names) <= set(own):
                    splits[name] = cases[fold], own[names].to_numpy(np.float64)
            folds[fold] = {
                split: SplitPrediction(cases, predict(features(values))) for split, (cases, values) in splits.items()
            }
        label = listing(list(dict.fromkeys(name.removeprefix(INPUT).rpartition(":")[0] for name in names)), 4)
        return VariantResult(
            "inputs", f"{label} alone", folds, crossed=self.spec.protocol.crossed, fixed_confidence="sr"
        )

    def _table_of(self, record: SetRecord) -> pd.DataFrame:
        return self.folder.load(self.folder.sets.file(record, f"{record.rows}.parquet"))

    def _notes(self) -> list[Note]:
        texts = []
        if not self.progress.complete:
            texts.append("The study is still running" if self.running else "The study is incomplete")
        if self.progress.budget < self.spec.protocol.trials:
            texts.append(f"The time limit stopped every search at {count(self.progress.budget, 'trial')}")
        fits = {keys.network for variant in self.progress.variants for keys in variant.folds.values()}

        def share_of_fits(some: int) -> str:
            return "the fit" if len(fits) == 1 else f"{some} of the {len(fits)} fits"

        cut_short = sum(self.folder.stages[key].was_cut_short for key in fits)
        if cut_short:
            texts.append(f"The time limit ended {share_of_fits(cut_short)} early")
        starved = sum(self.folder.stages[key].was_starved for key in fits)
        if starved:
            texts.append(
                f"The time limit left {share_of_fits(starved)} no more than one pass over the training rows, so more "
                "time would help"
            )
        for name, times in self.manifest.redone.items():
            texts.append(
                f"{name} was trained again {'once' if times == 1 else f'{times} times'} in this run. If its test "
                "scores guided a change to it, they flatter it, so confirm it on other data"
            )
        for record in filter(self._is_in_another_unit, self.folder.sets.records()):
            texts.append(f"{record.name} is left out, as it was read with another scale. `study test` adds it again")
        return [
            *(Note(text=text) for text in texts),
            *left_out_notes(self.manifest.data.dropped),
            *self.manifest.data.warnings,
            *(note for record, _ in self._sets for note in record.notes),
        ]

    def _provenance(self) -> dict[str, str]:
        manifest, (training, validation) = self.manifest, self.split.folds[0]
        tested = (
            "each row is tested in one fold" if self.split.own_tests else f"the test set has {len(self.test_rows):,}"
        )
        return {
            "Data": f"{count(manifest.data.rows, manifest.data.intake.geometry.noun)}. "
            f"Fold 0 has {len(training):,} for training and "
            f"{len(validation):,} for validation; {tested}.",
            "Fingerprint": ", ".join(f"{key} {manifest.fingerprint[key][:8]}" for key in IDENTIFYING),
            "Packages": "\n".join(
                ", ".join(map(" ".join, environment.items())) for environment in manifest.environments
            ),
            "Command": "study run spec.yaml --data FOLDER",
            "Spec": shareable_spec(self.spec),
        }

    def _searched_folds(self) -> Sequence[int]:
        if self.spec.protocol.crossed or self.manifest.folds_pick_epochs:
            return range(self.spec.protocol.folds)
        ensembles = any(axes_of(variant.id)["ensemble"] != "none" for variant in self.progress.variants)
        return sorted({0, self.manifest.ensembles_fold if ensembles else 0})

    def experiment(self) -> Experiment:
        tested = self._rows[0].iloc[self.split.test]
        experiment = Experiment(
            name=self.spec.name,
            task=self.task,
            objective=self.spec.objective,
            variants=self._results(),
            baseline=self._baseline(),
            input_baseline=self._input_baseline(),
            searched_folds=self._searched_folds(),
            training=_cases(*self._rows, self.split.folds[0][0]),
            left_out=self.manifest.data.dropped,
            row_kind=self.manifest.data.intake.geometry.noun,
            grouped=self.manifest.data.grouped,
            repeats=self.manifest.data.repeats,
            seed=self.spec.protocol.seed,
            notes=self._notes(),
            status=self.progress.status(self.running, self.spec),
            identity=self.identity,
            provenance=self._provenance(),
            twins=list(tested["id"][tested["has_twin"]]) if "has_twin" in tested else [],
            sites=[record.name for record, _ in self._sets if record.kind == "external"],
            degraded=SEVERITIES if any(record.kind == "corrupted" for record, _ in self._sets) else {},
        )
        if self.spec.protocol.reference:
            with suppress(InputError):  # a blend is not there until two variants have finished
                return experiment.against(self.spec.protocol.reference, "protocol.reference")
        return experiment


def _space_in(definition: Mapping[str, Any]) -> dict[str, Any]:
    """The variant's own settings, and then those of its pre-training."""
    return {key[len("search:") :].strip(): value for key, value in definition.items() if key.startswith("search")}


def _cases(table: pd.DataFrame, targets: NDArray[Any] | None, rows: Any) -> Cases:
    columns = {name: table[name].to_numpy(dtype=object)[rows] for name in table if not name.startswith(INPUT)}
    subgroups = {name.partition(":")[2]: values for name, values in columns.items() if name.startswith("subgroup:")}
    return Cases(
        columns["id"], columns.get("group", columns["id"]), None if targets is None else targets[rows], subgroups
    )
