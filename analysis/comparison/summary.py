"""The table of results: a row per variant, with each test metric's mean and standard deviation over folds."""

from collections import defaultdict
from dataclasses import astuple, replace

import numpy as np
import pandas as pd

from analysis.comparison.intervals import Interval, own_interval
from analysis.comparison.resampling import Resampler
from analysis.experiment import Experiment, VariantResult
from analysis.metrics import diagnostic
from analysis.metrics.base import Column, finite_mean
from analysis.predictions import ClassPrediction, Scored
from search_spaces.grid import variant_id

OOD_METRICS = {
    "ood_auroc": replace(
        diagnostic.roc_auc(),
        label="OOD AUROC",
        meaning="the chance that an outlier is less confident than a test image",
    ),
    "aupr_in": replace(diagnostic.average_precision(1), label="AUPR-in"),
    "aupr_out": replace(diagnostic.average_precision(0), label="AUPR-out"),
}


def shown_columns(experiment: Experiment, summary: pd.DataFrame) -> dict[str, Column]:
    """The summary's scores that are worth printing."""
    optional = experiment.task.details | {"aurc_normalised": Column("AURC / point estimate")} | OOD_METRICS
    filled = set(summary.dropna(axis=1, how="all"))
    metrics = list(experiment.task.metrics.items())
    prominent = [(name, experiment.task.clinical[name]) for name in experiment.task.prominent if name in filled]
    shown = [(name, metric) for name, metric in optional.items() if metric.label and name in filled]
    return dict([*metrics[:3], *prominent, *metrics[3:], *shown])


def _with_outliers(result: VariantResult) -> list[Scored]:
    """For each fold, the test rows as class 1 and the outliers as class 0, with the confidence as the log odds."""
    folds = []
    for fold, outliers in result.parts("ood").items():
        inside, outside = (
            part.prediction.confidence(result.confidence_function) for part in (result.folds[fold]["test"], outliers)
        )
        ranks = np.unique(np.r_[inside, outside], return_inverse=True)[1]
        folds.append(
            Scored(1 * (np.arange(len(ranks)) < len(inside)), ClassPrediction.single(np.c_[0.0 * ranks, ranks]))
        )
    return folds


def ood_intervals(result: VariantResult) -> dict[str, Interval]:
    folds = _with_outliers(result)
    if not folds:
        return {}
    groups = [
        np.r_[result.folds[fold]["test"].cases.groups, [f"\0{name}" for name in part.cases.groups]]
        for fold, part in result.parts("ood").items()
    ]
    if not result.crossed:
        scores = Resampler(groups[0]).score(folds, OOD_METRICS)
        return {name: own_interval(scores[name], metric) for name, metric in OOD_METRICS.items()}
    # The folds share the outliers and not the test rows. The mean of their intervals errs on the wide side.
    by_folds = [Resampler(own).score([fold], OOD_METRICS) for own, fold in zip(groups, folds, strict=True)]
    return {
        name: Interval(*np.mean([astuple(own_interval(scores[name], metric)) for scores in by_folds], axis=0))
        for name, metric in OOD_METRICS.items()
    }


def mean_scores(experiment: Experiment, result: VariantResult) -> dict[str, float]:
    """Each metric's mean over folds, and under <metric>_sd its sample standard deviation, NaN for one fold."""
    by_fold: dict[str, list[float]] = defaultdict(list, {name: [] for name in experiment.task.metrics})
    for folds, metrics in (
        (result.scored("test").values(), experiment.task.every_metric),
        (_with_outliers(result), OOD_METRICS),
    ):
        for scored in folds:
            once = np.ones((1, len(scored.y)))
            for name, metric in metrics.items():
                by_fold[name].append(float(metric.resampled(scored, once)[0]))
    row = {}
    for name, fold_values in by_fold.items():
        row[name] = finite_mean(fold_values)
        row[f"{name}_sd"] = float(np.std(fold_values, ddof=1)) if len(fold_values) > 1 else np.nan
    return row


def point_estimate(result: VariantResult) -> str:
    """The id of the plain network with the same backbone, transfer and pre-training."""
    return variant_id([*list(result.axes.values())[:3], "linear", "none", "none", result.axes.get("setup", "")])


def summarise(experiment: Experiment) -> pd.DataFrame:
    rows = [
        {
            "variant": result.id,
            **{axis: result.axes.get(axis, "") for axis in experiment.axes},
            "state": result.state,
            "folds": len(result.parts("test")),
            "validation": experiment.validation_score(result),
            **mean_scores(experiment, result),
            **({"confidence": result.confidence_function} if experiment.task.chooses_confidence else {}),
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
