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
from trainables.data.masks import mask_frames
from trainables.data.scans import Scans
from trainables.data.views import CaseImages
from trainables.messages import KEPT, SNAPSHOT, DriverFile, Job


def driver_file(path: Path, key: str) -> DriverFile:
    return DriverFile(key, str(path), path.stat().st_size)


def _cached_file(mapped: Any) -> DriverFile:
    path = Path(mapped.filename)
    return driver_file(path, path.parent.name)


def images_of(data: Dataset) -> DriverFile:
    if isinstance(data.images, Scans):
        return _cached_file(data.images.values)
    return _cached_file(data.images.views if isinstance(data.images, CaseImages) else data.images)


def _masks_of(data: Dataset, rows: Integers) -> DriverFile:
    assert data.masks
    frames = mask_frames(data.geometry, rows, data.images.shapes if isinstance(data.images, Scans) else None)
    return _cached_file(data.masks.in_frames(rows, frames, data.intake.decoding.resize == "pad"))


def stage_file(stages: StageStore, key: str, name: str) -> DriverFile:
    """A file of a finished stage.

    The same key in another run folder may hold other weights, as a GPU's sums are not repeatable.
    """
    path = stages.folder(key) / name
    return driver_file(path, f"{key}-{path.stat().st_mtime_ns}-{name}")


def rows_file(path: Path, data: Dataset, with_targets: bool, **splits: Integers) -> DriverFile:
    """Writes each split's row numbers and inputs, and perhaps its targets."""
    arrays: dict[str, NDArray[Any]] = {}
    if isinstance(data.images, CaseImages):
        arrays["views"] = data.images.places
    elif isinstance(data.images, Scans):
        arrays["shapes"] = data.images.shapes
    for name, rows in splits.items():
        arrays[f"{name}_index"] = rows
        arrays |= data.inputs[rows].to_arrays(f"{name}_")
        if with_targets:
            arrays[f"{name}_targets"] = data.targets[rows]
    with atomic_file(path) as file:
        np.savez(file, allow_pickle=False, **arrays)
    content = hashlib.sha256(b"".join(array.tobytes() for array in arrays.values()))
    return driver_file(path, content.hexdigest()[:20] + path.name)


class StageInputs:
    """Writes the rows of each split into `folder`, and makes jobs. It holds no data, so it can be sent to a worker."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        data, split = plan.prepared.data, plan.prepared.split
        self.plugins, self.precision = plan.plugins, plan.spec.resources.precision
        self.setups = {name: StageInputs(setup, folder / "setups" / name) for name, setup in plan.setups.items()}
        self.images = images_of(data)
        self.imagenet = {
            cell: driver_file(backbone.weights, backbone.digest)
            for cell, backbone in plan.backbones.items()
            if backbone.weights
        }
        self.folds = [
            rows_file(folder / f"fold-{fold}.npz", data, with_targets=True, train=training, validation=validation)
            for fold, (training, validation) in enumerate(split.folds)
        ]
        self.masks = [_masks_of(data, np.union1d(*rows)) for rows in split.folds if data.masks]
        self.test: DriverFile | None = rows_file(folder / "held-out.npz", data, with_targets=False, test=split.test)
        self.own_tests = [
            rows_file(folder / f"test-{fold}.npz", data, with_targets=False, test=rows)
            for fold, rows in enumerate(split.own_tests)
        ]

    def _test_rows(self, stage: Stage) -> DriverFile | None:
        """Only the stages that train nothing get them."""
        if stage.kind not in ("extract", "predict") or self.test is None:
            return None
        if stage.params.copies and "network" in stage.needs:
            return None
        if self.own_tests:
            return self.own_tests[stage.fold]
        return None if stage.params.copies else self.test  # only rows that some fold trains on need augmented copies

    def job(self, stage: Stage, stages: StageStore) -> Job:
        variant = stage.variant
        if variant.setup in self.setups:
            return self.setups[variant.setup].job(stage, stages)
        files = {"images": self.images, "rows": self.folds[stage.fold]}
        if self.masks and stage.kind != "predict":
            files["masks"] = self.masks[stage.fold]
        test_rows = self._test_rows(stage)
        if test_rows:
            files["held_out"] = test_rows
        if variant.transfer != "none" and not {"encoder", "network"} & set(stage.needs):
            files["imagenet"] = self.imagenet[variant.backbone, variant.transfer]
        for name, (maker, file) in stage.needs.items():
            files[name] = stage_file(stages, maker.key, file)
        for name in (SNAPSHOT, KEPT):
            path = stages.snapshot(stage.key, name)
            if path.exists():
                files[name] = driver_file(path, name)
        model = stage.needs.get("members") or stage.needs.get("network")
        constants = stages[model[0].key].constants if model else []
        return Job(stage.kind, stage.params, files, self.plugins, constants, self.precision)
