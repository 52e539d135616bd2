"""Multilabel: what an exported model promises."""

from typing import Any

import numpy as np
from scipy.special import expit

from analysis.metrics import findings
from analysis.predictions import Booleans, FindingsPrediction, Floats, Scored
from analysis.tasks.guarantees import Guarantees


class MultilabelGuarantees(Guarantees):
    regions = "sets of likely findings"
    covers_shares = True

    def nonconformity(self, scored: Scored) -> Floats:
        """(rows, findings): how far each lies below its own threshold, so that rare ones are not always left out."""
        return scored.prediction.thresholds - scored.prediction.log_odds

    def coverable(self, scored: Scored) -> Booleans:
        return (scored.y == 1).any(axis=1)

    def conformal_threshold(self, scored: Scored, level: float) -> float:
        return findings.missed_share_threshold(self.nonconformity(scored), scored.y == 1, level)

    def covers(self, scored: Scored, threshold: Any) -> Floats:
        present = scored.y == 1
        return 1 - (present & (self.nonconformity(scored) > threshold)).sum(axis=1) / np.maximum(present.sum(axis=1), 1)

    def coverage_promise(self, prediction: FindingsPrediction, threshold: Any, level: float) -> tuple[str, str]:
        size = (prediction.thresholds - prediction.log_odds <= threshold).sum(axis=1).mean()
        return (
            f"Of a case's findings, its set misses at most {100 * (1 - level):.3g}% on average, over the cases that "
            "have any (conformal risk control)",
            f"Its coverage is the share of its findings that a set holds. The mean set size is {size:.2f}.",
        )

    def mistake_name(self, tolerance: float | None) -> str:
        return "wrong about a finding"

    def answer_as_number(self, prediction: FindingsPrediction) -> Floats:
        return expit(prediction.log_odds).sum(axis=1)
