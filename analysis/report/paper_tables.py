"""The tables that a journal asks for: who is in the study, every score with its interval, and a test's decisions."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.comparison import subgroups
from analysis.comparison.comparison import Comparison
from analysis.comparison.intervals import Interval
from analysis.comparison.operating_points import RATES, operating_points
from analysis.comparison.summary import OOD_METRICS
from analysis.experiment import Cases, VariantResult
from analysis.formats import decimals, listing, number
from analysis.metrics import diagnostic, findings
from analysis.metrics.base import Metric
from analysis.predictions import Scored
from analysis.report import tables
from analysis.report.text_table import TextTable
from analysis.tasks.base import Task

SHIFT = 0.1  # by which a rate on validation rows lies above its whole interval on test
ROUNDING = 1e-6  # an interval that is narrower than this share of its estimate is a point
_EACH_FOR_ITSELF = "The 95% intervals are each for itself, so some of many will miss."


def _places(intervals: Iterable[Interval]) -> int:
    """Enough for the estimates, and for two figures of the intervals' widths."""
    sizes = []
    for interval in intervals:
        width = interval.high - interval.low
        has_width = width > ROUNDING * abs(interval.estimate)
        sizes.append(min(abs(interval.estimate), 10 * width) if has_width else interval.estimate)
    return decimals(sizes)


def with_interval(interval: Interval, places: int) -> str:
    if math.isnan(interval.estimate):
        return ""
    return f"{number(interval.estimate, places)} ({number(interval.low, places)} to {number(interval.high, places)})"


def score_cells(intervals: Iterable[Interval | None], metric: Metric) -> list[str]:
    """Of one score, with one number of decimals. None gives a blank."""
    intervals = list(intervals)
    places = 3 if metric.support or metric.bounds == (-1, 1) else _places(filter(None, intervals))
    return [with_interval(interval, places) if interval else "" for interval in intervals]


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
        **{f"External: {name}": comparison.on(name).experiment.test_cases for name in experiment.sites},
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
    caption = "Training and validation rows are the first fold's. " if len(result.folds) > 1 and len(rows) > 1 else ""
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


def _score_rows(comparison: Comparison, columns: Mapping[str, Mapping[str, Interval]]) -> list[list[str]]:
    task = comparison.experiment.task
    return [
        [task.label_with_unit(metric), *score_cells((column.get(name) for column in columns.values()), metric)]
        for name, metric in _labelled(comparison).items()
        if any(name in column for column in columns.values())
    ]


def _conventions(comparison: Comparison, result: VariantResult) -> str:
    task = comparison.experiment.task
    return task.conventions(list(result.scored("test").values())) + tables.confidence_note(comparison)


def every_interval(comparison: Comparison) -> TextTable:
    """A column for the final model, and one for each variant."""
    finished, final = comparison.resampled.variants, comparison.final()
    results = [finished[variant] for variant in tables.ranked(comparison)["variant"] if variant in finished]
    columns, caption = {result.label: comparison.intervals(result.id) for result in results}, _note(comparison)
    if final and not final.is_winner:
        columns = {final.result.label: final.intervals} | columns
        if comparison.experiment.crossed:
            caption = f"The first column is the one to publish, as no test row had a say in it. {caption}"
        else:
            caption = (
                "The first column is the final model, and the others are means over single fits. In brackets: 95% "
                f"intervals that allow for {comparison.resampled.sample}, and for those means for the fits' spread too."
            )
    caption = f"Test scores. {caption} {_conventions(comparison, final.result if final else results[0])}"
    return TextTable(caption, ["Score", *columns], _score_rows(comparison, columns))


def intervals(comparison: Comparison, result: VariantResult) -> TextTable:
    """Of one variant, and beside it as it was before calibration."""
    task, columns = comparison.experiment.task, {result.label: comparison.intervals(result.id)}
    caption = f"Test scores. {_note(comparison)} {_conventions(comparison, result)}"
    if before := result.uncalibrated:
        moved = {name: metric for name, metric in task.every_metric.items() if name in _MOVED_BY_CALIBRATION}
        resampler = comparison.resampled.resampler
        columns["Before calibration"] = subgroups.within(before, slice(None), resampler, moved, task.unseen_mistakes)
        factor = f"{np.mean(list(result.calibration.values())):.2f}"
        effect = "softened" if float(factor) > 1 else "sharpened"
        effect = "hardly changed its confidence" if float(factor) == 1 else f"{effect} its confidence"
        caption += f" Calibration, fitted on validation rows, {effect}: its mean {task.calibrated_by} is {factor}."
    return TextTable(caption, ["Score", *columns], _score_rows(comparison, columns))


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
        f"{result.label}, with '{task.classes[task.positive_index]}' as positive. Thresholds were chosen on "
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
    header = ["Class" if task.classes else "Finding", *first, *(findings.LABELS[key] for key in keys)]
    return TextTable(caption, header, rows) if keys else None


