"""The sets that finished models were tested on: external ones, outliers, and the test images degraded."""

import hashlib
import io
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from analysis.records import Note
from search_spaces.common.files import write_atomically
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


class SetStore:
    def __init__(self, path: Path, stages: StageStore) -> None:
        self.path, self.stages = path / "sets", stages

    def records(self) -> list[SetRecord]:
        return [read_record(path, SetRecord) for path in sorted(self.path.glob("*/set.json"))]

    def save(self, record: SetRecord, rows: pd.DataFrame, targets: NDArray[Any]) -> None:
        """The record comes last, so that a set that is being replaced is never half of each."""
        np.save(array := io.BytesIO(), targets)
        files = {"parquet": rows.to_parquet(), "npy": array.getvalue()}
        record.rows = "rows-" + hashlib.sha256(b"".join(files.values())).hexdigest()[:16]
        for suffix, content in files.items():
            write_atomically(self.path / record.name / f"{record.rows}.{suffix}", content)
        write_record(self.path / record.name / "set.json", record)

    def predictions(self, record: SetRecord, setup: str, fold: FoldStages) -> Path:
        """Where one model's are, if they have been made. A fit that was made again may have other weights."""
        about = [fold.model, self.stages[fold.network].checksums.get(NETWORK), record.fingerprints.get(setup)]
        return self.path / record.name / f"{hashlib.sha256(repr(about).encode()).hexdigest()[:20]}.npz"
