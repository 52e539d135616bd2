"""Classification: its tables of predictions."""

import numpy as np
import pandas as pd

from analysis.columns import CONFIDENCES, numbers_in, require, text_of
from analysis.predictions import ClassPrediction, Integers
from analysis.tasks.part import Answers, ClassTaskInfo, Columns
from analysis.tasks.tables import Tables, without_zeros
from search_spaces.common.errors import some

MOST_PROBABILITIES = 100  # classes, past which an answer has no p_ columns


class ClassificationTables(Tables):
    task: ClassTaskInfo

    def answer_columns(self, answers: Answers) -> Columns:
        """A set lists its likeliest class first."""
        names, probabilities = self.names, answers["probabilities"]
        orders = np.argsort(-probabilities, axis=1, kind="stable")
        sets = [" | ".join(names[order[kept[order]]]) for order, kept in zip(orders, answers["set"], strict=True)]
        columns = {
            "predicted": pd.Series(names[answers["predicted"]], dtype=str),
            "probability": answers["probability"],
            "confidence": answers["confidence"],
            "set": pd.Series(sets, dtype=str),
        }
        if len(names) <= MOST_PROBABILITIES:
            columns |= {f"p_{name}": probabilities[:, index] for index, name in enumerate(names)}
        return columns

    def long_columns(self, y: Integers | None, prediction: ClassPrediction) -> Columns:
        predicted = self.names[prediction.predicted]
        truth = np.full(len(predicted), None) if y is None else self.names[y]
        return {"y": truth, "predicted": predicted} | {name: getattr(prediction, name) for name in CONFIDENCES}

    def _indices(self, rows: pd.DataFrame, column: str) -> Integers:
        indices = pd.Index(self.names).get_indexer(text_of(rows[column]))
        require(indices >= 0, rows, f"'{column}' is none of the classes ({some(self.task.names, 10)}).")
        return indices

    def read_rows(self, rows: pd.DataFrame, labelled: bool) -> tuple[Integers | None, ClassPrediction]:
        if self.task.probabilities:
            p = np.stack([numbers_in(rows, f"p_{name}") for name in self.names], axis=1)
        else:
            p = np.eye(len(self.names))[self._indices(rows, "predicted")]
        sums_to_one = (p >= 0).all(axis=1) & (np.abs(p.sum(axis=1) - 1) < 0.02)
        require(sums_to_one, rows, "the p_ columns are not probabilities that sum to 1. Give one for every class.")
        with np.errstate(divide="ignore"):
            exact = ClassPrediction.single(np.log(p / p.sum(axis=1, keepdims=True)))
        logs = np.log(without_zeros(p / p.sum(axis=1, keepdims=True)))
        if "predicted" in rows:
            said = np.arange(len(rows)), self._indices(rows, "predicted")
            remedy = "Remove it to score the likeliest class, or give 'confidence' in place of the p_ columns."
            require(p[said] == p.max(axis=1), rows, f"'predicted' is not the likeliest class. {remedy}")
            logs[said] += 1e-12  # so that it wins a tie of rounded probabilities
        confidences = []
        for name in CONFIDENCES:
            column = "confidence" if name == "confidence_sr" and name not in rows else name
            confidences.append(numbers_in(rows, column, finite=False) if column in rows else getattr(exact, name))
        return self._indices(rows, "y") if labelled else None, ClassPrediction(logs, *map(np.nan_to_num, confidences))
