"""One or more numbers, each predicted as a Gaussian."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from analysis.columns import numbers_in, require
from analysis.formats import decimals, number
from analysis.levels import Levels, by_range
from analysis.metrics.accuracy import BIAS, MAE, R2, agreement, rmse
from analysis.metrics.base import Metric
from analysis.metrics.calibration import COVERAGE90, CRPS, GAUSSIAN_NLL, WIDTH90, covered
from analysis.metrics.selective import QP20, quantile_performance
from analysis.predictions import Floats, GaussianPrediction, Mask, Scored
from analysis.tasks.base import COVERAGES, CasePlot, Columns, Figure, Line, PageTexts, Plot, Task, UsualNoise
from search_spaces.common.errors import InputError

INTERVAL_LEVELS = np.r_[np.arange(0.05, 0.96, 0.05), 0.99]


MOST_PLOTTED = 4  # targets
BAND_ROWS, MOST_BANDS = 20, 15


def _bands(x: Floats, y: Floats, folds: int) -> list[Line]:
    bands = np.array_split(np.argsort(x, kind="stable"), np.clip(len(x) // folds // BAND_ROWS, 1, MOST_BANDS))
    centres = np.array([x[rows].mean() for rows in bands])
    low, high = np.array([np.quantile(y[rows], [0.05, 0.95]) for rows in bands]).T
    return [
        Line("mean", centres, np.array([y[rows].mean() for rows in bands]), "points"),
        Line("5% and 95%", np.r_[centres, np.nan, centres], np.r_[low, np.nan, high]),
    ]


class Regression(Task):
    prediction_type = GaussianPrediction
    baseline_label = "training mean"
    default_objective = "crps"
    calibration_scores = ("nll",)
    usual_noise = UsualNoise(0.07, 0.2, 0.02, "% in the objective, if one fit's luck is 2%")

    @property
    def metrics(self) -> dict[str, Metric]:
        return {
            "rmse": rmse(),
            "qp20": QP20,
            "mae": MAE,
            "crps": CRPS,
            "nll": GAUSSIAN_NLL,
            "coverage90": COVERAGE90,
            "width90": WIDTH90,
        }

    @property
    def details(self) -> dict[str, Metric]:
        several = self.names if len(self.names) > 1 else ()
        return {f"rmse[{name}]": rmse(f"RMSE {name}", target) for target, name in enumerate(several)}

    @cached_property
    def clinical(self) -> dict[str, Metric]:
        found = {"r2": R2}
        for target, name in enumerate(self.names):
            found |= agreement(target, name if len(self.names) > 1 else "")
        return found

    @property
    def prominent(self) -> Sequence[str]:
        return ["r2"]

    def conventions(self, folds: Sequence[Scored]) -> str:
        return (
            "Bias is prediction less truth. The limits of agreement are Bland and Altman's: the bias ± 1.96 standard "
            "deviations of that difference."
        )

    def fit_calibration(self, validation: Scored) -> list[float]:
        """The scale of each target's spread that has the least NLL."""
        y, mean, std = validation.gaussian
        return np.sqrt(np.mean(((y - mean) / std) ** 2, axis=0)).clip(0.05, 20).tolist()

    def members_spread(self, prediction: GaussianPrediction) -> float:
        return float(np.mean(prediction.std_model / prediction.std))

    def answer_as_number(self, prediction: GaussianPrediction) -> Floats:
        return prediction.mean[:, 0]

    def plots(self, folds: list[Scored]) -> list[Plot]:
        y, mean, _ = Scored.pooled(folds).gaussian
        found, unit = [], f" ({self.error_unit})" if self.error_unit else ""
        note = (
            "Each point is the mean of a range of cases, and the lines around hold 90% of them. Single cases are not "
            "drawn."
        )
        for name, true, said in list(zip(self.names, y.T, mean.T, strict=True))[:MOST_PLOTTED]:
            lines = _bands(true, said, len(folds))
            ends = [lines[0].x[0], lines[0].x[-1]]
            found.append(
                Plot(
                    Figure(f"Predicted against true {name}", f"Truth{unit}", f"Prediction{unit}", note),
                    [*lines, Line("perfect", ends, ends, "reference")],
                )
            )
            lines, errors = _bands((true + said) / 2, said - true, len(folds)), said - true
            ends = [lines[0].x[0], lines[0].x[-1]]
            for label, deviations in (("bias", 0), ("upper limit", 1.96), ("lower limit", -1.96)):
                lines.append(Line(label, ends, [errors.mean() + deviations * errors.std()] * 2, "reference"))
            found.append(
                Plot(
                    Figure(
                        f"Bland-Altman plot of {name}",
                        f"Mean of truth and prediction{unit}",
                        f"Prediction less truth{unit}",
                        note,
                    ),
                    lines,
                )
            )
        return found

    def baseline(self, training: Floats, rows: int) -> GaussianPrediction:
        mean, std = (np.tile(each, (rows, 1)) for each in (training.mean(axis=0), training.std(axis=0)))
        return GaussianPrediction(mean, np.maximum(std, 1e-12), np.zeros_like(std))

    def target_levels(self, y: Floats) -> dict[str, Levels]:
        unit = f", {self.unit}" if self.unit else ""
        return {f"true {name}{unit}": by_range(column) for name, column in zip(self.names, y.T, strict=True)}

    @property
    def subgroup_metrics(self) -> dict[str, Metric]:
        return {"error": rmse(), "bias": BIAS, "coverage90": COVERAGE90}

    def nonconformity(self, scored: Scored) -> Floats:
        """The largest standardised residual over the targets."""
        y, mean, std = scored.gaussian
        return (np.abs(y - mean) / std).max(axis=1)

    def covers(self, scored: Scored, threshold: Any) -> Mask:
        return self.nonconformity(scored) <= threshold

    def coverage_promise(self, prediction: GaussianPrediction, threshold: Any, level: float) -> tuple[str, str]:
        holds = "An interval holds the truth" if len(self.names) == 1 else "An image's intervals hold all its targets"
        return (
            f"{holds} with probability at least {100 * level:g}% (split conformal)",
            f"The mean width is {self.with_unit(number(2 * threshold * prediction.std.mean()))}.",
        )

    def mistakes(self, scored: Scored, tolerance: float | None) -> Mask:
        return (np.abs(scored.y - scored.prediction.mean) > tolerance).any(axis=1)

    def mistake_name(self, tolerance: float | None) -> str:
        return f"off by more than {self.with_unit(f'{tolerance:g}')}"

    def check_tolerance(self, tolerance: float | None, needed: bool) -> None:
        if not needed:
            super().check_tolerance(tolerance, needed)
        elif tolerance is None or not tolerance > 0:
            unit = self.error_unit or "the target's unit"
            raise InputError(f"--risk needs --tolerance: the error ({unit}) past which an answer counts as wrong.")

    def usual_tolerances(self, validation: Scored) -> list[float]:
        misses = np.abs(validation.y - validation.prediction.mean).max(axis=1)
        return sorted({float(f"{each:.2g}") for each in np.quantile(misses, [0.7, 0.85, 0.95])})

    def answer_columns(self, prediction: GaussianPrediction, threshold: Any, confidence_function: str) -> Columns:
        reach = threshold * prediction.std
        values = vars(prediction) | {"low": prediction.mean - reach, "high": prediction.mean + reach}
        prefixes = [f"{name}_" for name in self.names] if len(self.names) > 1 else [""]
        return {
            prefix + name: each[:, target] for target, prefix in enumerate(prefixes) for name, each in values.items()
        }

    def long_columns(self, y: Floats | None, prediction: GaussianPrediction) -> Columns:
        targets = np.tile(np.array(self.names, dtype=object), len(prediction.mean))
        truth = {"y": np.full(len(targets), np.nan) if y is None else y.ravel(), "target": targets}
        return truth | {name: values.ravel() for name, values in vars(prediction).items()}

    @classmethod
    def of_table(cls, table: pd.DataFrame, unit: str) -> Self | None:
        return cls(list(table["target"].unique()), unit) if {"mean", "std"} <= set(table.columns) else None

    def read_rows(self, rows: pd.DataFrame, labelled: bool) -> tuple[Floats | None, GaussianPrediction]:
        width = len(self.names)
        require(rows.groupby("id")["target"].transform("size") == width, rows, "this id lacks a row for some target.")
        rows = rows.assign(target=pd.Categorical(rows["target"], self.names)).sort_values(["id", "target"])
        mean, std = numbers_in(rows, "mean"), numbers_in(rows, "std")
        require(std > 0, rows, "'std' must be above 0.")
        model = numbers_in(rows, "std_model") if "std_model" in rows else np.zeros(len(rows))
        y = numbers_in(rows, "y").reshape(-1, width) if labelled else None
        return y, GaussianPrediction(*(each.reshape(-1, width) for each in (mean, std, model)))

    @property
    def page_texts(self) -> PageTexts:
        unit = f" ({self.error_unit})" if self.error_unit else ""
        ties = "Cases that tie in variance are kept together, so a model with one variance for all keeps all."
        error = "RMS error over the targets" if len(self.names) > 1 else "Absolute error"
        return PageTexts(
            terms="",
            risk=Figure("Quantile performance", "Most confident cases kept (%)", f"RMSE{unit}", ties),
            first_coverage=20,
            calibration=Figure(
                "Calibration of the intervals", "Stated level of the interval (%)", "Truths inside it (%)"
            ),
            cases=Figure("Error against uncertainty", f"Predictive standard deviation{unit}", error + unit),
            case_key="± is the predictive standard deviation.",
            subgroups={
                "error": ("RMSE", self.error_unit),
                "bias": ("Bias", "prediction less truth"),
                "coverage90": ("Coverage of 90% intervals", "%"),
            },
        )

    def risk_curve(self, scored: Scored, oracle: bool = False) -> Floats:
        y, mean, std = scored.gaussian
        return quantile_performance(y, mean, np.abs(y - mean) if oracle else std, COVERAGES)

    def calibration_curves(self, folds: list[Scored]) -> Columns:
        observed = [np.mean([covered(scored, level).mean() for scored in folds]) for level in INTERVAL_LEVELS]
        return {"calibration": {"x": INTERVAL_LEVELS, "y": observed}}

    def case_plot(self, scored: Scored) -> CasePlot:
        std, error = np.sqrt(scored.prediction.variance), np.sqrt(scored.errors)
        worst = np.argsort(-error / std, kind="stable")
        confident_and_off = (std <= np.median(std) * (1 + 1e-9)) & (error > std)
        return CasePlot(std, error, worst[confident_and_off[worst]], edge=1.645 if len(self.names) == 1 else None)

    def case_words(self, scored: Scored) -> tuple[list[str], list[str]]:
        y, mean, std = scored.gaussian
        places = [decimals(column, digits=2) for column in std.T]
        said = [
            ", ".join(f"{number(m, p)} ± {number(s, p)}" for m, s, p in zip(*row, places, strict=True))
            for row in zip(mean, std, strict=True)
        ]
        return [", ".join(f"{value:.10g}" for value in row) for row in y], said
