"""A segmentation's stored maps and true masks, and their scores. Those are made on first reading, and kept."""

import filecmp
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.experiment import Cases, SplitPrediction
from analysis.masks.case_scores import Scoring
from analysis.masks.judge import Judge, TrueMasks
from analysis.masks.maps import Maps, StoredMaps
from analysis.masks.prediction import MaskPrediction
from search_spaces.common.array_archive import ArrayArchive
from search_spaces.common.files import atomic_file
from study.data.dataset import SPACING
from study.data.masks.store import Masks

OWN_MASKS, SCORES = "data/masks.npz", "scores"


def keep_masks(masks: Masks, path: Path) -> None:
    """A run folder holds the true masks, so that its report needs no data."""
    if not (path.exists() and filecmp.cmp(masks.path, path)):
        with atomic_file(path) as copy, masks.path.open("rb") as source:
            shutil.copyfileobj(source, copy)


class RowsWithMasks:
    """The rows of one table, with their true masks. Outliers have none."""

    def __init__(self, run: Path, table: pd.DataFrame, masks: Path | None, scoring: Scoring, remedy: str) -> None:
        truths = TrueMasks(ArrayArchive(masks, remedy), table.filter(SPACING).to_numpy(np.float64)) if masks else None
        self.judge, self.remedy = Judge(scoring, truths, run / SCORES), remedy
        self._ids = pd.Index(table["id"])

    def _rows(self, cases: Cases) -> list[int]:
        return self._ids.get_indexer(cases.ids).tolist() if self.judge.truths else list(range(len(cases)))

    def predictions(self, path: Path, cases: Mapping[str, Cases]) -> dict[str, SplitPrediction]:
        """Those of a file's splits that `cases` names."""
        archive, by_split = ArrayArchive(path, self.remedy), {}
        for split, own in cases.items():
            if f"{split}/confidence_agreement" in archive:
                agreements, peaks = (
                    archive[f"{split}/{name}"].tolist() for name in ("confidence_agreement", "least_peak")
                )
                maps = [
                    StoredMaps(archive, f"{split}/maps/{row}", agreement, tuple(peaks[row]))
                    for row, agreement in enumerate(agreements)
                ]
                by_split[split] = SplitPrediction(own, self.judge.prediction(maps, self._rows(own)))
        return by_split

    def of_constant(self, maps: Maps, cases: Cases) -> MaskPrediction:
        return self.judge.prediction([maps] * len(cases), self._rows(cases))
