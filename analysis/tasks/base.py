"""The hook for a task in the analysis."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.formats import with_unit_once
from analysis.levels import Levels
from analysis.masks.case_scores import Scoring
from analysis.metrics.base import Column, Metric
from analysis.metrics.selective import CONFIDENCE_NAMES
from analysis.predictions import Booleans, Floats, Prediction, Scored
from analysis.tasks.display import Display
from analysis.tasks.guarantees import Guarantees
from analysis.tasks.tables import Tables
from search_spaces.common.errors import InputError
from search_spaces.data_schema import Data
from search_spaces.mask_coding import MaskCoding


@dataclass(frozen=True)
class UsualNoise:
    """What `study plan` assumes of two variants' difference. The first two are variances for one test row."""

    of_a_variant: float
    of_a_fit: float
    luck: float  # a standard deviation, of a whole fit
    unit: str  # of a hundredth
    in_words: str


@dataclass(frozen=True)
class Task(ABC):
    """What is predicted, and how it is scored. That is all that a comparison needs.

    A task names the further parts that it has: guarantees for an export, tables of predictions, and a display.
    """

    names: Sequence[str] = ()  # of the targets or classes
    unit: str = ""
    # The labels that its means run over, where sets of rows are compared. With None, the rows at hand decide.
    averaged: tuple[int, ...] | None = field(default=None, kw_only=True)

    guarantees_type: ClassVar[type[Guarantees] | None] = None
    tables_type: ClassVar[type[Tables] | None] = None
    display_type: ClassVar[type[Display]] = Display

    prediction_type: ClassVar[type[Prediction]]
    baseline_label: ClassVar[str]
    default_objective: ClassVar[str]
    calibration_scores: ClassVar[tuple[str, ...]]  # among `metrics`; at least one
    calibrated_by: ClassVar[Literal["scale", "temperature"]] = "scale"
    always_calibrated: ClassVar[bool] = False  # its numbers would mislead without what validation rows add
    usual_noise: ClassVar[UsualNoise]
    usual_scores: ClassVar[tuple[str, ...]] = ()  # that its field quotes first, if they are not the first of `metrics`
    unseen_mistakes: ClassVar[int] = 0  # that an interval makes room for, as resampling knows only those it has seen

    # Its parts

    @cached_property
    def guarantees(self) -> Guarantees:
        if self.guarantees_type is None:
            raise InputError("this task has no guarantees, so its models cannot be exported.")
        return self.guarantees_type(self)

    @cached_property
    def tables(self) -> Tables:
        if self.tables_type is None:
            raise InputError("this task has no table of predictions.")
        return self.tables_type(self)

    @cached_property
    def display(self) -> Display:
        return self.display_type(self)

    # What is predicted

    @classmethod
    def of_table(cls, table: pd.DataFrame, unit: str) -> Self | None:
        """The task of a table of predictions, or None if its columns are another task's."""
        return None

    def specified(self, data: Data, masks: MaskCoding | None) -> Self:
        """With what a study's spec and its masks say of how it is scored."""
        return self

    def with_measures(self, measures: Sequence[str]) -> Self:
        """Those of a mask, for the columns of an exported model."""
        return self

    def described(self, classes: Mapping[str, str], positive: str | None, ordered: bool) -> Self:
        """With what the user says of the classes."""
        if classes or positive is not None or ordered:
            raise InputError("positive, classes and ordered have a meaning only for classification.")
        return self

    @property
    def classes(self) -> list[str]:
        return []

    @property
    def labels(self) -> list[str]:
        """The classes or findings, which are counted and scored one by one."""
        return []

    def has_label(self, y: NDArray[Any], index: int) -> Booleans:
        """For each row of which that is known."""
        return y == index

    def scorable(self, y: NDArray[Any]) -> Booleans:
        """The labels that have a score on these rows."""
        return np.array([self.has_label(y, index).any() for index in range(len(self.labels))], dtype=bool)

    def usually_averaged(self, y: NDArray[Any]) -> Booleans:
        return self.scorable(y)

    def comparing(self, whole: NDArray[Any], parts: Sequence[NDArray[Any]]) -> Self:
        """With means over those labels of the `whole` test set that have a score in each of some other sets of rows.

        A set that lacks over half of them has no say, and no such means.
        """
        if not self.labels:
            return self
        wanted = self.usually_averaged(whole)
        if self.averaged is not None:
            wanted = np.isin(np.arange(len(wanted)), self.averaged)
        fewest = min(2, wanted.sum())
        each = [self.scorable(y) & wanted for y in parts]
        common = np.all([wanted, *(own for own in each if own.sum() >= max(fewest, wanted.sum() / 2))], axis=0)
        return replace(self, averaged=tuple(np.flatnonzero(common if common.sum() >= fewest else wanted).tolist()))

    def left_out_of_means(self, whole: NDArray[Any]) -> list[str]:
        """The labels that count on the `whole` test set, and not here."""
        if self.averaged is None:
            return []
        usual = np.flatnonzero(self.usually_averaged(whole))
        return [self.labels[index] for index in usual if index not in self.averaged]

    @property
    def positive_index(self) -> int | None:
        """Of the class that thresholds on a probability can be set for."""
        return None

    @property
    def error_unit(self) -> str:
        return self.unit

    def unit_of(self, column: Column) -> str:
        return self.error_unit if column.unit is None else column.unit

    def label_with_unit(self, column: Column) -> str:
        return with_unit_once(column.label, self.unit_of(column))

    def with_unit(self, amount: str) -> str:
        return f"{amount} {self.unit}".rstrip()

    # Scores

    @property
    @abstractmethod
    def metrics(self) -> dict[str, Metric]:
        """By their names in `summary()`. The first scores the point prediction."""

    @property
    @abstractmethod
    def subgroup_metrics(self) -> dict[str, Metric]:
        """error, and perhaps bias and coverage90."""

    def mask_scoring(self, pads: bool) -> Scoring:
        """How a `Judge` scores its maps, where the model's frame `pads` the images or not."""
        raise NotImplementedError(f"a {type(self).__name__} has no masks")

    def baseline(self, training: NDArray[Any], rows: int) -> Prediction:
        """What the training targets predict without any image."""
        raise NotImplementedError(f"the baseline of a {type(self).__name__} needs more than its targets")

    def baseline_from(self, features: Floats, training: NDArray[Any]) -> Callable[[Floats], Prediction] | None:
        """A linear model of the training targets, if the task has one."""
        return None

    @abstractmethod
    def target_levels(self, y: NDArray[Any]) -> dict[str, Levels]:
        """Breakdowns by the truth."""

    @property
    def details(self) -> dict[str, Metric]:
        """Further columns of `summary()`, which cannot be the objective. Those with a label are shown."""
        return {}

    @property
    def clinical(self) -> dict[str, Metric]:
        """What a journal asks for besides. They are in `summary()` and in the table of intervals."""
        return {}

    @property
    def prominent(self) -> Sequence[str]:
        """Those of `clinical` that the table of results shows too."""
        return ()

    @cached_property
    def every_metric(self) -> dict[str, Metric]:
        return self.metrics | self.clinical | self.details

    @property
    def usual_score(self) -> str:
        """The one that the page leads with."""
        return next(name for name in (*self.usual_scores, *self.metrics) if name in self.every_metric)

    def label_columns(self, folds: Sequence[Scored]) -> dict[str, list[str]]:
        """What the table of the labels says of each, before its scores."""
        return {}

    def loss(self, scored: Scored) -> float:
        """By which a model is set against the baseline, to see whether it has learned at all."""
        return float(scored.errors.mean())

    @property
    def chooses_confidence(self) -> bool:
        """Whether there are several ways to rank its cases."""
        return len(self.prediction_type.confidence_functions) > 1

    def confidence_name(self, function: str) -> str:
        return CONFIDENCE_NAMES.get(function, f"its {function}")

    def remarks(self, scores: Mapping[str, tuple[float, float, float]]) -> list[str]:
        """What the verdict must say of the winner besides. A score comes with the ends of its interval."""
        return []

    def conventions(self, folds: Sequence[Scored]) -> str:
        """Under the table of intervals."""
        return ""

    def validation_score(self, metric: str, y: NDArray[Any], prediction: Prediction) -> float:
        """The score that picks epochs and settings, by the usual confidence function."""
        return self.metrics[metric](Scored(y, prediction, prediction.usual_confidence))

    def stored_prediction(self, arrays: Mapping[str, Floats]) -> Prediction:
        """From its fields."""
        return self.prediction_type(**arrays)

    def fit_calibration(self, validation: Scored) -> list[float]:
        """The factors for `Prediction.softened`."""
        return [1.0]

    def members_spread(self, prediction: Any) -> float:
        """How much an ensemble's members differ, as a share of its whole uncertainty. NaN if that is not known."""
        return np.nan
