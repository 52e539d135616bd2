"""One or more columns of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
from PIL import Image

from analysis.predictions import Floats, Integers
from search_spaces.common.errors import InputError, some
from search_spaces.data_schema import CellCodes
from study.data.images.decoding import Decoding
from study.data.tables.selection import Selection
from study.data.tasks.base import Targets, Task

STRATA = 20


@dataclass(frozen=True)
class Regression(Task):
    codes: CellCodes = field(default_factory=CellCodes)

    starter_outputs = ("ppgp", "gaussian", "svgp", "linear")
    has_unit: ClassVar[bool] = True

    def reading(self, codes: CellCodes) -> Task:
        return replace(self, codes=codes)

    def read(self, selection: Selection, columns: Sequence[str], classes: Sequence[str]) -> Targets:
        values = np.stack([selection.numbers(column) for column in columns], axis=1)
        for column in columns:
            selection.settle_wild_numbers(column, self.codes, is_target=True)
        return Targets(values, list(columns))

    def finish(
        self, read: Targets, selection: Selection, rows: Integers, sizes: Integers, decoding: Decoding
    ) -> Targets:
        for column, values in zip(read.names, read.values.T, strict=True):
            if len(rows) > 1 and not np.ptp(values[rows]):
                selection.inspection.problems.append(f"the target '{column}' is the same in every row.")
        return Targets(read.values[rows], read.names)

    def matched(self, new: Targets, names: Sequence[str], match_case: bool) -> Floats:
        if len(new.names) != len(names) or (list(new.names) != list(names) and set(new.names) == set(names)):
            raise InputError(f"its targets must be the study's, in their order: {some(names, 10)}.")
        return new.values

    def strata(self, values: Floats) -> Integers:
        """Quantile bins of the first principal direction. Its sign is fixed, so that every machine splits alike."""
        standard = (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-300)
        direction = np.linalg.eigh(standard.T @ standard)[1][:, -1]
        along = standard @ (direction * np.sign(direction[np.abs(direction).round(6).argmax()]))
        return np.digitize(along, np.quantile(along, np.arange(1, STRATA) / STRATA, method="lower"))

    def describe(self, targets: Targets) -> str:
        columns = zip(targets.names, targets.values.T, strict=True)
        return some([f"{name} {values.min():.4g} to {values.max():.4g}" for name, values in columns])

    def annotate(self, picture: Image.Image, target: Floats, names: Sequence[str]) -> str:
        return " ".join(f"{value:.4g}" for value in target)
