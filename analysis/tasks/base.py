"""The hook for a task in the analysis."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.levels import Levels
from analysis.metrics import guarantees
from analysis.metrics.base import Column, Metric
from analysis.metrics.selective import choose_confidence, selective_risk
from analysis.predictions import Floats, Integers, Mask, Prediction, Scored
from search_spaces.common.errors import InputError

COVERAGES = np.arange(1, 101) / 100
Columns = dict[str, Any]  # of a table or a figure, each an array


@dataclass(frozen=True)
class Figure:
    title: str
    x: str
    y: str
    note: str = ""


@dataclass(frozen=True)
class PageTexts:
    """What the page says for a task. Its scripts know no task."""

    terms: str  # under the table of scores, besides the glossary
    risk: Figure
    first_coverage: int  # where the slider starts, in percent
    calibration: Figure
    cases: Figure
    case_key: str  # under a case's picture
    subgroups: Mapping[str, tuple[str, str]]  # the heading and the unit of each of `subgroup_metrics`; "%" is a share


@dataclass(frozen=True)
class Line:
    name: str
    x: Any
    y: Any
    style: Literal["line", "points", "reference"] = "line"


@dataclass(frozen=True)
class Plot:
    """A figure with its data. None of that may be a single case's."""

    texts: Figure
    lines: Sequence[Line]
    y_range: tuple[float, float] | None = None


@dataclass(frozen=True)
class UsualNoise:
    """What `study plan` assumes of two variants' difference. The first two are variances for one test row."""

    of_a_variant: float
    of_a_fit: float
    luck: float  # a standard deviation, of a whole fit
    unit: str  # of a hundredth, with the assumption


@dataclass(frozen=True)
class CasePlot:
    """Each test row as a point of error against uncertainty."""

    x: Floats
    y: Floats
    confidently_wrong: Integers  # rows, the worst first
    crosses: Mask | None = None
    edge: float | None = None  # the slope of a line from the origin that a tenth of the points should lie above

    @classmethod
    def by_rank(cls, scored: Scored, y: Floats, crosses: bool) -> Self:
        """Against the rank in uncertainty, in percent. Cases that tie share a rank."""
        _, tie, sizes = np.unique(-scored.confidence, return_inverse=True, return_counts=True)
        order, wrong = np.argsort(tie, kind="stable"), scored.errors > 0
        rank = 100 * (np.cumsum(sizes) - sizes / 2)[tie] / len(tie)
        return cls(rank, y, order[wrong[order]], wrong if crosses else None)


