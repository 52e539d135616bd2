"""Classification: what an exported model promises."""

from typing import Any

import numpy as np

from analysis.metrics.calibration import (
    class_nll,
)
from analysis.predictions import Booleans, ClassPrediction, Floats, Scored
from analysis.tasks.guarantees import Guarantees


class ClassificationGuarantees(Guarantees):
    regions = "sets of likely classes"

    def nonconformity(self, scored: Scored) -> Floats:
        return class_nll(scored)

    def _sets(self, prediction: ClassPrediction, threshold: Any) -> Booleans:
        """(rows, classes). The likeliest class is always in, which can only raise the coverage."""
        logs = prediction.log_probabilities
        return (-logs <= threshold) | (logs == logs.max(axis=1, keepdims=True))

    def covers(self, scored: Scored, threshold: Any) -> Booleans:
        return self._sets(scored.prediction, threshold)[np.arange(len(scored.y)), scored.y]

    def coverage_promise(self, prediction: ClassPrediction, threshold: Any, level: float) -> tuple[str, str]:
        within = "for each class" if isinstance(threshold, list) else "over all classes together"
        size = self._sets(prediction, threshold).sum(axis=1).mean()
        return (
            f"A set of classes holds the true one with probability at least {100 * level:g}%, {within} (split "
            "conformal)",
            f"The mean set size is {size:.2f}.",
        )

    def answer_as_number(self, prediction: ClassPrediction) -> Floats:
        return prediction.predicted.astype(np.float64)
