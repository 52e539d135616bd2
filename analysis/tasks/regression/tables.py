"""Regression: its tables of predictions."""

import numpy as np
import pandas as pd

from analysis.columns import numbers_in, require
from analysis.predictions import Floats, GaussianPrediction
from analysis.tasks.part import Answers, Columns
from analysis.tasks.tables import Tables


class RegressionTables(Tables):
    def answer_columns(self, answers: Answers) -> Columns:
        prefixes = [f"{name}_" for name in self.names] if len(self.names) > 1 else [""]
        return {
            prefix + name: answers[name][:, target]
            for target, prefix in enumerate(prefixes)
            for name in ("mean", "std", "std_model", "low", "high")
        }

    def long_columns(self, y: Floats | None, prediction: GaussianPrediction) -> Columns:
        targets = np.tile(self.names, len(prediction.mean))
        truth = {"y": np.full(len(targets), np.nan) if y is None else y.ravel(), "target": targets}
        return truth | {name: values.ravel() for name, values in vars(prediction).items()}

    def read_rows(self, rows: pd.DataFrame, labelled: bool) -> tuple[Floats | None, GaussianPrediction]:
        width = len(self.names)
        require(rows.groupby("id")["target"].transform("size") == width, rows, "this id lacks a row for some target.")
        rows = rows.assign(target=pd.Categorical(rows["target"], self.names)).sort_values(["id", "target"])
        mean, std = numbers_in(rows, "mean"), numbers_in(rows, "std")
        require(std > 0, rows, "'std' must be above 0.")
        model = numbers_in(rows, "std_model") if "std_model" in rows else np.zeros(len(rows))
        y = numbers_in(rows, "y").reshape(-1, width) if labelled else None
        return y, GaussianPrediction(*(part.reshape(-1, width) for part in (mean, std, model)))
