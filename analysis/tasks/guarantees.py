"""The part of a task that an exported model needs: what it promises, and what counts as a mistake."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from analysis.metrics import guarantees
from analysis.predictions import Booleans, Floats, Scored
from analysis.tasks.part import Part
from search_spaces.common.errors import InputError


class Guarantees(Part, ABC):
    """A `threshold` is the largest nonconformity that an interval or a set includes: one, or one for each class."""

    regions: ClassVar[str] = "intervals"  # what is to hold the truth
    covers_shares: ClassVar[bool] = False  # a part of a row's truth may be held

    @abstractmethod
    def nonconformity(self, scored: Scored) -> Floats: ...

    def coverable(self, scored: Scored) -> Booleans:
        """The rows that coverage speaks of."""
        return np.ones(len(scored.y), bool)

    def conformal_threshold(self, scored: Scored, level: float) -> float | list[float]:
        return guarantees.conformal_threshold(self.nonconformity(scored), level)

    @abstractmethod
    def covers(self, scored: Scored, threshold: Any) -> NDArray[Any]:
        """Whether each row's truth is held, or which share of it."""

    @abstractmethod
    def coverage_promise(self, prediction: Any, threshold: Any, level: float) -> tuple[str, str]:
        """For the model card: what is promised, and a sentence on the size that this takes."""

    def mistakes(self, scored: Scored, tolerance: float | None) -> Booleans:
        return scored.errors > 0

    def mistake_name(self, tolerance: float | None) -> str:
        return "wrong"

    def check_tolerance(self, tolerance: float | None, needed: bool) -> None:
        if tolerance is not None:
            raise InputError("--tolerance has a meaning only with --risk or --refer, for regression, boxes and masks.")

    def usual_tolerances(self, validation: Scored) -> Sequence[float | None]:
        return [None]

    @abstractmethod
    def answer_as_number(self, prediction: Any) -> Floats:
        """One number for each row, whose distribution shows a change in what is answered."""
