"""The tables of a methods paper: differences between variants, and the appendix of their searches."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from analysis.comparison.comparison import Comparison
from analysis.comparison.differences import MOST_PAIRED
from analysis.comparison.intervals import Interval
from analysis.experiment import VariantResult
from analysis.formats import decimals, duration, listing
from analysis.report.paper_tables import with_interval
from analysis.report.searches import dimensions
from analysis.report.text_table import TextTable

MARKS = {"better": " better", "worse": " worse", "undecided": ""}


def _cells(differences: pd.DataFrame) -> list[str]:
    """Of one metric, with one number of decimals."""
    places = decimals(differences["high"] - differences["low"], digits=2)
    return [with_interval(Interval(row.difference, row.low, row.high), places) for row in differences.itertuples()]


def _labels(comparison: Comparison) -> dict[str, str]:
    return {result.id: result.label for result in comparison.experiment.variants}


def against_reference(comparison: Comparison) -> TextTable | None:
    differences, labels, task = comparison.against_reference, _labels(comparison), comparison.experiment.task
    if differences.empty:
        return None
    by_metric = {str(name): own for name, own in differences.groupby("metric", sort=False)}
    columns = [
        [cell + MARKS[finding] for cell, finding in zip(_cells(own), own["finding"], strict=True)]
        for own in by_metric.values()
    ]
    names = [labels[variant] for variant in differences["variant"].unique()]
    caption = (
        f"Each variant's test score less that of {labels[differences['against'][0]]}. The 95% intervals of a column "
        f"hold together (Bonferroni), and allow for {comparison.resampled.what_varies}. One that excludes 0 is marked."
    )
    metrics = [task.metrics[name] for name in by_metric]
    header, units = ["Variant", *(own.label for own in metrics)], ["", *map(task.unit_of, metrics)]
    return TextTable(caption, header, [list(row) for row in zip(names, *columns, strict=True)], 1, units)


def all_pairs(comparison: Comparison) -> TextTable | None:
    pairs, labels, experiment = comparison.pairs, _labels(comparison), comparison.experiment
    if pairs.empty:
        return None
    metric = experiment.task.metrics[experiment.objective]
    rows = [
        [labels[row.variant], labels[row.against], row.finding, cell]
        for row, cell in zip(pairs.itertuples(), _cells(pairs), strict=True)
    ]
    caption = (
        f"The first variant's test {metric.label} less the second's. The 95% intervals hold for all pairs together "
        f"(Tukey), and allow for {comparison.resampled.what_varies}."
    )
    if len(comparison.resampled.variants) > MOST_PAIRED:
        caption += f" These are the {MOST_PAIRED} best variants on validation rows."
    header = ["Variant", "Against", "Finding", f"Difference in {metric.label}"]
    return TextTable(caption, header, rows, 3, ["", "", "", experiment.task.unit_of(metric)])


def _value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _searched_over(space: Any) -> str:
    if not isinstance(space, Mapping):
        return "fixed"
    choices = space.get("values") or space.get("choices")
    if choices:
        return ", ".join(map(_value, choices))
    return f"{_value(space['low'])} to {_value(space['high'])}" + (", log scale" if space.get("log") else "")


def _appendix_rows(result: VariantResult, sign: int) -> Iterator[list[str]]:
    trials = [trial for own in (result.trials, *result.later_searches.values()) for trial in own]
    states = Counter(trial.state for trial in trials)
    yield ["trials", listing([f"{number} {state}" for state, number in states.items()]), str(len(trials))]
    yield ["search time", "", duration(sum(trial.seconds for trial in trials))]
    by_fold = [result.settings_of(fold, sign) for fold in (0, *result.later_searches)]
    spaces = {**result.space, **dimensions(result.trials)}  # a plug-in's function shows its own only by drawing
    for name, space in spaces.items():
        is_searched = isinstance(space, Mapping)
        best = " / ".join(_value(own.get(name, "")) for own in by_fold) if is_searched else _value(space)
        yield [name, _searched_over(result.space.get(name) or space), best]


def appendix(comparison: Comparison) -> TextTable | None:
    experiment = comparison.experiment
    rows = [
        [result.label, *row]
        for result in experiment.variants
        if result.trials
        for row in _appendix_rows(result, experiment.sign)
    ]
    caption = "Each variant's budget, its search space, and the settings that its validation rows chose."
    if experiment.crossed:
        caption += " Each fold had a search of its own, and a slash parts their choices."
    if any(result.axes.get("ensemble", "none") != "none" for result in experiment.variants):
        caption += " An ensemble starts from the network of its linear variant."
    return TextTable(caption, ["Variant", "Setting", "Searched over", "Value"], rows, 3) if rows else None


def for_files(comparison: Comparison) -> dict[str, TextTable]:
    made = {"reference": against_reference, "pairs": all_pairs, "appendix": appendix}
    return {name: table for name, make in made.items() if (table := make(comparison))}
