"""A table that says more of the cases whose masks `study evaluate` scores: their patients, subgroups and split."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from analysis.levels import is_plainly_safe
from search_spaces.common.cells import PART_NAMES
from search_spaces.common.errors import InputError, count, some
from search_spaces.common.patients import INDEPENDENT, names_patients, patient_key
from study.data.masks.names import ImageNames
from study.data.tables.reading import read_table
from study.data.tables.table import Table, Texts, texts

MOST_LEVELS = 6  # of a column that is a subgroup unasked
_NAMES_FILES = re.compile("image|mask|file|path", re.IGNORECASE)


@dataclass(frozen=True)
class CaseTable:
    groups: Texts
    subgroups: Mapping[str, Texts] = field(default_factory=dict)
    splits: Mapping[str, Any] = field(default_factory=lambda: {"test": slice(None)})  # the cases of each


def _row_of_each_case(table: Table, cases: Sequence[str]) -> tuple[str, list[int]]:
    """By the column that names the most of them."""
    index, by_column = ImageNames(cases), dict[str, dict[int, list[int]]]()
    for column in table.columns:
        by_column[column] = defaultdict(list)
        for row, cell in enumerate(table[column]):
            match = index.match(cell.replace("\\", "/"))
            if match and len(match.images) == 1 and not any(map(str.isdigit, match.suffix)):
                by_column[column][match.images[0]].append(row)
    most = max(map(len, by_column.values()))
    fullest = [column for column, rows in by_column.items() if len(rows) == most]
    best, *rivals = [column for column in fullest if _NAMES_FILES.search(column)] or fullest
    missing = [case for place, case in enumerate(cases) if place not in by_column[best]]
    if missing:
        raise InputError(f"{table.name}: no row names {count(len(missing), 'case')}: {some(missing)}.")
    for rival in (column for column in rivals if by_column[column] != by_column[best]):
        raise InputError(f"{table.name}: both '{best}' and '{rival}' could name the cases. Call that one image.")
    repeated = [cases[place] for place, rows in by_column[best].items() if len(rows) > 1]
    if repeated:
        raise InputError(f"{table.name}: '{best}' names {some(repeated)} in several rows. Keep one for each case.")
    return best, [by_column[best][place][0] for place in range(len(cases))]


def read_case_table(path: Path, cases: Sequence[str], group: str | None, subgroups: Sequence[str] | None) -> CaseTable:
    table = read_table(path, [name for name in (group, *(subgroups or ())) if name and name != INDEPENDENT])
    of_cases, rows = _row_of_each_case(table, cases)
    table = table.take(np.array(rows))
    group = group or next((name for name in table.columns if names_patients(name) and name != of_cases), INDEPENDENT)
    groups = texts(cases)
    if group != INDEPENDENT:
        groups = texts(patient_key(cell) or f"\0{case}" for cell, case in zip(table[group], cases, strict=True))
    parts = {name: texts(PART_NAMES.get(cell.casefold(), "") for cell in table[name]) for name in table.columns}
    split = next((name for name, own in parts.items() if all(own) and "test" in own), None)
    if subgroups is None:
        others = [name for name in table.columns if name not in (of_cases, group, split)]
        subgroups = [n for n in others if 1 < len(set(table[n])) <= MOST_LEVELS and is_plainly_safe(n, table[n])]
    described = CaseTable(groups, {name: table.names(name) for name in subgroups})
    if split is None:
        return described
    splits = {name: parts[split] == name for name in ("validation", "test") if name in parts[split]}
    return CaseTable(described.groups, described.subgroups, splits)
