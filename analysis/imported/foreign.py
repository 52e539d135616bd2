"""Another tool's table, while its columns are being settled."""

from dataclasses import dataclass, field

import pandas as pd

from analysis.columns import PREDICTED
from analysis.records import Note
from search_spaces.common import cells
from search_spaces.common.errors import InputError, count, some, suggest


@dataclass
class ForeignColumns:
    """`table` has the long table's columns, and those of `subgroups`."""

    table: pd.DataFrame
    subgroups: list[str] = field(default_factory=list)
    named: bool = False  # the table gave ids, which are else the rows' positions
    grouped: bool = False  # it gave groups, which are else the ids
    files: pd.Series | None = None  # the images' names, if it has those and no ids
    notes: list[Note] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)  # how each column that is no prediction was taken

    def find(self, name: str, option: str) -> str:
        for column in self.table:
            if cells.column_key(column) == cells.column_key(name):
                return str(column)
        raise InputError(f"{option}: there is no column '{name}'. {suggest(name, list(self.table))}")

    def described(self) -> str:
        predicted = [name for name in self.table if name in PREDICTED or name.startswith("p_")]
        by_role: dict[str, list[str]] = {"truth": ["y"], "prediction": predicted}
        for column, role in self.roles.items():
            by_role.setdefault(role, []).append(column)
        by_role.setdefault("group", ["none, so each row counts as one patient"])
        return " ".join(f"{role.capitalize()}: {some(names, 8)}." for role, names in by_role.items())

    def leave_out(self, rows: pd.Series, why: str) -> None:
        if rows.any():
            self.notes.append(Note(text=f"{count(int(rows.sum()), 'row')} left out ({why})"))
            self.table = self.table[~rows]
