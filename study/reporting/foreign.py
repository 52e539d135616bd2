"""Reads another tool's table of predictions, in any of the forms that label tables may have."""

from pathlib import Path

import numpy as np
import pandas as pd

from analysis import foreign_table
from analysis.columns import GAUSSIAN, RESERVED
from analysis.comparison.comparison import Comparison
from analysis.tasks.base import Columns
from search_spaces import cells
from search_spaces.errors import InputError
from search_spaces.schema import Source
from study.data.tables.files import read_table


def analyse_table(path: Path, task: str | None, objective: str | None, unit: str, decimal: str | None) -> Comparison:
    if decimal not in (None, ".", ","):
        raise InputError(f'--decimal {decimal}: write "." or ",".')
    table = read_table(path, RESERVED, Source.model_validate({"decimal": decimal}))
    names = {found: name for name in RESERVED if (found := table.find(name))}
    names |= {name: f"p_{name[2:].strip()}" for name in table.columns if name[:2].lower() == "p_"}
    gaussian = {"mean", "std"} <= set(names.values())
    columns: Columns = {}
    for found in table.columns:
        name = names.get(found, found)
        if (
            name in ("fold", *GAUSSIAN)
            or name.startswith("confidence")
            or (name == "y" if gaussian else name.startswith("p_"))
        ):
            columns[name] = table.numbers(found)
        else:
            columns[name] = (
                table[found] if name in ("id", "variant", "target") else table.names(found, name in ("y", "predicted"))
            )
    if "y" in columns and not gaussian:  # P_Cat is the column of the class 'cat'
        classes = {cells.name_key(name[2:]): name[2:] for name in columns if name.startswith("p_")}
        for name in {"y", "predicted"} & set(columns):
            columns[name] = np.array(
                [y if f"p_{y}" in columns else classes.get(cells.name_key(y), y) for y in columns[name]], object
            )
    try:
        return Comparison(
            foreign_table.from_table(pd.DataFrame(columns, index=table.lines), task, objective, unit, path.stem)
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
