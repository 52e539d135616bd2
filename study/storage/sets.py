"""The sets that finished models were tested on: external ones, outliers, and the test images degraded."""

import hashlib
import io
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from analysis.records import Note
from search_spaces.common.errors import DamagedFileError, InputError
from search_spaces.common.files import write_atomically
from study.data.masks.store import Masks
from study.migrations.run_folder import sets_outside_their_folder
from study.storage.masks import keep_masks
from study.storage.records import FoldStages, read_record, write_record
from study.storage.stages import StageStore
from trainables.messages import NETWORK

EVERY_FOLD = -1


class SetRecord(BaseModel):
    """sets/NAME/set.json"""

    name: str
    kind: Literal["external", "ood", "corrupted"]
    splits: list[str]  # its name, or each corruption and severity
    fingerprints: dict[str, str]  # of what the models are given, by setup
    rows: str = ""  # the stem of the files of its ids and targets
    notes: list[Note] = []
    length_unit: str = ""  # of its masks' stored spacing
    in_spec: bool = False  # the spec named it, so it leaves the report when the spec no longer does
    files: dict[str, str] = {}  # the predictions of each model, by its key, if they have other than the usual names


def _read(path: Path) -> SetRecord:
    try:
        return read_record(path, SetRecord)
    except InputError:
        raise DamagedFileError(
            f"{path}: this file is damaged.",
            f"Delete the folder {path.parent}; `study test` then adds the set again, "
            "and `study run` does if the spec names it.",
        ) from None


class SetStore:
    def __init__(self, path: Path, stages: StageStore) -> None:
        self.path, self.stages = path / "sets", stages

    def records(self) -> list[SetRecord]:
        outside = [SetRecord.model_validate(record) for record in sets_outside_their_folder(self.path.parent)]
        taken = {record.name for record in outside}
        inside = [_read(path) for path in sorted(self.path.glob("*/set.json"))]
        return [*outside, *(record for record in inside if record.name not in taken)]

    def discard_if_damaged(self, name: str) -> None:
        """For a set that is about to be saved again."""
        path = self.path / name / "set.json"
        try:
            if path.exists():
                _read(path)
        except InputError:
            path.unlink()

    def file(self, record: SetRecord, name: str) -> Path:
        return Path(os.path.normpath(self.path / record.name / name))

    def save(self, record: SetRecord, rows: pd.DataFrame, targets: NDArray[Any], masks: Masks | None = None) -> None:
        """The record comes last, so that a set that is being replaced is never half of each."""
        array = io.BytesIO()
        np.save(array, targets)
        files = {"parquet": rows.to_parquet(), "npy": array.getvalue()}
        digest = hashlib.sha256(b"".join(files.values()) + (masks.digest.encode() if masks else b""))
        record.rows = "rows-" + digest.hexdigest()[:16]
        if masks:
            keep_masks(masks, self.path / record.name / f"{record.rows}.npz")
        for suffix, content in files.items():
            write_atomically(self.path / record.name / f"{record.rows}.{suffix}", content)
        write_record(self.path / record.name / "set.json", record)
        for path in (self.path / record.name).glob("rows-*"):  # those of a set that it replaces hold ids
            if path.stem != record.rows:
                path.unlink()

    def predictions(self, record: SetRecord, setup: str, fold: FoldStages) -> Path:
        """Where one model's predictions are, if they have been made.

        The name depends on the network's checksum, as a fit that was made again may have other weights.
        """
        about = [fold.model, self.stages[fold.network].checksums.get(NETWORK), record.fingerprints.get(setup)]
        usual = f"{hashlib.sha256(repr(about).encode()).hexdigest()[:20]}.npz"
        return self.file(record, record.files.get(fold.model, usual))