@dataclass(frozen=True)
class Task(ABC):
    names: Sequence[str] = ()  # of the targets or classes
    unit: str = ""

    prediction_type: ClassVar[type[Prediction]]
    baseline_label: ClassVar[str]
    default_objective: ClassVar[str]
    calibration_scores: ClassVar[tuple[str, ...]]  # among `metrics`
    calibrated_by: ClassVar[Literal["scale", "temperature"]] = "scale"
    usual_noise: ClassVar[UsualNoise]
    usual_scores: ClassVar[tuple[str, ...]] = ()  # that its field quotes first, if they are not the first of `metrics`
    unseen_mistakes: ClassVar[int] = 0  # that an interval makes room for, as resampling knows only those it has seen

    def described(self, classes: Mapping[str, str], positive: str | None, ordered: bool) -> Self:
        """With what the user says of the classes."""
        if classes or positive is not None or ordered:
            raise InputError("positive, classes and ordered have a meaning only for classification.")
        return self

    # Scores

    @property
    @abstractmethod
    def metrics(self) -> dict[str, Metric]:
        """By their names in `summary()`. The first scores the point prediction."""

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

    @property
    def classes(self) -> list[str]:
        return []

    @property
    def labels(self) -> list[str]:
        """The classes or findings that are few enough to be counted and scored one by one."""
        return []

    def has_label(self, y: NDArray[Any], index: int) -> Mask:
        """For each row of which that is known."""
        return y == index

    def label_columns(self, folds: Sequence[Scored]) -> dict[str, list[str]]:
        """What the table of the labels says of each, before its scores."""
        return {}

    def loss(self, scored: Scored) -> float:
        """By which a model is set against the baseline, to see whether it has learned at all."""
        return float(scored.errors.mean())

    @property
    def positive_index(self) -> int | None:
        """Of the class that thresholds on a probability can be set for."""
        return None

    def findings(self, scores: Mapping[str, tuple[float, float, float]]) -> list[str]:
        """What the verdict must say of the winner besides. A score comes with the ends of its interval."""
        return []

    def conventions(self, folds: Sequence[Scored]) -> str:
        """Under the table of intervals."""
        return ""

    @abstractmethod
    def fit_calibration(self, validation: Scored) -> list[float]:
        """The factors for `Prediction.softened`."""

    @abstractmethod
    def members_spread(self, prediction: Any) -> float:
        """How much an ensemble's members differ, as a share of its whole uncertainty."""

    @abstractmethod
    def answer_as_number(self, prediction: Any) -> Floats:
        """One number for each row, whose distribution shows a change in what is answered."""

    def validation_score(self, metric: str, y: NDArray[Any], prediction: Prediction) -> float:
        """The score that picks epochs and settings, under the confidence function that suits these rows best."""
        return self.metrics[metric](Scored(y, prediction, choose_confidence([Scored(y, prediction)])))

    @abstractmethod
    def baseline(self, training: NDArray[Any], rows: int) -> Prediction:
        """What the training targets predict without any image."""

    @abstractmethod
    def target_levels(self, y: NDArray[Any]) -> dict[str, Levels]:
        """Breakdowns by the truth."""

    @property
    @abstractmethod
    def subgroup_metrics(self) -> dict[str, Metric]:
        """error, and perhaps bias and coverage90."""

    # Guarantees. `threshold` is the largest nonconformity that an interval or a set includes: one, or one a class.

    @abstractmethod
    def nonconformity(self, scored: Scored) -> Floats: ...

    def coverable(self, scored: Scored) -> Mask:
        """The rows that coverage speaks of."""
        return np.ones(len(scored.y), bool)

    def conformal_threshold(self, scored: Scored, level: float) -> float:
        return guarantees.conformal_threshold(self.nonconformity(scored), level)

    @abstractmethod
    def covers(self, scored: Scored, threshold: Any) -> NDArray[Any]:
        """Whether each row's truth is held, or which share of it."""

    @abstractmethod
    def coverage_promise(self, prediction: Any, threshold: Any, level: float) -> tuple[str, str]:
        """For the model card: what is promised, and a sentence on the size that this takes."""

    def mistakes(self, scored: Scored, tolerance: float | None) -> Mask:
        return scored.errors > 0

    def mistake_name(self, tolerance: float | None) -> str:
        return "wrong"

    def check_tolerance(self, tolerance: float | None, needed: bool) -> None:
        if tolerance is not None:
            raise InputError("--tolerance has a meaning only with --risk or --refer, for regression and boxes.")

    def usual_tolerances(self, validation: Scored) -> Sequence[float | None]:
        return [None]

    # Tables of predictions

    @abstractmethod
    def answer_columns(self, prediction: Any, threshold: Any, confidence_function: str) -> Columns:
        """What `study predict` writes."""

    @abstractmethod
    def long_columns(self, y: NDArray[Any] | None, prediction: Any) -> Columns:
        """The truth and the prediction in `predictions()`. Each image has the same number of rows."""

    @classmethod
    @abstractmethod
    def of_table(cls, table: pd.DataFrame, unit: str) -> Self | None:
        """The task of a table of predictions, or None if its columns are another task's."""

    @abstractmethod
    def read_rows(self, rows: pd.DataFrame, labelled: bool) -> tuple[NDArray[Any] | None, Prediction]:
        """The inverse of `long_columns`. The rows are sorted by id."""

    # The page

    @property
    @abstractmethod
    def page_texts(self) -> PageTexts: ...

    @property
    def error_unit(self) -> str:
        return self.unit

    def unit_of(self, column: Column) -> str:
        return self.error_unit if column.unit is None else column.unit

    def label_with_unit(self, column: Column) -> str:
        return f"{column.label} ({unit})" if (unit := self.unit_of(column)) else column.label

    def with_unit(self, amount: str) -> str:
        return f"{amount} {self.unit}".rstrip()

    def risk_curve(self, scored: Scored, oracle: bool = False) -> Floats:
        """The error on the most confident cases, at each of COVERAGES. The oracle ranks by the true error."""
        kept = np.ceil(COVERAGES * len(scored.y) - 1e-9).astype(int)
        return 100 * selective_risk(scored.errors, -scored.errors if oracle else scored.confidence)[kept - 1]

    @abstractmethod
    def calibration_curves(self, folds: list[Scored]) -> Columns: ...

    def plots(self, folds: list[Scored]) -> list[Plot]:
        """The figures that a journal asks for, of one variant."""
        return []

    @abstractmethod
    def case_plot(self, scored: Scored) -> CasePlot: ...

    @abstractmethod
    def case_words(self, scored: Scored) -> tuple[list[str], list[str]]:
        """Each case's truth, and what the model said."""

    def case_boxes(self, scored: Scored) -> dict[str, Floats]:
        """What is drawn over each case's picture, by CSS class."""
        return {}
