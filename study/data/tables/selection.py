"""The rows of a table that are still in the study, and the reasons why others are not."""

import numpy as np
from numpy.typing import NDArray

from analysis.predictions import Booleans
from search_spaces.common import cells
from search_spaces.common.errors import count, some
from search_spaces.common.wild_numbers import are_listed, in_doubt
from search_spaces.data_schema import CellCodes
from study.data.inspection import Inspection
from study.data.tables.table import Table, Texts


class Selection:
    def __init__(self, table: Table, inspection: Inspection, match_case: bool = False) -> None:
        self.table, self.inspection, self.match_case = table, inspection, match_case
        self.good = np.ones(len(table), dtype=bool)

    def refuse(
        self, rows: NDArray[np.bool_], what: str, shown: Texts | None, remedy: str, kind: str | None = None
    ) -> None:
        """Take rows out. That is a problem, unless the spec allows `kind` to be dropped."""
        self.inspection.bad_rows(what, self.table.places(rows, shown), remedy, kind, int((rows & self.good).sum()))
        self.good &= ~rows

    def warn(self, rows: Booleans, what: str, shown: Texts | None = None, remedy: str = "") -> None:
        places = self.table.places(rows, shown)
        if places:
            self.inspection.warn(f"{count(len(places), 'row')} {what}", f"{some(places)}. {remedy}".rstrip())

    def ask(self, rows: Booleans, what: str, shown: Texts | None, remedy: str) -> None:
        places = self.table.places(rows, shown)
        if places:
            self.inspection.ask(f"{count(len(places), 'row')} {what}: {some(places)}. {remedy}")

    def leave_unknown(self, column: str, rows: Booleans) -> None:
        self.inspection.drop(f"'{column}' is unknown", int((rows & self.good).sum()))
        self.good &= ~rows

    def leave_unknown_words(self, column: str, codes: CellCodes) -> None:
        """Leaves out the rows that have a word for unknown in a column of numbers."""
        keys = set(map(cells.name_key, codes.unknown))
        is_listed = np.array([cells.name_key(cell) in keys for cell in self.table[column]], dtype=bool)
        self.leave_unknown(column, is_listed & np.isnan(self.table.numbers(column)))

    def settle_wild_numbers(self, column: str, codes: CellCodes, is_target: bool) -> None:
        """Leaves out the rows whose number the spec calls unknown, and asks about any other that is in doubt.

        A code for the target may be an ordinary value of an input, so there it counts only if it is in doubt.
        """
        values = np.where(self.good, self.table.numbers(column), np.nan)
        unknown = are_listed(values, codes.unknown)
        if not is_target:
            unknown &= in_doubt(values, column, ())
        self.leave_unknown(column, unknown)
        doubtful = in_doubt(np.where(unknown, np.nan, values), column, codes.real)
        shown = ", ".join(f"{value:.12g}" for value in np.unique(values[doubtful])[:8])
        self.ask(
            doubtful,
            f"whose '{column}' lies apart from all others, as a code for a missing value or a slip does",
            self.table[column],
            f"To leave them out, set data.unknown to [{shown}]. If they are right, set data.real to [{shown}].",
        )

    def numbers(self, column: str) -> NDArray[np.float64]:
        numbers, blank = self.table.numbers(column), self.table.blanks(column)
        self.refuse(blank, f"a blank '{column}'", self.table[column], "Fill them in.", "blank_values")
        self.refuse(
            np.isnan(numbers) & ~blank & self.good,
            f"no number in '{column}'",
            self.table[column],
            "Write a bare number, or leave the cell empty if it is unknown.",
        )
        return numbers

    def names(self, column: str) -> Texts:
        self.refuse(
            self.table.blanks(column), f"a blank '{column}'", self.table[column], "Fill them in.", "blank_values"
        )
        for doubt, rows in cells.spelling_doubts(self.table[column]).items():
            self.warn(rows, f"whose '{column}' {doubt}", self.table[column], "Store the column as text.")
        names = self.table.names(column, self.match_case)
        exact = self.table.names(column, match_case=True)
        merged = [
            (old, new)
            for old, new in set(zip(exact, names, strict=True))
            if old != new and new not in ("True", "False")
        ]
        if merged:
            old, new = min(merged)
            self.inspection.say(
                f"Names in '{column}' that differ only in letter case are taken as one",
                f"'{old}' and '{new}'. To keep them apart, set data.match_case to true.",
            )
        return names