def confusion(comparison: Comparison, result: VariantResult) -> TextTable | None:
    classes, folds = comparison.experiment.task.classes, list(result.scored("test").values())
    if not 0 < len(classes) <= diagnostic.MOST_RANKED:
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


def _scores_by_subgroup(comparison: Comparison, result: VariantResult) -> dict[tuple[str, ...], dict[str, Interval]]:
    """By the subgroup's column, its name and its number of cases."""
    table = comparison.subgroup_scores
    by_level: dict[tuple[str, ...], dict[str, Interval]] = defaultdict(dict)
    for row in table[table["variant"] == result.id].itertuples():
        by_level[row.by, row.level, f"{row.rows:,}"][row.metric] = Interval(row.value, row.low, row.high)
    return by_level


def by_subgroup(comparison: Comparison, result: VariantResult) -> TextTable | None:
    """Every score, for the user's own subgroups."""
    experiment = comparison.experiment
    metrics = {name: metric for name, metric in _labelled(comparison).items() if name not in OOD_METRICS}
    by_level = _scores_by_subgroup(comparison, result)
    columns = [score_cells((scores[name] for scores in by_level.values()), metric) for name, metric in metrics.items()]
    rows = [[*level, *cells] for level, *cells in zip(by_level, *columns, strict=True)]
    caption = f"{result.label} on test. {_EACH_FOR_ITSELF}"
    for by, (task, _) in subgroups.tasks_by_column(experiment).items():
        names = task.left_out_of_means(np.asarray(result.test_cases().y))
        caption += f" The means by {by} leave out {listing(names, 20)}, which not every level has." if names else ""
    if len(experiment.task.labels) > 1 and any("" in row for row in rows):
        caption += " A score is blank where a subgroup lacks the cases for it."
    header = ["By", "Subgroup", "Cases", *(metric.label for metric in metrics.values())]
    units = ["", "", "", *map(experiment.task.unit_of, metrics.values())]
    return TextTable(caption, header, rows, 2, units) if rows else None


def by_subgroup_and_class(comparison: Comparison, result: VariantResult) -> TextTable | None:
    cases, task, by_level = result.test_cases(), comparison.experiment.task, _scores_by_subgroup(comparison, result)
    parts = {
        (by, level): (np.asarray(cases.y)[rows], by_level[by, level, f"{rows.sum():,}"])
        for by, (_, levels) in subgroups.tasks_by_column(comparison.experiment).items()
        for level, rows in levels.items()
    }
    return labels_by_part(task, f"{result.label} on test. {_EACH_FOR_ITSELF}", ["By", "Subgroup"], parts)


def labels_by_part(
    task: Task, caption: str, header: Sequence[str], parts: Mapping[Any, tuple[NDArray[Any], Mapping[str, Interval]]]
) -> TextTable | None:
    """Each class's or finding's main scores in each of some sets of rows, which have a truth and scores."""
    keys = [key for key in ("roc_auc", *RATES[:2]) if task.labels and f"{key}[{task.labels[0]}]" in task.every_metric]
    rows = [
        [*names, label, f"{task.has_label(y, index).sum():,}"]
        + [with_interval(scores[f"{key}[{label}]"], 3) for key in keys]
        for names, (y, scores) in parts.items()
        for index, label in enumerate(task.labels)
    ]
    words = [*header, "Class" if task.classes else "Finding"]
    labels = [findings.LABELS[key] for key in keys]
    return TextTable(caption, [*words, "Cases", *labels], rows, len(words)) if keys and rows else None


# The title and the maker of each of a variant's tables.
TABLES: dict[str, tuple[str, Callable[[Comparison, VariantResult], TextTable | None]]] = {
    "scores": ("Every score, with its interval", intervals),
    "operating-points": ("Operating points", operating),
    "confusion": ("Confusion matrix", confusion),
    "classes": ("By class or finding", by_class),
    "subgroups": ("Every score by subgroup", by_subgroup),
    "subgroup-classes": ("By subgroup, and class or finding", by_subgroup_and_class),
}


def of_variant(comparison: Comparison, result: VariantResult) -> dict[str, TextTable]:
    """Those of TABLES that it has. The winner's are the final model's."""
    final = comparison.final()
    if final and result is comparison.winner:
        comparison, result = final.comparison, final.result
    made = {name: make(comparison, result) for name, (_, make) in TABLES.items()}
    return {name: table for name, table in made.items() if table}


def for_files(comparison: Comparison) -> dict[str, TextTable]:
    if not comparison.resampled.variants:
        return {}
    of_winner = of_variant(comparison, comparison.winner) if comparison.winner else {}
    by_name = {"cohort": cohort(comparison), "intervals": every_interval(comparison)}
    return by_name | {f"winner-{name}": table for name, table in of_winner.items()}
