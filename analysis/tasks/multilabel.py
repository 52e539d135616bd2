"""Several findings an image, each present or absent."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from analysis.columns import numbers_in, require, text_of
from analysis.formats import number
from analysis.levels import MIN_ROWS, Levels, by_name
from analysis.metrics import findings
from analysis.metrics.base import Metric
from analysis.metrics.calibration import probability_bins
from analysis.metrics.selective import AURC
from analysis.predictions import FindingsPrediction, Floats, Mask, Scored
from analysis.tasks import diagnostic_plots
from analysis.tasks.base import CasePlot, Columns, Figure, PageTexts, Plot, Task, UsualNoise
from search_spaces.common import cells
from search_spaces.common.errors import some

MOST_BY_FINDING = 40  # findings, past which scores are only averaged
PROBABILITY_FLOOR = 1e-12
BINS = 10


class Multilabel(Task):
    prediction_type = FindingsPrediction
    baseline_label = "prevalences"
    default_objective = "nll"
    calibrated_by = "temperature"
    calibration_scores = ("ece", "nll")
    usual_noise = UsualNoise(0.02, 0.06, 0.01, "% in the objective, if one fit's luck is 1%")

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        ranks = {name: findings.score(name, None) for name in ("roc_auc", "average_precision")}
        return ranks | {"aurc": AURC, "nll": findings.NLL, "brier": findings.BRIER, "ece": findings.ECE}

    @cached_property
    def clinical(self) -> dict[str, Metric]:
        found = {key: findings.score(key, None) for key in findings.LABELS if key not in self.metrics}
        return found | {
            f"{key}[{name}]": findings.score(key, index)
            for index, name in enumerate(self.labels)
            for key in findings.LABELS
        }

    @property
    def prominent(self) -> Sequence[str]:
        return ["sensitivity", "specificity"]

    @property
    def labels(self) -> list[str]:
        return list(self.names) if len(self.names) <= MOST_BY_FINDING else []

    def has_label(self, y: Floats, index: int) -> Mask:
        return y[np.isfinite(y[:, index]), index] == 1

    def label_columns(self, folds: Sequence[Scored]) -> dict[str, list[str]]:
        thresholds = np.mean([expit(each.prediction.thresholds).mean(axis=0) for each in folds], axis=0)
        pairs = zip((folds[0].y == 1).sum(axis=0), findings.has_enough(folds[0].y), strict=True)
        return {
            "Cases": [f"{size:,}" + " (too few)" * (not enough) for size, enough in pairs],
            "Threshold": [number(each, 3) for each in thresholds],
        }

    def findings(self, scores: Mapping[str, tuple[float, float, float]]) -> list[str]:
        mean = "Its ROC AUC, averaged over the findings, is {:.3f} ({:.3f} to {:.3f}).".format(*scores["roc_auc"])
        chance = [name for name in self.labels if not scores[f"roc_auc[{name}]"][1] > 0.5]
        return [mean + (f" It is not shown to beat chance for {some(chance, 8)}." if chance else "")] * math.isfinite(
            scores["roc_auc"][0]
        )

    def conventions(self, folds: Sequence[Scored]) -> str:
        few = [name for name, enough in zip(self.names, findings.has_enough(folds[0].y), strict=True) if not enough]
        left_out = f" They leave out {some(few, 20)}, with fewer than {findings.FEWEST_CASES} cases." * (
            0 < len(few) < len(self.names)
        )
        return (
            "ROC AUC, average precision and the five rates are means over the findings, each at its own "
            f"threshold.{left_out}"
        )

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

    def answer_as_number(self, prediction: FindingsPrediction) -> Floats:
        return expit(prediction.log_odds).sum(axis=1)

    def baseline(self, training: Floats, rows: int) -> FindingsPrediction:
        odds = np.tile(logit(((training == 1).sum(axis=0) + 1) / (np.isfinite(training).sum(axis=0) + 2)), (rows, 1))
        return FindingsPrediction(odds, np.zeros_like(odds), np.zeros_like(odds))

    def target_levels(self, y: Floats) -> dict[str, Levels]:
        names = np.array(["0", "1", "2", "3 or more"], dtype=object)
        return {"true findings": by_name(names[(y == 1).sum(axis=1).clip(max=3)], fewest=1)}

    @property
    def subgroup_metrics(self) -> dict[str, Metric]:
        return {"error": findings.WRONG_CALLS}

    def nonconformity(self, scored: Scored) -> Floats:
        """(rows, findings): how far each lies below its own threshold, so that rare ones are not always left out."""
        return scored.prediction.thresholds - scored.prediction.log_odds

    def coverable(self, scored: Scored) -> Mask:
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
            f"That is the share that the sets hold. The mean set size is {size:.2f}.",
        )

    def mistake_name(self, tolerance: float | None) -> str:
        return "wrong about a finding"

    def _joined(self, chosen: Mask) -> pd.Series:
        return pd.Series([" | ".join(np.array(self.names, dtype=object)[row]) for row in chosen], dtype=str)

    def answer_columns(self, prediction: FindingsPrediction, threshold: Any, confidence_function: str) -> Columns:
        columns = {
            "predicted": self._joined(prediction.called),
            "set": self._joined(prediction.thresholds - prediction.log_odds <= threshold),
            "confidence": prediction.confidence(confidence_function),
        }
        both = {"probability": expit(prediction.log_odds), "threshold": expit(prediction.thresholds)}
        return columns | {
            f"{name}_{key}": each[:, index] for index, name in enumerate(self.names) for key, each in both.items()
        }

    def long_columns(self, y: Floats | None, prediction: FindingsPrediction) -> Columns:
        targets = np.tile(np.array(self.names, dtype=object), len(prediction.log_odds))
        return {
            "y": np.full(len(targets), np.nan) if y is None else y.ravel(),
            "target": targets,
            "probability": expit(prediction.log_odds).ravel(),
            "threshold": expit(prediction.thresholds).ravel(),
            "std_model": prediction.std_model.ravel(),
        }

    @classmethod
    def of_table(cls, table: pd.DataFrame, unit: str) -> Self | None:
        return cls(list(table["target"].unique())) if "probability" in table else None

    def read_rows(self, rows: pd.DataFrame, labelled: bool) -> tuple[Floats | None, FindingsPrediction]:
        width = len(self.names)
        require(rows.groupby("id")["target"].transform("size") == width, rows, "this id lacks a row for some finding.")
        rows = rows.assign(target=pd.Categorical(rows["target"], self.names)).sort_values(["id", "target"])
        odds = []
        for name in ("probability", "threshold"):
            values = numbers_in(rows, name) if name in rows else np.full(len(rows), 0.5)
            require((values >= 0) & (values <= 1), rows, f"'{name}' must lie between 0 and 1.")
            odds.append(logit(values.clip(PROBABILITY_FLOOR, 1 - PROBABILITY_FLOOR)))
        spread = numbers_in(rows, "std_model") if "std_model" in rows else np.zeros(len(rows))
        written = text_of(rows["y"])
        y = (
            written.map(lambda cell: cells.truth_key(cells.name_key(cell)))
            .map({"true": 1.0, "false": 0.0})
            .to_numpy(float)
        )
        require(
            np.isfinite(y) | cells.are_blank(written.to_numpy()), rows, "'y' must be 0 or 1, or blank if it is unknown."
        )
        return y.reshape(-1, width) if labelled else None, FindingsPrediction(
            *(each.reshape(-1, width) for each in (*odds, spread))
        )

    @property
    def page_texts(self) -> PageTexts:
        return PageTexts(
            terms="Each finding is called from its own threshold on, and scores are means over the findings.",
            risk=Figure("Risk against coverage", "Most confident cases kept (%)", "Wrong calls (%)"),
            first_coverage=80,
            calibration=Figure(
                "Reliability, over all findings",
                "Probability given to a finding (%)",
                "Findings that are present (%)",
                f"Bins with fewer than {MIN_ROWS} cases a fold are left out.",
            ),
            cases=Figure(
                "Error against uncertainty", "Rank in uncertainty (%), most confident first", "Mean NLL of its findings"
            ),
            case_key="",
            subgroups={"error": ("Wrong calls", "%")},
        )

    def calibration_curves(self, folds: list[Scored]) -> Columns:
        pooled = Scored.pooled(folds)
        probability, truth = (each[np.isfinite(pooled.y)] for each in (expit(pooled.prediction.log_odds), pooled.y))
        bins = probability_bins(probability, BINS)
        rows = np.bincount(bins, minlength=BINS)
        shown = rows >= MIN_ROWS * len(folds)
        x, y = (np.bincount(bins, values, BINS)[shown] / rows[shown] for values in (probability, truth))
        return {"calibration": {"x": x, "y": y, "binned": True}}

    def plots(self, folds: list[Scored]) -> list[Plot]:
        known, enough = np.isfinite(folds[0].y), findings.has_enough(folds[0].y)
        ranked = {
            name: [
                (each.y[known[:, index], index] == 1, each.prediction.log_odds[known[:, index], index])
                for each in folds
            ]
            for index, name in enumerate(self.labels)
            if enough[index]
        }
        return diagnostic_plots.ranking_plots(ranked) if ranked else []

    def case_plot(self, scored: Scored) -> CasePlot:
        known = np.isfinite(scored.y)
        losses = (known * findings.log_loss(np.nan_to_num(scored.y), scored.prediction.log_odds)).sum(axis=1)
        return CasePlot.by_rank(scored, losses / np.maximum(known.sum(axis=1), 1), crosses=False)

    def case_words(self, scored: Scored) -> tuple[list[str], list[str]]:
        truth, said = (
            [names or "no finding" for names in self._joined(each)]
            for each in (scored.y == 1, scored.prediction.called)
        )
        return truth, said
