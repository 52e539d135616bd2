"""Cells and columns that can be read, and are probably not what the user means."""

from collections.abc import Sequence

import numpy as np

from analysis.predictions import Booleans, Floats, Integers
from search_spaces.common import cells
from search_spaces.common.errors import count
from search_spaces.schema import Data, Pattern
from study.data.inspection import Inspection
from study.data.tables.selection import Selection
from study.data.tables.table import Table, Texts

MISSING_CODES = (-1, -9, -99, -999, -9999, 99, 999, 9999, 99999)
WILD_GAP = 2  # times the range of all the values on the near side of it
FEW_GROUPS = 10


def far_from_the_rest(values: Floats) -> Booleans:
    """The few values at either end that a wide gap parts from all others. A long, even tail has no such gap."""
    ordered, few = np.sort(values), max(len(values) // 20, 1)
    if len(values) < 10 or ordered[few] == ordered[-1 - few]:
        return np.zeros(len(values), bool)
    low, high = few, len(ordered) - 1 - few
    while True:
        reach = WILD_GAP * (ordered[high] - ordered[low])
        wider = ordered.searchsorted(ordered[low] - reach), ordered.searchsorted(ordered[high] + reach, "right") - 1
        if wider == (low, high):
            return (values < ordered[low]) | (values > ordered[high])
        low, high = map(int, wider)


def _coded(values: Floats) -> Booleans:
    """A usual code for "unknown" is a number like any other, unless it lies apart from all the rest."""
    coded = np.isin(values, MISSING_CODES)
    rest = values[~coded]
    if not len(rest):
        return ~coded
    gap = np.maximum(rest.min() - values, values - rest.max())
    return coded & ((gap > np.ptp(rest)) | ((values < 0) & (rest.min() >= 0)))


def warn_of_wild_numbers(selection: Selection, column: str, values: Floats, rows: Integers) -> None:
    """`values` is the whole column, and `rows` are those in the study."""
    coded, wild = np.zeros((2, len(values)), bool)
    coded[rows], wild[rows] = _coded(values[rows]), far_from_the_rest(values[rows])
    shown, remedy = selection.table[column], "If it is unknown, leave the cell empty."
    selection.warn(
        coded, f"whose '{column}' looks like a code for a missing value, and is taken as a number", shown, remedy
    )
    selection.warn(
        wild & ~coded, f"whose '{column}' lies far from all others", shown, "Check it for a slip or another unit."
    )


def patient_columns(table: Table) -> list[str]:
    """Those whose names suggest patients, and whose values repeat."""
    named = [
        name for name in table.columns if cells.names_patients(name) and cells.column_key(name) not in table.repeated
    ]
    return [name for name in named if 2 < len(set(table[name])) < len(table)]


def warn_of_misused_columns(
    data: Data,
    table: Table,
    targets: Sequence[str],
    group: str | Pattern | None,
    groups: Texts | None,
    inspection: Inspection,
) -> None:
    for use, columns in (("a target", targets), ("an input", data.inputs)):
        for column in filter(cells.identifies, columns):
            inspection.warn(f"'{column}' is {use}, but its name says that it identifies a patient or a record")
    if groups is None:
        for column in set(patient_columns(table)) - set(map(table.find, filter(None, [*targets, data.case]))):
            inspection.warn(
                f"'{column}' seems to name patients with several images, and is not data.group. That flatters the "
                "scores"
            )
    elif isinstance(group, str) and table.find(group) in map(table.find, targets):
        inspection.warn(f"'{group}' is both the group and the target, so no test value is ever trained on")
    elif (number := len(set(groups))) < FEW_GROUPS:
        inspection.warn(
            f"data.group is '{getattr(group, 'pattern', group)}', which has only {count(number, 'value')}, so "
            "intervals will be very wide. It "
            "should name the patient; for a site or a sex, use data.subgroups"
        )
