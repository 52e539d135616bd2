"""The tables that a journal asks for: who is in the study, every score with its interval, and a test's decisions."""

import math
from collections.abc import Sequence

import numpy as np

from analysis.comparison import subgroups
from analysis.comparison.comparison import Comparison
from analysis.comparison.intervals import Interval
from analysis.comparison.operating_points import RATES, operating_points
from analysis.comparison.summary import OOD_METRICS
from analysis.experiment import Cases, VariantResult
from analysis.formats import decimals, number
from analysis.metrics import diagnostic
from analysis.metrics.base import Metric
from analysis.predictions import Scored
from analysis.report import tables
from analysis.report.text_table import TextTable
from analysis.tasks.base import Task
from analysis.tasks.classification.scoring import MOST_BY_CLASS

MOST_COLUMNS = 6  # variants, side by side
SHIFT = 0.1  # by which a rate on validation rows lies above its whole interval on test


def with_interval(interval: Interval, places: int | None = None) -> str:
    if math.isnan(interval.estimate):
        return ""
    places = decimals([interval.estimate, (interval.high - interval.low) * 10]) if places is None else places
    return f"{number(interval.estimate, places)} ({number(interval.low, places)} to {number(interval.high, places)})"


def score_cell(interval: Interval, metric: Metric) -> str:
    return with_interval(interval, 3 if metric.support or metric.bounds == (-1, 1) else None)


def _note(comparison: Comparison) -> str:
    return f"In brackets: 95% intervals that allow for {comparison.resampled.what_varies}."


def cohort(comparison: Comparison) -> TextTable:
    experiment, result = comparison.experiment, comparison.experiment.tested[0]
    parts = {
        split: next(iter(result.parts(split).values())).cases for split in ("validation", "ood") if result.parts(split)
    }
    splits = {
        "Training": experiment.training,
        "Validation": parts.get("validation"),
        "Test": experiment.test_cases,
        "Out of distribution": parts.get("ood"),
    }
    classes = experiment.task.labels

    def share(cases: Cases, index: int) -> str:
        rows = None if cases.y is None else experiment.task.has_label(cases.y, index)
        if rows is None or not len(rows):
            return ""
        known = f" of {len(rows):,}" if len(rows) < len(cases) else ""
        return f"{rows.sum():,}{known} ({rows.mean():.0%})"

    rows = [
        [
            name,
            f"{len(cases):,}",
            f"{len(set(cases.groups)):,}",
            *(share(cases, index) for index in range(len(classes))),
        ]
        for name, cases in splits.items()
        if cases
    ]
    caption = "Rows other than test rows are the first fold's. " if len(result.folds) > 1 and len(rows) > 1 else ""
    caption += "Every group is tested in one fold. " if experiment.crossed else ""
    left_out = "; ".join(f"{number:,} ({reason})" for reason, number in experiment.left_out.items())
    caption += f"Rows left out: {left_out or 'none'}." if experiment.status else "The rows that were analysed."
    return TextTable(caption, ["Split", f"{experiment.row_kind.capitalize()}s", "Groups", *classes], rows)


def _labelled(comparison: Comparison) -> dict[str, Metric]:
    """The scores that are worth printing, but for those of single classes."""
    task = comparison.experiment.task
    own = tuple(f"[{name}]" for name in task.labels)
    return {
        name: metric
        for name, metric in (task.every_metric | OOD_METRICS).items()
        if metric.label and not name.endswith(own)
    }


def intervals(comparison: Comparison, results: Sequence[VariantResult]) -> TextTable:
    """A column for each variant, and for a single one also as it was before calibration."""
    task, columns = comparison.experiment.task, {result.label: comparison.intervals(result.id) for result in results}
    caption = f"Test scores. {_note(comparison)} {task.conventions(list(results[0].scored('test').values()))}"
    caption += f" The unit of the errors: {task.error_unit}." if task.error_unit else ""
    if len(results) == 1 and (before := results[0].uncalibrated):
        moved = {name: metric for name, metric in task.every_metric.items() if name in _MOVED_BY_CALIBRATION}
        resampler = comparison.resampled.resampler
        columns["Before calibration"] = subgroups.within(before, slice(None), resampler, moved, task.unseen_mistakes)
        factors = np.mean(list(results[0].calibration.values()))
        caption += (
            f" Calibration, fitted on validation rows, softened its confidence by a mean factor of {factors:.2f}."
        )
    rows = [
        [metric.label, *(score_cell(column[name], metric) if name in column else "" for column in columns.values())]
        for name, metric in _labelled(comparison).items()
        if any(name in column for column in columns.values())
    ]
    return TextTable(caption, ["Score", *columns], rows)


_MOVED_BY_CALIBRATION = (
    "nll",
    "brier",
    "ece",
    "calibration_slope",
    "calibration_intercept",
    "crps",
    "coverage90",
    "width90",
)


