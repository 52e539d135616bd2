"""Reads another tool's table of predictions, in any of the forms that label tables may have."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.columns import CONFIDENCES, FINDINGS, GAUSSIAN, RESERVED, is_of_a_shape
from analysis.comparison.comparison import Comparison
from analysis.imported.table import from_table
from search_spaces.common.errors import InputError
from search_spaces.common.text import name_as_text
from search_spaces.data_schema import Source
from study.data.tables.reading import read_table
from study.data.tables.table import Table

# The numbers in the output of `study predict`.
_ANSWERS = re.compile(r"distance|.*_(y|mean|std|std_model|probability|threshold|t_scale|t_freedom|quantile_[\d.]+)")


def _frame(table: Table) -> pd.DataFrame:
    """Numbers as numbers, by the table's own decimal mark. The index holds each row's line."""
    spelled = {name: table.find(name) for name in RESERVED}
    names = {column: name for name, column in spelled.items() if column}
    gaussian, answers = {"mean", "std"} <= set(names.values()), table.find("refer") and table.find("distance")
    columns = {}
    for column, typed in table.columns.items():
        name = names.get(column, column)
        numeric = name in (*GAUSSIAN, *FINDINGS, *CONFIDENCES, "confidence", "fold") or bool(
            answers and _ANSWERS.fullmatch(name)
        )
        numeric = numeric or ((name == "y" or is_of_a_shape(name)) if gaussian else name[:2].lower() == "p_")
        if typed.dtype != object:
            columns[column] = typed
        else:
            columns[column] = table.numbers(column) if numeric else table[column]
    return pd.DataFrame(columns, index=table.lines)


def analyse_table(path: Path, decimal: str | None, encoding: str | None, **options: Any) -> Comparison:
    """`options` are those of `from_table`."""
    if decimal not in (None, ".", ","):
        raise InputError(f'--decimal {decimal}: write "." or ",".')
    if (path / "run.json").exists():
        raise InputError(
            f"{path}: this is a run folder, and `study report {path}` analyses it. `study evaluate` takes a table."
        )
    frame = _frame(read_table(path, RESERVED, Source.model_validate({"decimal": decimal, "encoding": encoding})))
    try:
        return Comparison(from_table(frame, name=name_as_text(path.stem), **options))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
