"""Multilabel: how it is scored."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from analysis.baselines import class_probabilities
from analysis.formats import number
from analysis.levels import Levels, by_name
from analysis.metrics import findings
from analysis.metrics.base import Metric
from analysis.metrics.selective import AURC
from analysis.predictions import Booleans, FindingsPrediction, Floats, Scored
from analysis.tasks.base import Task, UsualNoise
from analysis.tasks.multilabel.display import MultilabelDisplay
from analysis.tasks.multilabel.guarantees import MultilabelGuarantees
from analysis.tasks.multilabel.tables import MultilabelTables
from search_spaces.common.errors import some


class Multilabel(Task):
    guarantees_type = MultilabelGuarantees
    tables_type = MultilabelTables
    display_type = MultilabelDisplay
    prediction_type = FindingsPrediction
    baseline_label = "prevalences"
    default_objective = "nll"
    calibrated_by = "temperature"
    calibration_scores = ("ece", "nll")
    usual_noise = UsualNoise(0.02, 0.06, 0.01, "% in the objective", "chance in training moves a fit by 1%")

    @classmethod
    def of_table(cls, table: pd.DataFrame, unit: str) -> Self | None:
        return cls(list(table["target"].unique())) if "probability" in table else None

    @property
    def labels(self) -> list[str]:
        return list(self.names)

    def has_label(self, y: Floats, index: int) -> Booleans:
        return y[np.isfinite(y[:, index]), index] == 1

    def scorable(self, y: Floats) -> Booleans:
        return findings.has_both(y)

    def usually_averaged(self, y: Floats) -> Booleans:
        return findings.usually_averaged(y)

    def comparing(self, whole: Floats, parts: Sequence[Floats]) -> Self:
        """Healthy controls have no finding at all, and still a specificity for each that is known of them."""
        with_cases = [y for y in parts if (y == 1).any()]
        task = super().comparing(whole, with_cases)
        known = np.all([np.isfinite(y).any(axis=0) for y in parts], axis=0)
        kept = tuple(index for index in task.averaged or () if known[index])
        return replace(task, averaged=kept) if kept and not with_cases else task

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        ranks = {name: findings.score(name, self.averaged) for name in ("roc_auc", "average_precision")}
        return ranks | {"aurc": AURC, "nll": findings.NLL, "brier": findings.BRIER, "ece": findings.ECE}

    @cached_property
    def clinical(self) -> dict[str, Metric]:
        by_name = {key: findings.score(key, self.averaged) for key in findings.LABELS if key not in self.metrics}
        return by_name | {
            f"{key}[{name}]": findings.score(key, index)
            for index, name in enumerate(self.labels)
            for key in findings.LABELS
        }

    @property
    def prominent(self) -> Sequence[str]:
        return ["sensitivity", "specificity"]

    @property
    def subgroup_metrics(self) -> dict[str, Metric]:
        return {"error": findings.WRONG_CALLS}

    def label_columns(self, folds: Sequence[Scored]) -> dict[str, list[str]]:
        thresholds = np.mean([expit(fold.prediction.thresholds).mean(axis=0) for fold in folds], axis=0)
        pairs = zip((folds[0].y == 1).sum(axis=0), findings.has_enough(folds[0].y), strict=True)
        return {
            "Cases": [f"{size:,}" if enough else f"{size:,} (too few)" for size, enough in pairs],
            "Threshold": [number(threshold, 3) for threshold in thresholds],
        }

    def confidence_name(self, function: str) -> str:
        return (
            "the share of wrong calls that the model expects" if function == "sr" else super().confidence_name(function)
        )

    def remarks(self, scores: Mapping[str, tuple[float, float, float]]) -> list[str]:
        if not math.isfinite(scores["roc_auc"][0]):
            return []
        remark = "Its ROC AUC, averaged over the findings, is {:.3f} ({:.3f} to {:.3f}).".format(*scores["roc_auc"])
        chance = [name for name in self.labels if not scores[f"roc_auc[{name}]"][1] > 0.5]
        if chance:
            remark += f" It is not shown to beat chance for {some(chance, 8)}."
        return [remark]

    def conventions(self, folds: Sequence[Scored]) -> str:
        text = "ROC AUC, average precision and the five rates are means over the findings, each at its own threshold."
        text += " A finding that is never called counts as 0 in the PPV, and one that always is in the NPV."
        counted = np.flatnonzero(self.usually_averaged(folds[0].y)) if self.averaged is None else self.averaged
        few = [name for index, name in enumerate(self.names) if index not in counted]
        if few:
            text += f" They leave out {some(few, 20)}, for too few cases. The other scores count every finding."
        return text

    def loss(self, scored: Scored) -> float:
        return findings.NLL(scored)

    def fit_calibration(self, validation: Scored) -> list[float]:
        """One temperature, as a rare finding has too few cases for its own."""
        from scipy.optimize import minimize_scalar

        def nll(log_temperature: float) -> float:
            return findings.NLL(Scored(validation.y, validation.prediction.softened([math.exp(log_temperature)])))

        return [math.exp(minimize_scalar(nll, bounds=(-3, 3)).x) if validation.errors.any() else 1.0]

    def members_spread(self, prediction: FindingsPrediction) -> float:
        return float(prediction.std_model.mean() / max(expit(-np.abs(prediction.log_odds)).mean(), 1e-300))

    def baseline(self, training: Floats, rows: int) -> FindingsPrediction:
        odds = np.tile(logit(((training == 1).sum(axis=0) + 1) / (np.isfinite(training).sum(axis=0) + 2)), (rows, 1))
        return FindingsPrediction(odds, np.zeros_like(odds), np.zeros_like(odds))

    def baseline_from(self, features: Floats, training: Floats) -> Callable[[Floats], FindingsPrediction]:
        pairs = zip(training.T, np.isfinite(training.T), strict=True)
        models = [class_probabilities(features[known], y[known].astype(np.int64), 2) for y, known in pairs]

        def log_odds(new: Floats) -> Floats:
            return logit(np.stack([model(new)[:, 1] for model in models], axis=1))

        thresholds = np.array(findings.youden_thresholds(training, log_odds(features)))
        return lambda new: FindingsPrediction(
            log_odds(new), np.tile(thresholds, (len(new), 1)), np.zeros((len(new), len(models)))
        )

    def target_levels(self, y: Floats) -> dict[str, Levels]:
        names = np.array(["0", "1", "2", "3 or more"], dtype=object)
        return {"true findings": by_name(names[(y == 1).sum(axis=1).clip(max=3)], fewest=1)}
