"""How each task reads its target columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search_spaces.errors import InputError, count, some
from study.data import cells
from study.data.decoding import Decoding
from study.data.selection import Selection

STRATA = 20  # of a numeric target, for the splits
MISSING_CODES = (-1, -9, -99, -999, -9999, 99, 999, 9999, 99999)


@dataclass(frozen=True)
class Targets:
    values: NDArray[Any]  # (rows, targets) floats, or (rows,) indices into the names
    names: list[str]  # of the targets, or of the classes


class NumericTargets:
    """Reads the whole table first, so that all problems show. `finish` keeps the rows that remain."""

    def __init__(self, selection: Selection, columns: Sequence[str], classes: Sequence[str]) -> None:
        self.selection, self.columns = selection, list(columns)
        self.values: NDArray[Any] = np.stack([selection.numbers(column) for column in columns], axis=1)

    def finish(self, rows: NDArray[np.int64], sizes: NDArray[np.int64], decoding: Decoding) -> Targets:
        values = self.values[rows]
        for column, spread in zip(self.columns, np.ptp(values, axis=0), strict=True):
            if not spread and len(rows) > 1:
                self.selection.findings.problems.append(f"the target '{column}' is the same in every row.")
        for column, each in zip(self.columns, self.values.T, strict=True):
            self._warn_of_codes(column, each, rows)
        return Targets(values, self.columns)

    def _warn_of_codes(self, column: str, values: NDArray[Any], rows: NDArray[np.int64]) -> None:
        """A usual code for "unknown" is a label like any other, unless it lies apart from all the rest."""
        coded = np.isin(values, MISSING_CODES) & np.isin(np.arange(len(values)), rows)
        rest = values[rows][~coded[rows]]
        if len(rest):
            gap = np.maximum(rest.min() - values, values - rest.max())
            apart = coded & ((gap > np.ptp(rest)) | ((values < 0) & (rest.min() >= 0)))
            if places := self.selection.table.places(apart, self.selection.table[column]):
                self.selection.findings.warnings.append(
                    f"{count(len(places), 'row')} whose '{column}' looks like a code for a missing value, and is taken "
                    f"as a number: {some(places)}. If it is unknown, leave the cell empty."
                )

    @staticmethod
    def strata(values: NDArray[Any]) -> NDArray[np.int64]:
        """Quantile bins of the targets' first principal direction."""
        standard = (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-300)
        direction = np.linalg.eigh(standard.T @ standard)[1][:, -1]
        along = standard @ (direction * np.sign(direction[np.abs(direction).round(6).argmax()]))
        return np.digitize(along, np.quantile(along, np.arange(1, STRATA) / STRATA, method="lower"))


class BoxTargets(NumericTargets):
    def __init__(self, selection: Selection, columns: Sequence[str], classes: Sequence[str]) -> None:
        if len(columns) != 4:
            raise InputError("data.target: a box takes four columns, in the order [x1, y1, x2, y2].")
        super().__init__(selection, columns, classes)
        inverted = (self.values[:, 2] <= self.values[:, 0]) | (self.values[:, 3] <= self.values[:, 1])
        remedy = "data.target is [x1, y1, x2, y2]: two corners, not a width and a height."
        selection.refuse(inverted, "a box that ends before it starts", None, remedy)

    def finish(self, rows: NDArray[np.int64], sizes: NDArray[np.int64], decoding: Decoding) -> Targets:
        boxes, findings = self.values[rows], self.selection.findings
        if boxes.max() <= 1.5:
            findings.problems.append("data.target: the boxes lie within one pixel. Give pixels, not shares of a side.")
        outside = np.zeros(len(self.values), dtype=bool)
        outside[rows] = ((boxes < 0) | (boxes > np.tile(sizes, 2))).any(axis=1)
        if places := self.selection.table.places(outside):
            findings.warnings.append(
                f"{count(len(places), 'row')} with a box that leaves its image, and is cut at the edge: {some(places)}."
            )
        scale, shift = decoding.frame(sizes)
        return Targets(np.clip(boxes, 0, np.tile(sizes, 2)) * scale + shift, self.columns)


class ClassTargets(NumericTargets):
    def __init__(self, selection: Selection, columns: Sequence[str], classes: Sequence[str]) -> None:
        if len(columns) != 1:
            raise InputError("data.target: classification takes one column.")
        self.values, self.usual = selection.names(columns[0]), list(classes)

    def finish(self, rows: NDArray[np.int64], sizes: NDArray[np.int64], decoding: Decoding) -> Targets:
        names = sorted(set(self.values[rows]))
        numbers = cells.to_numbers(names, ".")
        if set(names) <= set(self.usual):
            names.sort(key=self.usual.index)
        elif np.isfinite(numbers).all():
            names = [names[i] for i in np.argsort(numbers, kind="stable")]
        index = {name: number for number, name in enumerate(names)}
        return Targets(np.array([index[name] for name in self.values[rows]], dtype=np.int64), names)

    @staticmethod
    def strata(values: NDArray[Any]) -> NDArray[np.int64]:
        return values


TARGETS = {"regression": NumericTargets, "box": BoxTargets, "classification": ClassTargets}
