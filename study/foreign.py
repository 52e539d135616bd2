"""Reads another tool's table of predictions, in any of the forms that label tables may have."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis import foreign_table, long_table
from analysis.evaluation import Analysis
from search_spaces.errors import InputError
from search_spaces.schema import Source
from study.data import cells
from study.data.table_files import read_table


def analyse_table(path: Path, task: str | None, objective: str | None, unit: str, decimal: str | None) -> Analysis:
    if decimal not in (None, ".", ","):
        raise InputError(f'--decimal {decimal}: write "." or ",".')
    try:
        table = read_table(path, long_table.RESERVED, Source.model_validate({"decimal": decimal}))
        names = {found: name for name in long_table.RESERVED if (found := table.find(name))}
        names |= {name: f"p_{name[2:].strip()}" for name in table.columns if name[:2].lower() == "p_"}
        gaussian = {"mean", "std"} <= set(names.values())
        columns: dict[str, Any] = {}
        for found in table.columns:
            name = names.get(found, found)
            numeric = name in ("fold", *long_table.GAUSSIAN) or name.startswith(
                "confidence" if gaussian else ("confidence", "p_")
            )
            if numeric or (name == "y" and gaussian):
                columns[name] = table.numbers(found)
            elif name in ("id", "variant", "target"):
                columns[name] = table[found]
            else:
                columns[name] = table.names(found, match_case=name in ("y", "predicted"))
    except InputError as error:
        raise InputError(str(error).replace("data.decimal:", "--decimal")) from None
    if "y" in columns and not gaussian:  # P_Cat is the column of the class 'cat'
        classes = {cells.name_key(name[2:]): name[2:] for name in columns if name.startswith("p_")}
        for name in {"y", "predicted"} & set(columns):
            columns[name] = np.array(
                [y if f"p_{y}" in columns else classes.get(cells.name_key(y), y) for y in columns[name]], object
            )
    try:
        return Analysis(
            foreign_table.from_table(pd.DataFrame(columns, index=table.lines), task, objective, unit, path.stem)
        )
    except foreign_table.TableError as error:
        raise InputError(f"{path}: {error}") from None
