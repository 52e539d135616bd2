"""Regression: what an exported model promises."""

from typing import Any

import numpy as np

from analysis.distributions.base import RegressionPrediction
from analysis.distributions.quantiles import QuantilePrediction
from analysis.formats import number
from analysis.metrics.guarantees import conformal_threshold
from analysis.predictions import Booleans, Floats, Scored
from analysis.tasks.guarantees import Guarantees
from search_spaces.common.errors import InputError


class RegressionGuarantees(Guarantees):
    def nonconformity(self, scored: Scored, level: float = 0.9) -> Floats:
        """The largest over the targets. That of quantiles depends on the level."""
        return scored.prediction.nonconformity(scored.y, level).max(axis=1)

    def conformal_threshold(self, scored: Scored, level: float) -> float | list[float]:
        return scored.prediction.conformal_rule(conformal_threshold(self.nonconformity(scored, level), level), level)

    def covers(self, scored: Scored, threshold: Any) -> Booleans:
        return scored.prediction.holds(scored.y, threshold).all(axis=1)

    def coverage_promise(self, prediction: RegressionPrediction, threshold: Any, level: float) -> tuple[str, str]:
        holds = "An interval holds the truth" if len(self.names) == 1 else "An image's intervals hold all its targets"
        method = (
            "conformalised quantile regression" if isinstance(prediction, QuantilePrediction) else "split conformal"
        )
        low, high = prediction.conformal_interval(threshold)
        return (
            f"{holds} with probability at least {100 * level:g}% ({method})",
            f"The mean width is {self.task.with_unit(number(float(np.mean(high - low))))}.",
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

    def answer_as_number(self, prediction: RegressionPrediction) -> Floats:
        return prediction.mean[:, 0]
