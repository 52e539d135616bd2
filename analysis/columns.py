"""The columns of a table of predictions, and checks of them that name the row."""

from typing import Any

import numpy as np
import pandas as pd

from analysis.distributions.quantiles import QUANTILE_COLUMN
from analysis.distributions.student import FREEDOM, SCALE
from analysis.predictions import ClassPrediction, Floats
from search_spaces.common.errors import InputError

KEYS = ("variant", "fold", "split", "id", "group")
GAUSSIAN = ("mean", "std", "std_model")
CONFIDENCES = tuple(f"confidence_{name}" for name in ClassPrediction.confidence_functions)
FINDINGS = ("probability", "threshold")
PREDICTED = ("predicted", "confidence", *FINDINGS, *GAUSSIAN, *CONFIDENCES)
RESERVED = (*KEYS, "y", "target", *PREDICTED)


def is_of_a_shape(column: str) -> bool:
    """Whether it describes a regression's distribution beyond its mean and standard deviation."""
    return column in (SCALE, FREEDOM) or bool(QUANTILE_COLUMN.fullmatch(column))


def require(good: Any, table: pd.DataFrame, message: str) -> None:
    if not np.all(good):
        bad = table.index[~np.asarray(good)]
        raise InputError(f"row {bad[0]}" + (f" and {len(bad) - 1:,} more" if len(bad) > 1 else "") + f": {message}")


def numbers_in(table: pd.DataFrame, column: str, finite: bool = True) -> Floats:
    values = pd.to_numeric(table[column], errors="coerce").to_numpy(dtype=np.float64)
    require(np.isfinite(values) if finite else ~np.isnan(values), table, f"'{column}' is not a number.")
    return values


def text_of(column: pd.Series) -> pd.Series:
    whole = column.dtype.kind == "f" and (column.dropna() % 1 == 0).all()
    return (column.astype("Int64") if whole else column).astype(object).where(column.notna(), "").astype(str)
