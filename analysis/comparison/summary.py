"""The table of results: a row per variant, with each test metric's mean and standard deviation over folds."""

from collections import defaultdict

import numpy as np
import pandas as pd

from analysis.experiment import AXES, Experiment, VariantResult
from analysis.metrics.base import Column
from analysis.metrics.selective import OOD_COLUMNS, ood_detection


def shown_columns(experiment: Experiment, summary: pd.DataFrame) -> dict[str, Column]:
    """The summary's scores that are worth printing."""
    optional = experiment.task.details | {"aurc_normalised": Column("AURC / point estimate")} | OOD_COLUMNS
    filled = set(summary.dropna(axis=1, how="all"))
    return experiment.task.metrics | {name: each for name, each in optional.items() if each.label and name in filled}


def mean_scores(experiment: Experiment, result: VariantResult) -> dict[str, float]:
    """Each metric's mean over folds, and under <metric>_sd its sample standard deviation, NaN for one fold."""
    by_fold: dict[str, list[float]] = defaultdict(list, {name: [] for name in experiment.task.metrics})
    for fold, scored in result.scored("test").items():
        values = {name: metric(scored) for name, metric in (experiment.task.metrics | experiment.task.details).items()}
        if outliers := result.folds[fold].get("ood"):
            values |= ood_detection(scored.confidence, outliers.prediction.confidence(result.confidence_function))
        for name, value in values.items():
            by_fold[name].append(value)
    row = {}
    for name, each in by_fold.items():
        row[name] = float(np.mean(each)) if each else np.nan
        row[f"{name}_sd"] = float(np.std(each, ddof=1)) if len(each) > 1 else np.nan
    return row


def point_estimate(result: VariantResult) -> str:
    """The id of the plain network with the same backbone, transfer and pre-training."""
    return "/".join([*list(result.axes.values())[:3], "linear", "none", "none"])


def summarise(experiment: Experiment) -> pd.DataFrame:
    chooses = len(experiment.task.prediction_type.confidence_functions) > 1
    rows = [
        {
            "variant": result.id,
            **{axis: result.axes.get(axis, "") for axis in AXES},
            "state": result.state,
            "folds": len(result.parts("test")),
            "validation": experiment.validation_score(result),
            **mean_scores(experiment, result),
            **({"confidence": result.confidence_function} if chooses else {}),
            "training_seconds": result.training_seconds,
            "seconds_per_image": result.seconds_per_image,
        }
        for result in experiment.variants
    ]
    table = pd.DataFrame(rows)
    if "aurc" in table:
        by_id = dict(zip(table["variant"], table["aurc"], strict=True))
        table["aurc_normalised"] = table["aurc"] / [by_id.get(point_estimate(e)) or np.nan for e in experiment.variants]
    return table
