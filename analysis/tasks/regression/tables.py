"""Regression: its tables of predictions."""

import numpy as np
import pandas as pd

from analysis.columns import GAUSSIAN, is_of_a_shape, numbers_in, require
from analysis.distributions.base import RegressionPrediction
from analysis.distributions.gaussian import GaussianPrediction
from analysis.distributions.quantiles import QUANTILE_COLUMN, QuantilePrediction
from analysis.distributions.student import FREEDOM, SCALE, StudentPrediction
from analysis.predictions import Floats
from analysis.tasks.part import Answers, Columns
from analysis.tasks.tables import Tables
from search_spaces.common.errors import InputError, some


class RegressionTables(Tables):
    def answer_columns(self, answers: Answers) -> Columns:
        prefixes = [f"{name}_" for name in self.names] if len(self.names) > 1 else [""]
        return {
            prefix + name: answers[name][:, target]
            for target, prefix in enumerate(prefixes)
            for name in (*GAUSSIAN, "low", "high", *filter(is_of_a_shape, answers))
        }

    def long_columns(self, y: Floats | None, prediction: RegressionPrediction) -> Columns:
        targets = np.tile(self.names, len(prediction.mean))
        truth = {"y": np.full(len(targets), np.nan) if y is None else y.ravel(), "target": targets}
        return truth | {name: values.ravel() for name, values in prediction.columns().items()}

    def read_rows(self, rows: pd.DataFrame, labelled: bool) -> tuple[Floats | None, RegressionPrediction]:
        width = len(self.names)
        rows = self.in_order(rows, "or leave out all its rows.")
        y = numbers_in(rows, "y").reshape(-1, width) if labelled else None
        return y, _distribution(rows, width)


def _distribution(rows: pd.DataFrame, width: int) -> RegressionPrediction:
    """A Gaussian, unless these rows fill the columns of another shape. Its `std` then follows from those."""

    def column(name: str) -> Floats:
        return numbers_in(rows, name).reshape(-1, width)

    mean = column("mean")
    std_model = column("std_model") if "std_model" in rows else np.zeros_like(mean)
    filled = [name for name in filter(is_of_a_shape, rows) if rows[name].notna().any()]
    if not filled:
        require(column("std").ravel() > 0, rows, "'std' must be above 0.")
        return GaussianPrediction(mean, column("std"), std_model)
    if set(filled) == {SCALE, FREEDOM}:
        require(column(SCALE).ravel() > 0, rows, f"'{SCALE}' must be above 0.")
        require(column(FREEDOM).ravel() > 1, rows, f"'{FREEDOM}' must be above 1.")
        return StudentPrediction.of(mean, column(SCALE), column(FREEDOM), std_model)
    names = {float(match[1]): name for name in filled if (match := QUANTILE_COLUMN.fullmatch(name))}
    if len(names) != len(filled) or len(names) < 2 or 0 in names:
        raise InputError(f"give {SCALE} and {FREEDOM}, or two or more quantiles. One variant has {some(filled)}.")
    levels = np.array(sorted(names))
    quantiles = np.stack([column(names[level]) for level in levels], axis=2)
    require((np.diff(quantiles) > 0).all(axis=2).ravel(), rows, "each quantile must be above the one before.")
    return QuantilePrediction.of(levels, quantiles, std_model, unit=np.ones_like(mean))
