"""The sets that finished models are tested on: those of the spec, and those that `study test` adds to a run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from analysis.predictions import Integers
from analysis.records import SEVERITIES, Note
from search_spaces.common.errors import InputError
from search_spaces.common.patients import id_key
from search_spaces.data_schema import External, Outliers
from study.data import cache
from study.data.dataset import richest_inputs
from study.data.groups import key_digests
from study.data.held_out import OUTLIERS, HeldOutRows, load_external, load_outliers, require_same_rows
from study.data.seen import Seen
from study.planning.graph import digest
from study.planning.plan import Plan
from study.storage.records import Manifest
from study.storage.relocation import data_of_run
from study.storage.run_folder import RunFolder
from study.storage.sets import EVERY_FOLD, SetRecord

PLAIN = ""  # the setup that changes nothing
CORRUPTED_ROWS = 1000  # of the test set, as each is predicted 31 times
CORRUPTED_MASKS = 100  # as each prediction is a map to keep and to score


@dataclass(frozen=True)
class HeldOutSet:
    record: SetRecord
    by_setup: Mapping[str, HeldOutRows]  # the same rows in each
    folds: Integers  # the one that predicts each row, or EVERY_FOLD

    @classmethod
    def for_every_fold(cls, name: str, by_setup: Mapping[str, HeldOutRows], in_spec: bool = False) -> "HeldOutSet":
        plain = by_setup[PLAIN]
        for setup, own in by_setup.items():
            require_same_rows(name, setup, own, plain)
        record = SetRecord(
            name=name,
            kind="ood" if name == OUTLIERS else "external",
            splits=[name],
            fingerprints={setup: own.fingerprint for setup, own in by_setup.items()},
            notes=[note.model_copy(update={"text": f"{name}: {note.text}"}) for note in plain.notes],
            in_spec=in_spec,
        )
        return cls(record, by_setup, np.full(len(plain.rows), EVERY_FOLD))

    def save(self, folder: RunFolder) -> None:
        data, rows = self.by_setup[PLAIN].data, self.by_setup[PLAIN].rows
        inputs = richest_inputs(own.data for own in self.by_setup.values()) if self.record.kind == "external" else {}
        table = data.described().assign(**inputs).iloc[rows].reset_index(drop=True).assign(fold=self.folds)
        masks = data.masks if self.record.kind == "external" else None
        self.record.length_unit = folder.manifest().spec.data.length_unit if masks else ""
        folder.sets.save(self.record, table, data.targets[rows] if len(data.targets) else data.targets, masks)


def sets_of_plan(plan: Plan) -> list[HeldOutSet]:
    plans = {PLAIN: plan, **plan.setups}
    return [
        HeldOutSet.for_every_fold(name, {setup: own.prepared.sets[name] for setup, own in plans.items()}, in_spec=True)
        for name in plan.prepared.sets
    ]


def _setups(manifest: Manifest) -> dict[str, Manifest]:
    return {name: manifest.under(name) for name in (PLAIN, *manifest.spec.setups)}


def _seen(folder: RunFolder, moved: Path | None) -> Seen:
    """With the study's data if it is still there, and else from the digests that the folder keeps."""
    try:
        return Seen.of(data_of_run(folder, moved))
    except InputError:
        if moved:
            raise
    manifest, groups = folder.manifest(), folder.groups()
    if (folder.path / "data/patients.npy").exists():
        patients = folder.load("data/patients.npy")
    else:
        patients = key_digests(
            {id_key(group, manifest.spec.data.match_case) for group in (() if groups is None else groups)}
        )
    has_digests = (folder.path / "data/digests.npy").exists()
    return Seen(manifest.data.names, patients, folder.load("data/digests.npy") if has_digests else None)


def external_set(
    folder: RunFolder, name: str, block: External, moved: Path | None = None, progress: cache.OnProgress | None = None
) -> HeldOutSet:
    seen = _seen(folder, moved)
    by_setup = {
        setup: load_external(
            manifest.spec, block, manifest.data.intake, replace(seen, data=None) if setup else seen, name, progress
        )
        for setup, manifest in _setups(folder.manifest()).items()
    }
    return HeldOutSet.for_every_fold(name, by_setup)


def outlier_set(folder: RunFolder, block: Outliers, progress: cache.OnProgress | None = None) -> HeldOutSet:
    if folder.manifest().spec.data.ood:
        raise InputError("ood: the study has outliers of its own. Change data.ood in its spec, and run it again.")
    if block.classes:
        raise InputError("ood: classes can be held out only before training. Name a second data set.")
    by_setup = {
        setup: load_outliers(manifest.spec, block, manifest.data.intake, OUTLIERS, progress)
        for setup, manifest in _setups(folder.manifest()).items()
    }
    return HeldOutSet.for_every_fold(OUTLIERS, by_setup)


def corrupted_set(folder: RunFolder, moved: Path | None = None) -> HeldOutSet:
    """The study's own test rows. The stage that predicts them degrades them."""
    manifest, split = folder.manifest(), folder.split()
    if manifest.data.intake.geometry.is_vector:
        raise InputError("--corrupt: the data holds feature vectors, which have no picture to degrade.")
    seed = manifest.spec.protocol.seed
    folds = np.full(len(split.test), EVERY_FOLD)
    if split.own_tests:
        folds = np.concatenate([np.full(len(rows), fold) for fold, rows in enumerate(split.own_tests)])
    most = CORRUPTED_MASKS if manifest.spec.data.masks else CORRUPTED_ROWS
    chosen = np.sort(np.random.default_rng([seed, 5]).permutation(len(split.test))[:most])
    by_setup = {
        setup: HeldOutRows(data_of_run(folder, moved, setup), split.test[chosen]) for setup in _setups(manifest)
    }
    notes = []
    if len(chosen) < len(split.test):
        notes.append(Note(text=f"The corruptions were tried on {most:,} of the test images"))
    record = SetRecord(
        name="corrupted",
        kind="corrupted",
        splits=list(dict.fromkeys(SEVERITIES.values())),
        fingerprints={setup: digest([own.fingerprint, seed]) for setup, own in by_setup.items()},
        notes=notes,
    )
    return HeldOutSet(record, by_setup, folds[chosen])
