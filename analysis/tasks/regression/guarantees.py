"""Regression: what an exported model promises."""

from typing import Any

import numpy as np

from analysis.formats import number
from analysis.predictions import Booleans, Floats, GaussianPrediction, Scored
from analysis.tasks.guarantees import Guarantees
from search_spaces.common.errors import InputError


class RegressionGuarantees(Guarantees):
    def nonconformity(self, scored: Scored) -> Floats:
        """The largest standardised residual over the targets."""
        y, mean, std = scored.gaussian
        return (np.abs(y - mean) / std).max(axis=1)

    def covers(self, scored: Scored, threshold: Any) -> Booleans:
        return self.nonconformity(scored) <= threshold

    def coverage_promise(self, prediction: GaussianPrediction, threshold: Any, level: float) -> tuple[str, str]:
        holds = "An interval holds the truth" if len(self.names) == 1 else "An image's intervals hold all its targets"
        return (
            f"{holds} with probability at least {100 * level:g}% (split conformal)",
            f"The mean width is {self.task.with_unit(number(2 * threshold * prediction.std.mean()))}.",
        )

    def mistakes(self, scored: Scored, tolerance: float | None) -> Booleans:
        return (np.abs(scored.y - scored.prediction.mean) > tolerance).any(axis=1)

    def mistake_name(self, tolerance: float | None) -> str:
        return f"off by more than {self.task.with_unit(f'{tolerance:g}')}"

    def check_tolerance(self, tolerance: float | None, needed: bool) -> None:
        if not needed:
            super().check_tolerance(tolerance, needed)
        elif tolerance is None or not tolerance > 0:
            unit = self.task.error_unit or "the target's unit"
            raise InputError(f"--risk needs --tolerance: the error ({unit}) past which an answer counts as wrong.")

    def usual_tolerances(self, validation: Scored) -> list[float]:
        misses = np.abs(validation.y - validation.prediction.mean).max(axis=1)
        return sorted({float(f"{quantile:.2g}") for quantile in np.quantile(misses, [0.7, 0.85, 0.95])})

    def answer_as_number(self, prediction: GaussianPrediction) -> Floats:
        return prediction.mean[:, 0]
