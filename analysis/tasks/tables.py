"""The part of a task that writes and reads tables of predictions."""

from abc import ABC, abstractmethod
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.columns import require
from analysis.formats import listing
from analysis.predictions import Floats, Prediction
from analysis.tasks.part import Answers, Columns, Part
from search_spaces.common.errors import InputError

PROBABILITY_FLOOR = 1e-12  # other tools often round probabilities to 0


def without_zeros(probabilities: Floats) -> Floats:
    """A 0 becomes the floor, or less if that would not rank below all others."""
    least = probabilities.min(where=probabilities > 0, initial=1.0)
    return np.where(probabilities > 0, probabilities, min(PROBABILITY_FLOOR, max(least / 2, np.finfo(float).tiny)))


class Tables(Part, ABC):
    @abstractmethod
    def answer_columns(self, answers: Answers) -> Columns:
        """What `study predict` writes."""

    @abstractmethod
    def long_columns(self, y: NDArray[Any] | None, prediction: Any) -> Columns:
        """The truth and the prediction in `predictions()`. Each image has the same number of rows."""

    def in_order(self, rows: pd.DataFrame, remedy: str) -> pd.DataFrame:
        """By id and then by target. Each id must have a row for every target, and `remedy` ends the advice if not."""
        is_whole = rows.groupby("id")["target"].transform("size") == len(self.names)
        if not is_whole.all():
            given = set(rows["target"][rows["id"] == rows["id"][~is_whole].iloc[0]])
            missing = listing([f"'{name}'" for name in self.names if name not in given])
            require(is_whole, rows, f"this id has no row for {missing}. Add one, {remedy}")
        return rows.assign(target=pd.Categorical(rows["target"], self.names)).sort_values(["id", "target"])

    @property
    def long_names(self) -> list[str]:
        """The names of those columns."""
        kind: Any = self.task.prediction_type
        return list(self.long_columns(None, kind(*(np.empty((0, len(self.names))) for _ in fields(kind)))))

    def read_rows(self, rows: pd.DataFrame, labelled: bool) -> tuple[NDArray[Any] | None, Prediction]:
        """The inverse of `long_columns`. The rows are sorted by id."""
        raise InputError("a table cannot hold this task's predictions. For masks, see `study evaluate --masks`.")
