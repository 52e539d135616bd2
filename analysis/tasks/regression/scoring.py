"""Regression: how it is scored."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from analysis.baselines import ridge_means
from analysis.distributions.base import RegressionPrediction
from analysis.distributions.gaussian import GaussianPrediction
from analysis.distributions.quantiles import QuantilePrediction
from analysis.distributions.student import StudentPrediction
from analysis.formats import lacks_unit
from analysis.levels import Levels, by_range
from analysis.metrics.accuracy import BIAS, MAE, R2, agreement, rmse
from analysis.metrics.base import Metric
from analysis.metrics.calibration import COVERAGE90, CRPS, REGRESSION_NLL, WIDTH90
from analysis.metrics.selective import QP20
from analysis.predictions import Floats, Scored
from analysis.tasks.base import Task, UsualNoise
from analysis.tasks.regression.display import RegressionDisplay
from analysis.tasks.regression.guarantees import RegressionGuarantees
from analysis.tasks.regression.tables import RegressionTables


class Regression(Task):
    guarantees_type = RegressionGuarantees
    tables_type = RegressionTables
    display_type = RegressionDisplay
    prediction_type = GaussianPrediction
    baseline_label = "training mean"
    default_objective = "crps"
    calibration_scores = ("nll",)
    usual_noise = UsualNoise(0.07, 0.2, 0.02, "% in the objective", "chance in training moves a fit by 2%")

    @classmethod
    def of_table(cls, table: pd.DataFrame, unit: str) -> Self | None:
        return cls(list(table["target"].unique()), unit) if {"mean", "std"} <= set(table.columns) else None

    @property
    def metrics(self) -> dict[str, Metric]:
        return {
            "rmse": rmse(),
            "qp20": QP20,
            "mae": MAE,
            "crps": CRPS,
            "nll": REGRESSION_NLL,
            "coverage90": COVERAGE90,
            "width90": WIDTH90,
        }

    @property
    def details(self) -> dict[str, Metric]:
        several = self.names if len(self.names) > 1 else ()
        return {f"rmse[{name}]": rmse(f"RMSE {name}", target) for target, name in enumerate(several)}

    @cached_property
    def clinical(self) -> dict[str, Metric]:
        by_name = {"r2": R2}
        for target, name in enumerate(self.names):
            by_name |= agreement(target, name if len(self.names) > 1 else "")
        return by_name

    @property
    def prominent(self) -> Sequence[str]:
        return ["r2"]

    @property
    def subgroup_metrics(self) -> dict[str, Metric]:
        return {"error": rmse(), "bias": BIAS, "coverage90": COVERAGE90}

    def conventions(self, folds: Sequence[Scored]) -> str:
        return (
            "Bias is prediction less truth. The limits of agreement are Bland and Altman's: the bias ± 1.96 standard "
            "deviations of that difference."
        )

    def fit_calibration(self, validation: Scored) -> list[float]:
        """The scale of each target's spread that has the least NLL."""
        return validation.prediction.best_scales(validation.y).tolist()

    def stored_prediction(self, arrays: Mapping[str, Floats]) -> RegressionPrediction:
        if "quantiles" in arrays:
            return QuantilePrediction(**arrays)
        return StudentPrediction(**arrays) if "freedom" in arrays else GaussianPrediction(**arrays)

    def members_spread(self, prediction: RegressionPrediction) -> float:
        return float(np.mean(prediction.std_model / prediction.std))

    def baseline(self, training: Floats, rows: int) -> GaussianPrediction:
        mean, std = (np.tile(statistic, (rows, 1)) for statistic in (training.mean(axis=0), training.std(axis=0)))
        return GaussianPrediction(mean, np.maximum(std, 1e-12), np.zeros_like(std))

    def baseline_from(self, features: Floats, training: Floats) -> Callable[[Floats], GaussianPrediction]:
        means = ridge_means(features, training)
        std = np.maximum((means(features) - training).std(axis=0), 1e-12)
        return lambda new: GaussianPrediction(means(new), np.tile(std, (len(new), 1)), np.zeros((len(new), len(std))))

    def target_levels(self, y: Floats) -> dict[str, Levels]:
        names = [f"{name}, {self.unit}" if lacks_unit(name, self.unit) else name for name in self.names]
        return {f"true {name}": by_range(column) for name, column in zip(names, y.T, strict=True)}
