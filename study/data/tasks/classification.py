"""One column of class names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from analysis.predictions import Integers
from search_spaces.common import cells
from search_spaces.common.errors import InputError, count, some
from search_spaces.common.wild_numbers import MISSING_CODES
from search_spaces.data_schema import CellCodes
from study.data.images.decoding import Decoding
from study.data.inspection import Inspection
from study.data.tables.selection import Selection
from study.data.tables.table import Texts
from study.data.tasks.base import Targets, Task


def _codes_among(names: set[str], real: Sequence[str]) -> list[str]:
    """The classes that look like a code for a missing label. Of two classes, -1 is the negative one."""
    if len(names) <= 2:
        return []
    ordered = np.array(sorted(names), dtype=object)
    numbers = cells.to_numbers(ordered, ".")
    is_code = np.isin(numbers, MISSING_CODES)
    rest = numbers[~is_code]
    is_apart = (numbers < 0) | (numbers > 2 * rest.max(initial=1) + 10)
    is_doubtful = (is_code & is_apart & (rest >= 0).all()) | [name.casefold() in ("unknown", "unk") for name in ordered]
    return [name for name in ordered[is_doubtful] if cells.name_key(name) not in map(cells.name_key, real)]


@dataclass(frozen=True)
class Classification(Task):
    unknown: Sequence[str] = ()
    real: Sequence[str] = ()
    starter_ensembles = ("sgld", "bootstrap", "sgd", "dropout")
    has_classes = True

    def reading(self, codes: CellCodes) -> Task:
        return Classification(codes.unknown, codes.real)

    def check_columns(self, columns: Sequence[str]) -> None:
        if len(columns) != 1:
            raise InputError("data.target: classification takes one column.")

    def array_labels(self, labels: NDArray[Any], classes: Sequence[str], source: str) -> NDArray[Any]:
        if labels.shape[1] > 1:
            if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
                raise InputError(
                    f"{source}: an image has several labels or none. Classification takes one class an image."
                )
            labels = labels.argmax(axis=1)[:, None]
        if not classes or labels.dtype.kind not in "iuf":
            return labels
        if not np.isin(labels, np.arange(len(classes))).all():
            raise InputError(f"{source}: a label is not an index into its {len(classes)} classes.")
        return np.array(classes)[labels.astype(np.int64)]

    def read(self, selection: Selection, columns: Sequence[str], classes: Sequence[str]) -> Targets:
        codes = set(map(cells.name_key, self.unknown))
        selection.leave_unknown(
            columns[0], np.array([cells.name_key(cell) in codes for cell in selection.table[columns[0]]], bool)
        )
        names = selection.names(columns[0])
        if cells.column_key(columns[0]) not in map(cells.column_key, self.real):
            for name in _codes_among(set(names[selection.good]) - set(classes), self.real):
                remedy = f"To leave them out, add {name} to data.unknown. If it is a class, add it to data.real."
                selection.ask(selection.good & (names == name), f"whose class is '{name}', as if unknown", None, remedy)
        return Targets(names, list(classes))

    def finish(
        self, read: Targets, selection: Selection, rows: Integers, sizes: Integers, decoding: Decoding
    ) -> Targets:
        names = sorted(set(read.values[rows]))
        numbers = cells.to_numbers(names, ".")
        if set(names) <= set(read.names):
            names.sort(key=read.names.index)
        elif np.isfinite(numbers).all():
            names = [names[i] for i in np.argsort(numbers, kind="stable")]
        return Targets(pd.Index(names).get_indexer(read.values[rows]).astype(np.int64), names)

    def matched(self, new: Targets, names: Sequence[str], match_case: bool) -> Integers:
        index = {cells.name_key(name, match_case): number for number, name in enumerate(names)}
        unknown = [name for name in new.names if cells.name_key(name, match_case) not in index]
        if unknown:
            raise InputError(
                f"the model does not know the class {some(unknown)}. It knows {some(names, 10)}. In a spec for these "
                "rows, data.classes can rename theirs, and data.where can leave them out."
            )
        return np.array([index[cells.name_key(name, match_case)] for name in new.names])[new.values]

    def strata(self, values: Integers) -> Integers:
        return values

    def check_counts(self, targets: Targets, groups: Texts | None, folds: int | None, inspection: Inspection) -> None:
        if len(targets.names) < 2:
            raise InputError(f"data.target: there is only one class, '{targets.names[0]}'.")
        if folds is None:
            return
        units = range(len(targets.values)) if groups is None else groups
        sizes = np.bincount([label for label, _ in set(zip(targets.values.tolist(), units, strict=True))])
        needed, unit = max(folds, 2) + 1, "row" if groups is None else "group"
        few = [f"'{name}' ({count(n, unit)})" for name, n in zip(targets.names, sizes, strict=True) if n < needed]
        if few:
            inspection.problems.append(
                f"{count(len(few), 'class')} with fewer than the {needed} {unit}s that a test set and "
                f"{count(folds, 'fold')} need: {some(few)}. Mend any slip of spelling, "
                "leave them out with data.where, or lower protocol.folds."
            )

    def missing_from(self, targets: Targets, rows: Integers) -> list[str]:
        return [targets.names[i] for i in np.setdiff1d(np.arange(len(targets.names)), targets.values[rows])]

    def describe(self, targets: Targets) -> str:
        sizes = [f"{name} ({(targets.values == index).sum():,})" for index, name in enumerate(targets.names)]
        return f"{count(len(sizes), 'class')}: {some(sizes, 10)}"

    def annotate(self, picture: Image.Image, target: Integers, names: Sequence[str]) -> str:
        return names[int(target)]
