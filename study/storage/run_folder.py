"""The run folder. Every file appears whole or not at all, and only the driver that holds the lock writes."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.records import Trial
from search_spaces.common.errors import DamagedFileError, InputError
from search_spaces.common.files import make_private, remove_leftovers
from study.data.splits import Split
from study.data.tables.table import Texts
from study.migrations.run_folder import migrate_manifest
from study.storage.records import Manifest, MirrorClaim, Progress, read_record, write_record
from study.storage.run_lock import RunLock
from study.storage.sets import SetStore
from study.storage.stages import StageStore

CLAIM = "mirror.json"  # only a mirror has one
SILENCE_SECONDS = 120  # after which a mirror's study counts as stopped


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.stages = StageStore(self.path)
        self.sets = SetStore(self.path, self.stages)
        self.lock = RunLock(self.path)

    def load(self, name: str | Path) -> Any:
        """A table or an array."""
        path = self.path / name
        try:
            if path.suffix == ".parquet":
                return pd.read_parquet(path)
            loaded = np.load(path, allow_pickle=False)
            return dict(loaded) if path.suffix == ".npz" else loaded
        except Exception as error:  # each format has errors of its own
            command = "test" if path.is_relative_to(self.sets.path) else "run"
            raise DamagedFileError(
                f"{path}: this file is missing or damaged ({error}).", f"`study {command}` makes it again."
            ) from None

    def manifest(self) -> Manifest:
        if not (self.path / "run.json").is_file():
            raise InputError(f"{self.path}: this is not a run folder, as it has no run.json. `study run` makes one.")
        return read_record(self.path / "run.json", Manifest, partial(migrate_manifest, folder=self.path))

    def earlier_manifest(self) -> Manifest | None:
        """The manifest of the run to resume, or None for a new run. A folder of other things is refused."""
        if (self.path / "run.json").exists():
            return self.manifest()
        if self.path.is_file() or any(not entry.name.startswith(".") for entry in self.path.glob("*")):
            raise InputError(f"{self.path}: this exists and is not a run folder. Choose another --out.")
        return None

    def progress(self) -> Progress:
        path = self.path / "progress.json"
        return read_record(path, Progress) if path.exists() else Progress()

    def split(self) -> Split:
        """The rows that the models were trained and tested on."""
        manifest = self.manifest()
        protocol = manifest.spec.protocol
        stored = [self.load(f"data/fold-{fold}.npz") for fold in range(protocol.folds)]
        folds = [(fold["train_index"], fold["validation_index"]) for fold in stored]
        own_tests = []
        if protocol.crossed:
            own_tests = [self.load(f"data/test-{fold}.npz")["test_index"] for fold in range(protocol.folds)]
        return Split(self.load("data/held-out.npz")["test_index"], folds, manifest.data.repeats, own_tests)

    def groups(self) -> Texts | None:
        """Each row's group, if the study had any."""
        if not self.manifest().data.grouped:
            return None
        return self.load("data/rows.parquet")["group"].to_numpy(dtype=object)

    def trials(self, search: str | None) -> list[Trial]:
        paths = (self.path / "trials" / search).glob("[0-9]*.json") if search else ()
        return sorted((read_record(path, Trial) for path in paths), key=lambda trial: trial.number)

    def discard_damaged_records(self) -> list[Path]:
        """Remove those that a study can make again, and return their paths."""
        damaged = []
        for path in [*self.path.glob("trials/*/[0-9]*.json"), *self.path.glob("progress.json")]:
            try:
                read_record(path, Progress if path.name == "progress.json" else Trial)
            except InputError:
                path.unlink()
                damaged.append(path)
        return damaged

    def save_trial(self, search: str, trial: Trial) -> None:
        write_record(self.path / "trials" / search / f"{trial.number}.json", trial)

    @contextmanager
    def held(self) -> Iterator[None]:
        self.earlier_manifest()
        make_private(self.path)
        with self.lock.held():
            try:
                shutil.rmtree(self.stages.incoming(), ignore_errors=True)
                for inner in {leftover.parent for leftover in self.path.rglob(".*.part")}:
                    remove_leftovers(inner)
                yield
            finally:
                if not self.lock.is_lost:
                    shutil.rmtree(self.stages.incoming(), ignore_errors=True)

    def mirror_claim(self) -> MirrorClaim | None:
        path = self.path / CLAIM
        return read_record(path, MirrorClaim) if path.exists() else None

    def is_running(self) -> bool:
        claim = self.mirror_claim()
        if claim and claim.running and time.time() - claim.time < SILENCE_SECONDS:
            return True
        return self.lock.is_taken()
