"""Multilabel: its tables of predictions."""

import numpy as np
import pandas as pd
from scipy.special import expit

from analysis.columns import numbers_in, require, text_of
from analysis.predictions import FindingsPrediction, Floats
from analysis.tasks.part import Answers, Columns
from analysis.tasks.tables import Tables, without_zeros
from search_spaces.common import cells


class MultilabelTables(Tables):
    def answer_columns(self, answers: Answers) -> Columns:
        columns: Columns = {name: pd.Series(self.listed(answers[name]), dtype=str) for name in ("predicted", "set")}
        columns["confidence"] = answers["confidence"]
        for index, finding in enumerate(self.names):
            columns |= {f"{finding}_{name}": answers[name][:, index] for name in ("probability", "threshold")}
        return columns

    def long_columns(self, y: Floats | None, prediction: FindingsPrediction) -> Columns:
        targets = np.tile(self.names, len(prediction.log_odds))
        return {
            "y": np.full(len(targets), np.nan) if y is None else y.ravel(),
            "target": targets,
            "probability": expit(prediction.log_odds).ravel(),
            "threshold": expit(prediction.thresholds).ravel(),
            "std_model": prediction.std_model.ravel(),
        }

    def read_rows(self, rows: pd.DataFrame, labelled: bool) -> tuple[Floats | None, FindingsPrediction]:
        width = len(self.names)
        rows = self.in_order(rows, "with its probability, and leave y blank where it is unknown.")
        odds = []
        for name in ("probability", "threshold"):
            values = numbers_in(rows, name) if name in rows else np.full(len(rows), 0.5)
            require((values >= 0) & (values <= 1), rows, f"'{name}' must lie between 0 and 1.")
            odds.append(np.log(without_zeros(values)) - np.log(without_zeros(1 - values)))
        spread = numbers_in(rows, "std_model") if "std_model" in rows else np.zeros(len(rows))
        written = text_of(rows["y"])
        keys = written.map(lambda cell: cells.truth_key(cells.name_key(cell)))
        y = keys.map({"true": 1.0, "false": 0.0}).to_numpy(float)
        is_valid = np.isfinite(y) | cells.are_blank(written.to_numpy())
        require(is_valid, rows, "'y' must be 0 or 1, or blank if it is unknown.")
        prediction = FindingsPrediction(*(values.reshape(-1, width) for values in (*odds, spread)))
        return (y.reshape(-1, width) if labelled else None), prediction
