"""The files that each stage is given. A stage that trains is given no test row and no test target."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from study.engine.graph import Stage
from study.plan import Plan
from study.store import Store, write_atomically
from trainables.messages import KEPT, SNAPSHOT, Blob, Job


def fold_arrays(plan: Plan, fold: int) -> dict[str, Any]:
    data = plan.prepared.data
    arrays: dict[str, Any] = {}
    for part, rows in zip(("train", "validation"), plan.prepared.split.folds[fold], strict=True):
        arrays |= {f"{part}_index": rows, f"{part}_inputs": data.inputs[rows], f"{part}_targets": data.targets[rows]}
    return arrays


def _blob(path: Path, key: str) -> Blob:
    return Blob(key, str(path), path.stat().st_size)


class Files:
    def __init__(self, plan: Plan, store: Store) -> None:
        self.plan, self.store = plan, store
        prepared = plan.prepared
        self._run = "-".join(digest[:6] for digest in prepared.fingerprint().values())
        test = prepared.split.test
        held_out = {"test_index": test, "test_inputs": prepared.data.inputs[test]}
        held_out |= {"ood_index": prepared.outlier_rows, "ood_inputs": prepared.outlier_inputs}
        self._held_out = self._stored("held-out.npz", held_out)
        self._folds = [self._stored(f"fold-{k}.npz", fold_arrays(plan, k)) for k in range(plan.spec.protocol.folds)]
        self._images, self._ood_images = (
            _blob(path := Path(each.images.filename), path.parent.name)  # type: ignore[attr-defined]
            for each in (prepared.data, prepared.outliers)
        )

    def _stored(self, name: str, arrays: Mapping[str, Any]) -> Blob:
        path = self.store.path / "data" / name
        if not path.exists():
            write_atomically(path, lambda file: np.savez(file, **arrays))
        return _blob(path, f"{self._run}-{name}")

    def job(self, stage: Stage) -> Job:
        files = {"images": self._images, "rows": self._folds[stage.fold]}
        held_out = stage.kind in ("extract", "predict")
        if held_out:
            files |= {"ood_images": self._ood_images, "held_out": self._held_out}
        if stage.variant.transfer != "none" and not {"encoder", "network"} & set(stage.needs):
            weights = self.plan.weights[stage.variant.backbone]
            files["imagenet"] = _blob(weights.path, weights.digest)
        for name, (maker, file) in stage.needs.items():
            if held_out or name != "ood_images":
                # The same key in another run folder may hold other weights, as a GPU's sums are not repeatable.
                path = self.store.stage(maker.key) / file
                files[name] = _blob(path, f"{maker.key}-{path.stat().st_mtime_ns}-{file}")
        for name in (SNAPSHOT, KEPT):
            if (path := self.store.snapshot(stage.key, name)).exists():
                files[name] = _blob(path, name)
        params = dict(stage.params)
        if stage.kind in ("ensemble", "predict"):  # the noise that their model found on validation rows
            model = stage.needs.get("members", stage.needs["network"])[0]
            params["noise"] = (self.store.record(model.key) or {})["noise"]
        return Job(stage.kind, params, files, self.plan.plugins)
