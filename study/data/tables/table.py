"""A table of text cells that remembers where each row came from."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from search_spaces.common import cells
from search_spaces.common.errors import InputError, suggest
from search_spaces.common.text import name_as_text

Texts = NDArray[np.object_]


def texts(values: Iterable[str]) -> Texts:
    return np.array(list(values), dtype=object)


def to_text(value: Any) -> str:
    """A typed cell as a person would have written it."""
    if isinstance(value, str):
        return cells.clean(name_as_text(value))
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(to_text, value))
    if value is None or pd.isna(value):
        return ""
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else str(value)
    return str(value)


@dataclass(frozen=True)
class Origin:
    """A file. `mark` is its decimal mark where a column does not show one, or None if that is open."""

    name: str
    mark: str | None = "."
    forced: bool = False  # the spec names the mark


@dataclass(frozen=True)
class Table:
    """A Parquet file's columns of numbers stay numbers until their text is asked for."""

    columns: Mapping[str, NDArray[Any]]
    origins: Sequence[Origin]
    origin: NDArray[np.int64]  # of each row
    lines: NDArray[np.int64]
    repeated: frozenset[str] = frozenset()  # keys of the names that head several columns
    literal: bool = False  # its cells are names of folders, where NA is a name like any other

    @classmethod
    def of(cls, columns: Mapping[Any, Iterable[Any]], name: str) -> "Table":
        """From values that code made."""
        text = {str(key): texts(map(to_text, values)) for key, values in columns.items()}
        rows = len(next(iter(text.values()), ()))
        return cls(text, [Origin(name)], np.zeros(rows, np.int64), np.arange(1, rows + 1))

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def name(self) -> str:
        return ", ".join(origin.name for origin in self.origins)

    def find(self, name: str) -> str | None:
        """The column's name as this table spells it."""
        key = cells.column_key(name)
        matches = (
            [name] if name in self.columns else [column for column in self.columns if cells.column_key(column) == key]
        )
        if len(matches) > 1 or key in self.repeated:
            raise InputError(f"{self.name}: several columns are called '{name}'. Rename all but one.")
        return matches[0] if matches else None

    def __getitem__(self, name: str) -> Texts:
        column_name = self.find(name)
        if column_name is None:
            raise InputError(f"{self.name}: there is no column '{name}'. {suggest(name, self.columns)}")
        column = self.columns[column_name]
        return column if column.dtype == object else texts(map(to_text, column))

    def take(self, rows: NDArray[Any]) -> "Table":
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(self, columns=columns, origin=self.origin[rows], lines=self.lines[rows])

    def with_columns(self, **columns: Iterable[Any]) -> "Table":
        return replace(self, columns={**self.columns, **{k: texts(map(to_text, v)) for k, v in columns.items()}})

    def place(self, row: int) -> str:
        return f"{self.origins[self.origin[row]].name} row {self.lines[row]}"

    def places(self, rows: NDArray[np.bool_], shown: Sequence[str] | Texts | None = None) -> list[str]:
        """Where the marked rows are, each with its entry of `shown`."""
        return [
            self.place(row) + (f" ({shown[row][:400]})" if shown is not None and shown[row] else "")
            for row in np.flatnonzero(rows).tolist()
        ]

    def blanks(self, name: str) -> NDArray[np.bool_]:
        return self[name] == "" if self.literal else cells.are_blank(self[name])

    def numbers(self, name: str) -> NDArray[np.float64]:
        """NaN where a cell is no number. Each file has its own decimal mark, which is never guessed."""
        # A float32 goes through its text, as 0.1 is to be the same number from any kind of file.
        column_name = self.find(name)
        if column_name and (typed := self.columns[column_name]).dtype not in (object, np.float32, np.float16):
            return np.where(np.isfinite(typed), typed.astype(np.float64), np.nan)
        values, numbers = self[name], np.full(len(self), np.nan)
        if all(origin.mark == "." for origin in self.origins) and re.fullmatch("[-+.0-9eE]*", "".join(values)):
            with suppress(ValueError):  # the usual case, many times faster than cell by cell
                numbers = np.where(values == "", "nan", values).astype(np.float64)
                return np.where(np.isfinite(numbers), numbers, np.nan)
        for number, origin in enumerate(self.origins):
            rows = np.flatnonzero(self.origin == number)
            numbers[rows] = cells.to_numbers(values[rows], self._mark(name, rows, origin))
        return numbers

    def _mark(self, name: str, rows: NDArray[np.int64], origin: Origin) -> str:
        if origin.forced:
            return str(origin.mark)
        values = self[name]
        proven = cells.decimal_marks(values[rows])
        if len(proven) == 1:
            return proven.pop()
        if proven:
            point, comma = (next(r for r in rows if cells.decimal_marks([values[r]]) == {mark}) for mark in ".,")
            raise InputError(
                f"column '{name}' mixes decimal points and commas: {self.place(point)} has {values[point]} and "
                f"{self.place(comma)} has {values[comma]}. Use one mark throughout."
            )
        for row in rows:
            if cells.is_ambiguous(values[row]) and (origin.mark is None or origin.mark not in values[row]):
                raise InputError(
                    f"{self.place(row)}: '{values[row]}' in column '{name}' may be a fraction or thousands. "
                    'Name the decimal mark, "." or ",", in data.decimal or with --decimal.'
                )
        return origin.mark or "."

    def names(self, name: str, match_case: bool = False) -> Texts:
        """The column as names, each in its commonest spelling. Empty cells stay empty."""
        chosen = cells.commonest_spellings(Counter(self[name]), match_case)
        return texts(chosen[cell] for cell in self[name])


def pool(tables: Sequence[Table], wanted: Sequence[str] = ()) -> Table:
    """One table under the other, with the columns that all have. Each must have the `wanted` ones."""
    if len(tables) == 1:
        return tables[0]
    for table in tables:
        for name in wanted:
            table[name]
    repeated = frozenset().union(*(table.repeated for table in tables))
    names = [name for name in tables[0].columns if cells.column_key(name) not in repeated]
    shared = [name for name in names if all(table.find(name) for table in tables)]
    return Table(
        {name: np.concatenate([table[name] for table in tables]) for name in shared},
        [table.origins[0] for table in tables],
        np.repeat(np.arange(len(tables)), [len(table) for table in tables]),
        np.concatenate([table.lines for table in tables]),
    )
