"""Regression: what the page shows."""

import numpy as np

from analysis.distributions.gaussian import GaussianPrediction
from analysis.formats import decimals, number
from analysis.metrics.calibration import covered
from analysis.metrics.selective import quantile_performance
from analysis.predictions import Floats, Scored
from analysis.tasks.display import COVERAGES, CasePlot, Display, Figure, Line, PageTexts, Plot
from analysis.tasks.part import Columns

INTERVAL_LEVELS = np.r_[np.arange(0.05, 0.96, 0.05), 0.99]
MOST_PLOTTED = 4  # targets
BAND_ROWS, MOST_BANDS = 20, 15


def bands(x: Floats, y: Floats, folds: int) -> list[Line]:
    """The mean of y in ranges of x, and the lines that hold 90% of it."""
    ranges = np.array_split(np.argsort(x, kind="stable"), np.clip(len(x) // folds // BAND_ROWS, 1, MOST_BANDS))
    centres = np.array([x[rows].mean() for rows in ranges])
    low, high = np.array([np.quantile(y[rows], [0.05, 0.95]) for rows in ranges]).T
    return [
        Line("mean", centres, np.array([y[rows].mean() for rows in ranges]), "points"),
        Line("5% and 95%", np.r_[centres, np.nan, centres], np.r_[low, np.nan, high]),
    ]


class RegressionDisplay(Display):
    @property
    def page_texts(self) -> PageTexts:
        unit = f" ({self.task.error_unit})" if self.task.error_unit else ""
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
                "error": ("RMSE", self.task.error_unit),
                "bias": ("Bias, prediction less truth", self.task.error_unit),
                "coverage90": ("Coverage of 90% intervals", "%"),
            },
        )

    def risk_curve(self, scored: Scored, oracle: bool = False) -> Floats:
        y, mean, std = scored.moments
        return quantile_performance(y, mean, np.abs(y - mean) if oracle else std, COVERAGES)

    def calibration_curves(self, folds: list[Scored]) -> Columns:
        observed = [np.mean([covered(scored, level).mean() for scored in folds]) for level in INTERVAL_LEVELS]
        return {"calibration": {"x": INTERVAL_LEVELS, "y": observed}}

    def plots(self, folds: list[Scored]) -> list[Plot]:
        y, mean, _ = Scored.pooled(folds).moments
        figures, unit = [], f" ({self.task.error_unit})" if self.task.error_unit else ""
        note = (
            "Each point is the mean of a range of cases, and the lines around hold 90% of them. Single cases are not "
            "drawn."
        )
        if len(self.names) > MOST_PLOTTED:
            note += f" Only the first {MOST_PLOTTED} of the {len(self.names)} targets have these figures."
        for name, true, said in list(zip(self.names, y.T, mean.T, strict=True))[:MOST_PLOTTED]:
            lines = bands(true, said, len(folds))
            ends = [lines[0].x[0], lines[0].x[-1]]
            figures.append(
                Plot(
                    Figure(f"Predicted against true {name}", f"Truth{unit}", f"Prediction{unit}", note),
                    [*lines, Line("perfect", ends, ends, "reference")],
                )
            )
            lines, errors = bands((true + said) / 2, said - true, len(folds)), said - true
            ends = [lines[0].x[0], lines[0].x[-1]]
            for label, deviations in (("bias", 0), ("upper limit", 1.96), ("lower limit", -1.96)):
                lines.append(Line(label, ends, [errors.mean() + deviations * errors.std()] * 2, "reference"))
            figures.append(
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
        return figures

    def case_plot(self, scored: Scored) -> CasePlot:
        std, error = np.sqrt(scored.prediction.variance), np.sqrt(scored.errors)
        worst = np.argsort(-error / std, kind="stable")
        confident_and_off = (std <= np.median(std) * (1 + 1e-9)) & (error > std)
        has_one_edge = len(self.names) == 1 and type(scored.prediction) is GaussianPrediction
        return CasePlot(std, error, worst[confident_and_off[worst]], edge=1.645 if has_one_edge else None)

    def case_words(self, scored: Scored) -> tuple[list[str], list[str]]:
        y, mean, std = scored.moments
        places = [decimals(column, digits=2) for column in std.T]
        said = [
            ", ".join(f"{number(m, p)} ± {number(s, p)}" for m, s, p in zip(*row, places, strict=True))
            for row in zip(mean, std, strict=True)
        ]
        return [", ".join(f"{value:.10g}" for value in row) for row in y], said
