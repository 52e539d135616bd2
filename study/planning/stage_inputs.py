"""The files that each stage is given. A stage that trains is given no test row and no test target."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.predictions import Integers
from search_spaces.common.files import atomic_file
from study.data.dataset import Dataset
from study.planning.graph import Stage
from study.planning.plan import Plan
from study.storage.stages import StageStore
from trainables.messages import KEPT, SNAPSHOT, DriverFile, Job


def driver_file(path: Path, key: str) -> DriverFile:
    return DriverFile(key, str(path), path.stat().st_size)


def images_of(data: Dataset) -> DriverFile:
    path = Path(data.images.filename)  # type: ignore[attr-defined]
    return driver_file(path, path.parent.name)


def _rows_file(path: Path, data: Dataset, with_targets: bool, **splits: Integers) -> DriverFile:
    arrays: dict[str, NDArray[Any]] = {}
    for name, rows in splits.items():
        arrays |= {f"{name}_index": rows, f"{name}_inputs": data.inputs[rows]}
        arrays |= {f"{name}_targets": data.targets[rows]} if with_targets else {}
    with atomic_file(path) as file:
        np.savez(file, allow_pickle=False, **arrays)
    return driver_file(
        path, hashlib.sha256(b"".join(each.tobytes() for each in arrays.values())).hexdigest()[:20] + path.name
    )


class Files:
    """Writes the rows of each split into `folder`. It holds no data, so it can be sent to a worker."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        data, split = plan.prepared.data, plan.prepared.split
        self.plugins, self.precision = plan.plugins, plan.spec.resources.precision
        self.imagenet = {
            cell: driver_file(each.weights, each.digest) for cell, each in plan.backbones.items() if each.weights
        }
        self.folds = [
            _rows_file(folder / f"fold-{fold}.npz", data, with_targets=True, train=training, validation=validation)
            for fold, (training, validation) in enumerate(split.folds)
        ]
        self.setups = {name: Files(each, folder / "setups" / name) for name, each in plan.setups.items()}
        self.images = {"test": images_of(data)}
        self.held_out = {"test": _rows_file(folder / "held-out.npz", data, with_targets=False, test=split.test)}
        self.own_tests = [
            _rows_file(folder / f"test-{fold}.npz", data, with_targets=False, test=rows)
            for fold, rows in enumerate(split.own_tests)
        ]
        for name, each in plan.prepared.sets.items():
            self.images[name] = images_of(each.data)
            self.held_out[name] = _rows_file(folder / f"held-out-{name}.npz", each.data, False, **{name: each.rows})

    def job(self, stage: Stage, stages: StageStore) -> Job:
        if stage.variant.setup in self.setups:
            return self.setups[stage.variant.setup].job(stage, stages)
        files = {"images": self.images[stage.held_out]}
        if stage.held_out == "test":
            files["rows"] = self.folds[stage.fold]
        if stage.kind in ("extract", "predict") and stage.held_out in self.held_out:
            crossed = self.own_tests and stage.held_out == "test"
            if crossed or not stage.params.views:  # only rows that some fold trains on need views
                files["held_out"] = self.own_tests[stage.fold] if crossed else self.held_out[stage.held_out]
        if stage.variant.transfer != "none" and not {"encoder", "network"} & set(stage.needs):
            files["imagenet"] = self.imagenet[stage.variant.backbone, stage.variant.transfer]
        for name, (maker, file) in stage.needs.items():
            # The same key in another run folder may hold other weights, as a GPU's sums are not repeatable.
            path = stages.folder(maker.key) / file
            files[name] = driver_file(path, f"{maker.key}-{path.stat().st_mtime_ns}-{file}")
        for name in (SNAPSHOT, KEPT):
            if (path := stages.snapshot(stage.key, name)).exists():
                files[name] = driver_file(path, name)
        model = stage.needs.get("members") or stage.needs.get("network")
        noise = stages[model[0].key].noise if model else []
        return Job(stage.kind, stage.params, files, self.plugins, noise, stage.held_out, self.precision)
