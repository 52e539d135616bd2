"""The sets that a finished run can be tested on, made ready from what its folder knows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.records import SEVERITIES, Note
from search_spaces.common.errors import InputError, raise_all, some
from search_spaces.schema import External, Outliers
from study.data import cache, loading
from study.data.dataset import Dataset, Frame
from study.data.external import Seen, load_external
from study.data.inspection import Findings
from study.data.prepared import EvaluationSet
from study.planning.graph import digest
from study.storage.records import Manifest
from study.storage.relocation import data_of_run
from study.storage.run_folder import RunFolder
from study.storage.sets import EVERY_FOLD, SetRecord

CORRUPTED_ROWS = 1000  # of the test set, as each is predicted 31 times


@dataclass(frozen=True)
class FurtherSet:
    record: SetRecord
    by_setup: Mapping[str, EvaluationSet]  # the same rows in each
    folds: NDArray[np.int64]  # the one that predicts each row, or EVERY_FOLD

    def save(self, folder: RunFolder) -> None:
        data, rows = self.by_setup[""].data, self.by_setup[""].rows
        table = data.described().iloc[rows].reset_index(drop=True).assign(fold=self.folds)
        folder.sets.save(self.record, table, data.targets[rows] if len(data.targets) else data.targets)


def _setups(manifest: Manifest) -> dict[str, Manifest]:
    return {name: manifest.under(name) for name in ("", *manifest.spec.setups)}


def _frame(manifest: Manifest) -> Frame:
    return Frame(manifest.data.decoding, manifest.data.inputs, manifest.data.views, bool(manifest.spec.data.scale))


def _whole(name: str, kind: Any, loaded: Mapping[str, tuple[Dataset, Findings]]) -> FurtherSet:
    plain, findings = loaded[""]
    for setup, (data, _) in loaded.items():
        if not np.array_equal(data.ids, plain.ids):
            missing = some(sorted(set(plain.ids) ^ set(data.ids)))
            raise InputError(f"{name}: the setup {setup} cannot use all of its rows ({missing}). Fill in their cells.")
    notes = [Note(text=f"{name}: {note.text}", details=note.details) for note in findings.notes]
    sets = {setup: EvaluationSet(data, np.arange(len(data))) for setup, (data, _) in loaded.items()}
    fingerprints = {setup: each.fingerprint for setup, each in sets.items()}
    record = SetRecord(name=name, kind=kind, splits=[name], fingerprints=fingerprints, notes=notes)
    return FurtherSet(record, sets, np.full(len(plain), EVERY_FOLD))


def _seen(folder: RunFolder, moved: Path | None) -> Seen:
    """A run of format 1 or 2 stored no digests of its images."""
    recorded, digests = folder.manifest().data, None
    if (folder.path / "data/digests.npy").exists():
        digests = folder.load("data/digests.npy")
    else:
        with suppress(*(() if moved else (InputError,))):
            digests = data_of_run(folder, moved).data.digests
    groups = folder.load("data/rows.parquet")["group"].to_numpy(dtype=object) if recorded.grouped else None
    return Seen(recorded.names, groups, digests)


def external_set(
    folder: RunFolder, name: str, block: External, moved: Path | None = None, progress: cache.OnProgress | None = None
) -> FurtherSet:
    seen, setups = _seen(folder, moved), _setups(folder.manifest())
    loaded = {
        setup: load_external(each.spec, block, _frame(each), seen, name, progress) for setup, each in setups.items()
    }
    return _whole(name, "external", loaded)


def outlier_set(folder: RunFolder, block: Outliers) -> FurtherSet:
    if folder.manifest().spec.data.ood:
        raise InputError("ood: the study has outliers of its own. Change data.ood in its spec, and run it again.")
    if block.classes:
        raise InputError("ood: classes can be held out only before training. Name a second data set.")
    loaded = {}
    for setup, each in _setups(folder.manifest()).items():
        findings = Findings(block.drop)
        with findings.gathering():
            loaded[setup] = loading.load_second(block, _frame(each), each.spec.protocol.seed, findings), findings
        raise_all("ood", findings.problems)
    return _whole("ood", "ood", loaded)


def corrupted_set(folder: RunFolder, moved: Path | None = None) -> FurtherSet:
    manifest = folder.manifest()
    if (manifest.data.decoding.height, manifest.data.decoding.width) == (1, 1):
        raise InputError("--corrupt: the data holds feature vectors, which have no picture to degrade.")
    prepared = {setup: data_of_run(folder, moved, setup) for setup in _setups(manifest)}
    split, seed = prepared[""].split, manifest.spec.protocol.seed
    folds = (
        np.repeat(np.arange(len(split.own_tests)), list(map(len, split.own_tests)))
        if split.own_tests
        else np.full(len(split.test), EVERY_FOLD)
    )
    chosen = np.sort(np.random.default_rng([seed, 5]).permutation(len(split.test))[:CORRUPTED_ROWS])
    sets = {setup: EvaluationSet(each.data, split.test[chosen]) for setup, each in prepared.items()}
    fingerprints = {setup: digest([each.fingerprint, seed]) for setup, each in sets.items()}
    some_only = [Note(text=f"The corruptions were tried on {CORRUPTED_ROWS:,} of the test images")] * (
        len(chosen) < len(folds)
    )
    splits = list(dict.fromkeys(SEVERITIES.values()))
    record = SetRecord(name="corrupted", kind="corrupted", splits=splits, fingerprints=fingerprints, notes=some_only)
    return FurtherSet(record, sets, folds[chosen])
