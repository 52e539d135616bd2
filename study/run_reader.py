"""A run folder, read back. This needs neither torch nor Ray, and works while the study runs."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from analysis.classification import ClassPrediction
from analysis.evidence import Cases, Entry, Evidence, Part
from analysis.regression import GaussianPrediction
from search_spaces.errors import InputError, count
from study.relocation import data_folder
from study.store import Json, Store


class RunReader:
    """The folder as it is at one moment."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.store = Store(path)
        self.manifest, self.progress = self.store.manifest(), self.store.progress()
        self.spec, self.running = self.manifest["spec"], self.store.is_running()
        self.task, self.names = self.spec["data"]["task"], self.manifest["data"]["names"]
        if not self.progress["variants"]:
            raise InputError(f"{self.store.path}: the study has not started yet.")

    def _load(self, name: str) -> Any:
        path = self.store.path / name
        try:
            if path.suffix == ".parquet":
                return pd.read_parquet(path)
            loaded = np.load(path, allow_pickle=False)
            return dict(loaded) if path.suffix == ".npz" else loaded
        except Exception as error:  # each format has errors of its own
            raise InputError(f"{path}: this file is missing or damaged ({error}). Copy the run folder again.") from None

    @cached_property
    def test_rows(self) -> Any:
        """The test set's row numbers in the data set."""
        return self._load("data/held-out.npz")["test_index"]

    @cached_property
    def _folds(self) -> list[dict[str, Any]]:
        return [self._load(f"data/fold-{fold}.npz") for fold in range(self.spec["protocol"]["folds"])]

    @cached_property
    def _cases(self) -> list[dict[str, Cases]]:
        """Each fold's splits."""
        table, targets = self._load("data/rows.parquet"), self._load("data/targets.npy")
        columns = {name: table[name].to_numpy(dtype=object) for name in table}

        def pick(rows: Any) -> Cases:
            subgroups = {name.partition(":")[2]: values[rows] for name, values in columns.items() if ":" in name}
            return Cases(columns["id"][rows], columns["group"][rows], targets[rows], subgroups)

        outliers = self._load("data/outliers.parquet")["id"].to_numpy(dtype=object)
        shared = {"test": pick(self.test_rows)} | ({"ood": Cases(outliers, outliers, None)} if len(outliers) else {})
        return [{"validation": pick(fold["validation_index"])} | shared for fold in self._folds]

    def _parts(self, fold: int, key: str) -> dict[str, Part]:
        arrays = self._load(f"stages/{key}/predictions.npz")
        kind = ClassPrediction if self.task == "classification" else GaussianPrediction
        return {
            split: Part(
                cases, kind(**{name.split("/")[1]: v for name, v in arrays.items() if name.startswith(f"{split}/")})
            )
            for split, cases in self._cases[fold].items()
        }

    def _entry(self, variant: Json) -> Entry:
        folds = {int(fold): stages for fold, stages in variant["folds"].items()}
        lineages = [[self.store.record(key) or {} for key in stages["lineage"]] for stages in folds.values()]

        def mean_total(key: str, kinds: tuple[str, ...]) -> float:
            totals = [sum(each.get(key, 0) for each in lineage if each.get("kind") in kinds) for lineage in lineages]
            return float(np.mean(totals)) if totals else np.nan

        trials = self.store.trials(variant["search"]) if variant["search"] else []
        unfinished = "running" if self.running else "interrupted"
        models = {fold: self.store.record(stages["model"]) or {} for fold, stages in folds.items()}
        return Entry(
            id=variant["id"],
            label=variant["label"],
            folds={fold: self._parts(fold, stages["predictions"]) for fold, stages in folds.items()},
            state=variant["state"],
            notes=[*filter(None, [variant["failure"]]), *variant["warnings"]],
            settings=variant["best"]["settings"] if variant["best"] else {},
            trials=[trial | {"state": unfinished} if trial["state"] == "running" else trial for trial in trials],
            histories={fold: record["history"] for fold, record in models.items() if "history" in record},
            training_seconds=mean_total("seconds", ("pretrain", "fit", "extract", "ensemble")),
            seconds_per_image=mean_total("seconds_per_image", ("extract", "predict")),
        )

    def _baseline(self) -> Entry:
        """What each fold's training targets predict without any image."""
        folds, test = {}, self._cases[0]["test"]
        for fold, arrays in enumerate(self._folds):
            targets = arrays["train_targets"]
            prediction: Any
            if self.task == "classification":
                shares = (np.bincount(targets, minlength=len(self.names)) + 1) / (len(targets) + len(self.names))
                prediction = ClassPrediction.single(np.tile(np.log(shares), (len(test), 1)))
            else:
                mean, std = (np.tile(each, (len(test), 1)) for each in (targets.mean(axis=0), targets.std(axis=0)))
                prediction = GaussianPrediction(mean, np.maximum(std, 1e-12), np.zeros_like(std))
            folds[fold] = {"test": Part(test, prediction)}
        return Entry("baseline", "class frequencies" if self.task == "classification" else "training mean", folds)

    def _notes(self) -> list[str]:
        data, notes = self.manifest["data"], []
        if not self.progress["complete"]:
            notes.append("The study is still running." if self.running else "The study is incomplete.")
        if self.progress["budget"] < self.spec["protocol"]["trials"]:
            notes.append(f"The time limit stopped every search at {count(self.progress['budget'], 'trial')}.")
        notes += [
            f"{count(rows, 'row')} left out ({reason.replace(': ', ', ')})." for reason, rows in data["dropped"].items()
        ]
        return notes + data["warnings"]

    def _provenance(self) -> dict[str, str]:
        manifest, (train, validation) = (
            self.manifest,
            (len(self._folds[0][f"{p}_index"]) for p in ("train", "validation")),
        )
        return {
            "Data": f"{manifest['data']['rows']:,} images. Fold 0 has {train:,} for training and {validation:,} for "
            f"validation; the test set has {len(self.test_rows):,}.",
            "Fingerprint": ", ".join(
                f"{key} {digest[:8]}"
                for key, digest in manifest["fingerprint"].items()
                if key in ("ids", "images", "targets", "splits")
            ),
            "Packages": "\n".join(", ".join(f"{k} {v}" for k, v in each.items()) for each in manifest["environments"]),
            "Command": "study run spec.yaml --data FOLDER",
            "Spec": yaml.safe_dump(_shareable(self.spec), sort_keys=False, default_flow_style=None, allow_unicode=True),
        }

    def evidence(self) -> Evidence:
        return Evidence(
            name=self.spec["name"],
            task=self.task,
            names=self.names,
            objective=self.manifest["fixed"]["protocol.objective"],
            entries=[self._entry(variant) for variant in self.progress["variants"]],
            unit=self.spec["data"]["unit"],
            baseline=self._baseline(),
            searched_fold=0,
            grouped=self.manifest["data"]["grouped"],
            repeats=self.manifest["data"]["repeats"],
            seed=self.spec["protocol"]["seed"],
            notes=self._notes(),
            provenance=self._provenance(),
        )


def _shareable(spec: Json) -> Json:
    """The spec without empty keys, this machine's folders, or ids that a filter lists."""
    folder, data = data_folder(spec), spec["data"]
    private = {str(name).casefold() for name in (data["image"], data["group"]) if name}

    def tidy(value: Any, key: str = "", search: bool = False) -> Any:
        if key == "where":
            return {name: ["(withheld)"] if name.casefold() in private else each for name, each in value.items()}
        if isinstance(value, Mapping):
            kept = {name: each for name, each in value.items() if search or each not in (None, "", [], {})}
            return {name: tidy(each, name, search or name == "search") for name, each in kept.items()}
        if isinstance(value, list):
            return [tidy(each, search=search) for each in value]
        if isinstance(value, str) and os.path.isabs(value):
            return os.path.relpath(value, folder) if folder and Path(value).is_relative_to(folder) else Path(value).name
        return value

    return tidy(spec)
