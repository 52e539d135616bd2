"""One class an image."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.columns import CONFIDENCES, numbers_in, require, text_of
from analysis.levels import Levels, by_name
from analysis.metrics.accuracy import ERROR_RATE
from analysis.metrics.base import Metric
from analysis.metrics.calibration import (
    OVERCONFIDENCE,
    class_nll,
    probability_bins,
    temperature,
)
from analysis.predictions import ClassPrediction, Floats, Integers, Mask, Scored
from analysis.tasks.base import CasePlot, Columns, Figure, PageTexts, UsualNoise
from analysis.tasks.class_scores import ClassScores
from search_spaces.common.errors import some

MOST_PROBABILITIES = 100  # classes, past which an answer has no p_ columns
PROBABILITY_FLOOR = 1e-12  # other tools often round probabilities to 0
RELIABILITY_BINS = 10
HISTOGRAM_EDGES = np.linspace(0, 1, 21)


@dataclass(frozen=True)
class Classification(ClassScores):
    prediction_type = ClassPrediction
    calibration_scores = ("ece", "nll")
    calibrated_by = "temperature"
    usual_noise = UsualNoise(0.01, 0.04, 0.004, " points of accuracy, if two fits disagree on 5% of the cases")
    baseline_label = "class frequencies"
    default_objective = "aurc"
    unseen_mistakes = 3
    usual_scores = ("roc_auc",)

    @property
    def usual_score(self) -> str:
        return "accuracy" if self.positive is None else super().usual_score

    def fit_calibration(self, validation: Scored) -> list[float]:
        return [temperature(validation)]

    def members_spread(self, prediction: ClassPrediction) -> float:
        return float(-prediction.confidence_std.mean() / max(np.exp(-prediction.confidence_sr).mean(), 1e-300))

    def answer_as_number(self, prediction: ClassPrediction) -> Floats:
        return prediction.predicted.astype(np.float64)

    @cached_property
    def _labels(self) -> NDArray[np.object_]:
        return np.array(self.names, dtype=object)

    def baseline(self, training: Integers, rows: int) -> ClassPrediction:
        shares = (np.bincount(training, minlength=len(self.names)) + 1) / (len(training) + len(self.names))
        return ClassPrediction.single(np.tile(np.log(shares), (rows, 1)))

    def target_levels(self, y: Integers) -> dict[str, Levels]:
        return {"true class": by_name(self._labels[y], fewest=1)}

    @property
    def subgroup_metrics(self) -> dict[str, Metric]:
        return {"error": ERROR_RATE} | ({"bias": OVERCONFIDENCE} if self.probabilities else {})

    def nonconformity(self, scored: Scored) -> Floats:
        return class_nll(scored)

    def _sets(self, prediction: ClassPrediction, threshold: Any) -> Mask:
        """(rows, classes). The likeliest class is always in, which can only raise the coverage."""
        logs = prediction.log_probabilities
        return (-logs <= threshold) | (logs == logs.max(axis=1, keepdims=True))

    def covers(self, scored: Scored, threshold: Any) -> Mask:
        return self._sets(scored.prediction, threshold)[np.arange(len(scored.y)), scored.y]

    def coverage_promise(self, prediction: ClassPrediction, threshold: Any, level: float) -> tuple[str, str]:
        within = "for each class" if isinstance(threshold, list) else "over all classes together"
        size = self._sets(prediction, threshold).sum(axis=1).mean()
        return (
            f"A set of classes holds the true one with probability at least {100 * level:g}%, {within} (split "
            "conformal)",
            f"The mean set size is {size:.2f}.",
        )

    def answer_columns(self, prediction: ClassPrediction, threshold: Any, confidence_function: str) -> Columns:
        logs = prediction.log_probabilities
        rows = zip(np.argsort(-logs, axis=1, kind="stable"), self._sets(prediction, threshold), strict=True)
        columns = {
            "predicted": pd.Series(self._labels[prediction.predicted], dtype=str),
            "probability": prediction.probability,
            "confidence": prediction.confidence(confidence_function),
            "set": pd.Series([" | ".join(self._labels[order[kept[order]]]) for order, kept in rows], dtype=str),
        }
        shown = self.names if len(self.names) <= MOST_PROBABILITIES else []
        return columns | {f"p_{name}": np.exp(logs[:, index]) for index, name in enumerate(shown)}

    def long_columns(self, y: Integers | None, prediction: ClassPrediction) -> Columns:
        predicted = self._labels[prediction.predicted]
        truth = np.full(len(predicted), None) if y is None else self._labels[y]
        return {"y": truth, "predicted": predicted} | {name: getattr(prediction, name) for name in CONFIDENCES}

    @classmethod
    def of_table(cls, table: pd.DataFrame, unit: str) -> Self | None:
        if names := [column[2:] for column in table.columns if column.startswith("p_")]:
            return cls(names)
        if "predicted" not in table or not {"confidence", *CONFIDENCES} & set(table.columns):
            return None
        labels = {*text_of(table["y"])[table["split"] != "ood"], *text_of(table["predicted"])}
        return cls(sorted(labels - {""}), probabilities=False)

    def _indices(self, rows: pd.DataFrame, column: str) -> Integers:
        found = pd.Index(self.names).get_indexer(text_of(rows[column]))
        require(found >= 0, rows, f"'{column}' is none of the classes ({some(self.names, 10)}).")
        return found

    def read_rows(self, rows: pd.DataFrame, labelled: bool) -> tuple[Integers | None, ClassPrediction]:
        if self.probabilities:
            p = np.stack([numbers_in(rows, f"p_{name}") for name in self.names], axis=1)
        else:
            p = np.eye(len(self.names))[self._indices(rows, "predicted")]
        sums_to_one = (p >= 0).all(axis=1) & (np.abs(p.sum(axis=1) - 1) < 0.02)
        require(sums_to_one, rows, "the p_ columns are not probabilities that sum to 1. Give one for every class.")
        with np.errstate(divide="ignore"):
            exact = ClassPrediction.single(np.log(p / p.sum(axis=1, keepdims=True)))
        logs = np.where(p > 0, exact.log_probabilities, np.log(PROBABILITY_FLOOR))
        if "predicted" in rows:
            said = np.arange(len(rows)), self._indices(rows, "predicted")
            remedy = "Remove it to score the likeliest class, or give 'confidence' in place of the p_ columns."
            require(p[said] == p.max(axis=1), rows, f"'predicted' is not the likeliest class. {remedy}")
            logs[said] += 1e-12  # so that it wins a tie of rounded probabilities
        sources = {name: name for name in CONFIDENCES} | (
            {} if "confidence_sr" in rows else {"confidence_sr": "confidence"}
        )
        confidences = (
            numbers_in(rows, column, finite=False) if column in rows else getattr(exact, name)
            for name, column in sources.items()
        )
        return self._indices(rows, "y") if labelled else None, ClassPrediction(logs, *map(np.nan_to_num, confidences))

    @property
    def page_texts(self) -> PageTexts:
        small_bins = "Bins with fewer than three cases a fold are left out."
        elsewhere = "Probability of the wrong classes" if self.probabilities else "Wrong (1) or right (0)"
        return PageTexts(
            terms="",
            risk=Figure("Risk against coverage", "Most confident cases kept (%)", "Error rate (%)"),
            first_coverage=90,  # a good classifier makes no mistake on its most confident fifth
            calibration=Figure(
                "Reliability", "Probability given to the answer (%)", "Answers that are right (%)", small_bins
            ),
            cases=Figure(
                "Error against uncertainty",
                "Rank in uncertainty (%), most confident first",
                elsewhere,
                "Crosses are wrong answers.",
            ),
            case_key="",
            subgroups={"error": ("Error rate", "%"), "bias": ("Overconfidence", "%")},
        )

    def calibration_curves(self, folds: list[Scored]) -> Columns:
        if not self.probabilities:
            return {}
        probability = np.concatenate([scored.prediction.probability for scored in folds]).clip(0, 1)
        right = np.concatenate([scored.errors == 0 for scored in folds])
        bins = probability_bins(probability, RELIABILITY_BINS)
        rows = np.bincount(bins, minlength=RELIABILITY_BINS)
        shown = rows >= 3 * len(folds)
        x, y = (np.bincount(bins, values, RELIABILITY_BINS)[shown] / rows[shown] for values in (probability, right))
        counts = [np.histogram(probability[kind], HISTOGRAM_EDGES)[0] / len(folds) for kind in (right, ~right)]
        return {"calibration": {"x": x, "y": y, "binned": True}, "right": counts[0], "wrong": counts[1]}

    def case_plot(self, scored: Scored) -> CasePlot:
        """Right or wrong alone would give two flat lines, so the plot shows the doubt in the true class."""
        error = -np.expm1(-class_nll(scored)) if self.probabilities else scored.errors
        return CasePlot.by_rank(scored, error, crosses=True)

    def case_words(self, scored: Scored) -> tuple[list[str], list[str]]:
        answers = zip(self._labels[scored.prediction.predicted], scored.prediction.probability, strict=True)
        said = [f"{name} ({probability:.1%})" if self.probabilities else name for name, probability in answers]
        return list(self._labels[scored.y]), said