def operating(comparison: Comparison, result: VariantResult, rates: Sequence[str] = RATES) -> TextTable | None:
    task = comparison.experiment.task
    if task.positive_index is None:
        return None
    points = operating_points(result, task.positive_index, comparison.resampled.resampler)
    rows = [
        [
            point.name,
            number(point.threshold, 3),
            *(number(rate, 3) for rate in point.validation.values()),
            *(with_interval(point.test[name], 3) for name in rates),
        ]
        for point in points
    ]
    caption = (
        f"{result.label}, with '{task.classes[task.positive_index]}' as positive. Each fold chose its threshold on "
        f"validation rows; the columns with intervals are what it did on test. {_note(comparison)}"
    )
    if len(points) == 1:
        caption = f"{result.label}. Other thresholds take validation rows of both kinds. {_note(comparison)}"
    if any(seen - points[0].test[name].high > SHIFT for name, seen in points[0].validation.items()):
        caption += (
            " It does far worse on test than on validation. The two may come from different sources, and then no "
            "threshold carries over."
        )
    return TextTable(
        caption,
        ["Chosen for", "Threshold", "Val. sens.", "Val. spec.", *(task.clinical[name].label for name in rates)],
        rows,
    )


def by_class(comparison: Comparison, result: VariantResult) -> TextTable | None:
    task, scores = comparison.experiment.task, comparison.intervals(result.id)
    keys = [
        key
        for key in ("roc_auc", "average_precision", *RATES, "f1")
        if task.labels and f"{key}[{task.labels[0]}]" in scores
    ]
    first = task.label_columns(list(result.scored("test").values()))
    rows = [
        [
            name,
            *(column[index] for column in first.values()),
            *(with_interval(scores[f"{key}[{name}]"], 3) for key in keys),
        ]
        for index, name in enumerate(task.labels)
    ]
    caption = f"{result.label}: each label against its absence, on test. {_note(comparison)}"
    header = ["Class" if task.classes else "Finding", *first, *(_plain_label(task, key) for key in keys)]
    return TextTable(caption, header, rows) if keys else None


def _plain_label(task: Task, key: str) -> str:
    """A score's label without any class. Two classes with no positive one have no such score of their own."""
    of_any_class = diagnostic.rates(None) | {"average_precision": diagnostic.average_precision(None)}
    return (of_any_class | task.every_metric)[key].label


def confusion(comparison: Comparison, result: VariantResult) -> TextTable | None:
    classes, folds = comparison.experiment.task.classes, list(result.scored("test").values())
    if not 0 < len(classes) <= MOST_BY_CLASS:
        return None
    pooled, size = Scored.pooled(folds), len(classes)
    matrix = np.bincount(pooled.y * size + pooled.prediction.predicted, minlength=size**2).reshape(size, size) / len(
        folds
    )
    rows = [
        [name, *(number(cell, int(len(folds) > 1)) for cell in row)] for name, row in zip(classes, matrix, strict=True)
    ]
    caption = (
        f"{result.label}: test cases by their true class (rows) and the likeliest "
        f"(columns){', as means over folds' if len(folds) > 1 else ''}."
    )
    return TextTable(caption, ["Truth", *(f"said {name}" for name in classes)], rows)


def by_subgroup(comparison: Comparison, result: VariantResult) -> TextTable | None:
    """Every score, for the user's own subgroups."""
    experiment, resampler = comparison.experiment, comparison.resampled.resampler
    metrics = {name: metric for name, metric in _labelled(comparison).items() if name not in OOD_METRICS}
    rows = []
    for by, level, own in subgroups.levels_of(experiment):
        if experiment.test_cases and by in experiment.test_cases.subgroups:
            scores = subgroups.within(result, own, resampler.within(own), metrics, experiment.task.unseen_mistakes)
            rows.append(
                [by, level, f"{own.sum():,}", *(score_cell(scores[name], metric) for name, metric in metrics.items())]
            )
    caption = f"{result.label} on test. The 95% intervals are each for itself, so some of many will miss."
    header = ["By", "Subgroup", "Cases", *(metric.label for metric in metrics.values())]
    units = ["", "", "", *map(experiment.task.unit_of, metrics.values())]
    return TextTable(caption, header, rows, 2, units) if rows else None


TITLES = {
    "scores": "Every score, with its interval",
    "operating-points": "Operating points",
    "confusion": "Confusion matrix",
    "classes": "By class or finding",
    "subgroups": "Every score by subgroup",
}


def of_variant(comparison: Comparison, result: VariantResult) -> dict[str, TextTable]:
    """By the keys of TITLES. Every score by subgroup is costly, so only the winner has that table."""
    by_name = {
        "scores": intervals(comparison, [result]),
        "operating-points": operating(comparison, result),
        "confusion": confusion(comparison, result),
        "classes": by_class(comparison, result),
        "subgroups": by_subgroup(comparison, result) if result is comparison.winner else None,
    }
    return {name: table for name, table in by_name.items() if table}


def for_files(comparison: Comparison) -> dict[str, TextTable]:
    finished = comparison.resampled.variants
    best = [finished[variant_id] for variant_id in tables.ranked(comparison)["variant"] if variant_id in finished]
    if not best:
        return {}
    by_name = {"cohort": cohort(comparison), "intervals": intervals(comparison, best[:MOST_COLUMNS])}
    return by_name | {
        f"winner-{name}": table
        for name, table in (of_variant(comparison, comparison.winner) if comparison.winner else {}).items()
    }
