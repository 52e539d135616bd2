"""Extra columns as numbers for the model: numbers as they are, and categories one-hot."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from search_spaces.common import cells
from search_spaces.common.errors import InputError, some
from study.data.tables.selection import Selection

MAX_CATEGORIES = 200
MOST_LEVELS = 12  # that cells such as 2a and 3T may be
_NUMBER_WITH_UNIT = re.compile(r"[0-9]+([.,][0-9]+)? ?[^\W0-9]+")


@dataclass(frozen=True)
class InputColumn:
    name: str
    categories: Sequence[str] = ()  # empty for a number

    @property
    def width(self) -> int:
        return len(self.categories) if len(self.categories) > 2 else 1


def describe(selection: Selection, name: str) -> InputColumn:
    """A column is numeric if most of its cells are, so that one typing slip does not make it categories."""
    filled = ~selection.table.blanks(name)
    if 2 * np.isfinite(selection.table.numbers(name)).sum() > filled.sum():
        return InputColumn(name)
    categories = sorted(set(selection.table.names(name, selection.match_case)[filled]), key=str.casefold)
    if len(categories) > MOST_LEVELS and all(map(_NUMBER_WITH_UNIT.fullmatch, categories)):
        selection.inspection.ask(
            f"data.inputs: '{name}' has cells such as '{categories[0]}', which would be taken for categories. Write "
            "bare numbers, in one unit."
        )
    if len(categories) > MAX_CATEGORIES:
        raise InputError(f"data.inputs: '{name}' has {len(categories):,} categories; the limit is {MAX_CATEGORIES}.")
    return InputColumn(name, categories)


def encode(selection: Selection, columns: Sequence[InputColumn]) -> NDArray[np.float32]:
    """(rows, total width). Rows with a blank or an unknown category are refused."""
    encoded = [np.empty((len(selection.table), 0))]
    for column in columns:
        if not column.categories:
            encoded.append(selection.numbers(column.name)[:, None])
            continue
        index = {cells.name_key(name, selection.match_case): i for i, name in enumerate(column.categories)}
        names = selection.names(column.name)
        keys = [cells.name_key(name, selection.match_case) for name in names]
        places = np.array([index.get(key, index.get(cells.truth_key(key), -1)) for key in keys], dtype=np.int64)
        unknown = (places < 0) & ~selection.table.blanks(column.name)
        selection.refuse(unknown, f"an unknown '{column.name}'", names, f"Use {some(column.categories, 10)}.")
        encoded.append((places[:, None] == np.arange(len(column.categories)))[:, -column.width :])
    return np.concatenate(encoded, axis=1).astype(np.float32)
