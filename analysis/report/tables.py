"""The tables of a comparison, for people and for papers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from analysis.comparison.comparison import Comparison
from analysis.comparison.summary import mean_scores, shown_columns
from analysis.formats import decimals, listing, number, with_sd
from analysis.records import state_in_words
from analysis.report.text_table import TextTable


def decimal_places(comparison: Comparison) -> dict[str, int]:
    """Of each shown column. All errors in the target's unit share the smallest's, so that they can be compared."""
    columns = shown_columns(comparison.experiment, comparison.summary)
    places = {name: decimals(comparison.summary[name]) for name in columns}
    shared = places[comparison.experiment.task.default_objective]
    return {name: shared if column.unit is None else places[name] for name, column in columns.items()}


def confidence_note(comparison: Comparison) -> str:
    """Which function ranks each variant's cases, for a task that has several."""
    experiment = comparison.experiment
    if not experiment.task.chooses_confidence:
        return ""
    by_function = defaultdict(list)
    for result in experiment.tested:
        by_function[result.confidence_function].append(result.label)
    usual, *others = sorted(by_function, key=lambda name: -len(by_function[name]))
    name_of = experiment.task.confidence_name
    exceptions = [
        f", but by {name_of(name)} for {listing(by_function[name], len(experiment.tested))}" for name in others
    ]
    return f" AURC ranks the cases by {name_of(usual)}{''.join(exceptions)}."


def spread_note(comparison: Comparison) -> str:
    experiment = comparison.experiment
    cases = experiment.test_cases
    if cases is None:
        return "No test predictions yet."
    unit = f" The unit: {experiment.task.error_unit}." if experiment.task.error_unit else ""
    unit += confidence_note(comparison)
    rows = f"{experiment.row_kind}s"
    if experiment.crossed:
        return (
            f"Scores on all {len(cases):,} {rows}, each predicted by the one of {comparison.summary['folds'].max()} "
            f"folds that held it out.{unit}"
        )
    folds = comparison.summary["folds"].max()
    if folds < 2:
        return f"Scores of one fit each on {len(cases):,} test {rows}.{unit}"
    fits = "seeds" if experiment.repeats else "folds' fits"
    return (
        f"Mean ± standard deviation over the {folds} {fits}, each scored on the same {len(cases):,} test {rows}.{unit}"
    )


def ranked(comparison: Comparison) -> pd.DataFrame:
    """The summary with finished variants first, by validation score."""
    experiment = comparison.experiment
    ranks = np.array(list(map(experiment.validation_rank, experiment.variants))).reshape(-1, 2)
    return comparison.summary.iloc[np.lexsort((ranks[:, 1], ranks[:, 0], comparison.summary["state"] != "done"))]


def final_note(comparison: Comparison) -> str:
    """What the first row of the results is, if it is no variant's own."""
    final = comparison.final()
    if final is None or final.is_winner:
        return ""
    if comparison.experiment.crossed:
        return (
            "The first row is the one to publish: in it each fold has chosen its variant, and no test row had a say. "
        )
    return "The first row is the final model, as an export has it. The others are single fits. "


def results(comparison: Comparison, names: Sequence[str] | None = None) -> TextTable:
    experiment, places = comparison.experiment, decimal_places(comparison)
    columns = shown_columns(experiment, comparison.summary)
    shown = [name for name in names or columns if name in columns]
    labels = {result.id: result.label for result in experiment.variants}

    def cells(scores: pd.Series | dict[str, float]) -> list[str]:
        return [with_sd(scores.get(name, np.nan), scores.get(f"{name}_sd", np.nan), places[name]) for name in shown]

    final, rows = comparison.final(), []
    if final and not final.is_winner:
        rows.append([final.result.label, "final", *cells(mean_scores(experiment, final.result))])
    for _, row in ranked(comparison).iterrows():
        standing = comparison.verdict.standing_of(row["variant"]) or (
            "" if row["state"] == "done" else state_in_words(row["state"])
        )
        rows.append([labels[row["variant"]], standing, *cells(row)])
    rows += [[own.label, "baseline", *cells(mean_scores(experiment, own))] for own in experiment.baselines]
    caption = final_note(comparison) + spread_note(comparison)
    if len(labels) > 1 and comparison.summary["validation"].notna().all():
        caption += f" Variants are in the order of validation {columns[experiment.objective].label}."
    units = ["", "", *(experiment.task.unit_of(columns[name]) for name in shown)]
    return TextTable(caption, ["Variant", "Verdict", *(columns[name].label for name in shown)], rows, 2, units)


def grid_layouts(comparison: Comparison) -> dict[str, TextTable]:
    """For each backbone, the layout of Wu et al.'s tables: output and transfer down, pre-training across.

    The cells hold variants' ids.
    """
    by_name, table = {}, comparison.summary
    for backbone, own in table[table["backbone"] != ""].groupby("backbone", sort=False):
        cells = {}
        for _, row in own.iterrows():
            method = row["output"] if row["ensemble"] == "none" else f"{row['ensemble']} (layers: {row['layers']})"
            method += f" @{row['setup']}" if row.get("setup") else ""
            cells[method, row["transfer"], row["pretraining"]] = row["variant"]
        across = list(dict.fromkeys(own["pretraining"]))
        down = sorted(dict.fromkeys(key[:2] for key in cells), key=lambda key: key[1] == "none")
        by_name[str(backbone)] = TextTable(
            "",
            ["Output", "Transfer", *("No pre-training" if name == "none" else name.upper() for name in across)],
            [[*key, *(cells.get((*key, name), "") for name in across)] for key in down],
            left=2,
        )
    return by_name


def grids(comparison: Comparison, metric: str) -> dict[str, TextTable]:
    """`grid_layouts` with that score in the cells."""
    by_name, places, task = {}, decimal_places(comparison)[metric], comparison.experiment.task
    cells = {
        row["variant"]: with_sd(row[metric], row[f"{metric}_sd"], places)
        if row["state"] == "done"
        else state_in_words(row["state"])
        for _, row in comparison.summary.iterrows()
    }
    for backbone, layout in grid_layouts(comparison).items():
        by_name[backbone] = replace(
            layout,
            caption=f"Test {task.metrics[metric].label} with {backbone}. {spread_note(comparison)}",
            rows=[[*row[:2], *(cells.get(variant, "") for variant in row[2:])] for row in layout.rows],
            units=["", "", *[task.unit_of(task.metrics[metric])] * (len(layout.header) - 2)],
        )
    return by_name


def effects(comparison: Comparison) -> TextTable:
    table, rows, task = comparison.effects, [], comparison.experiment.task
    for row in table.itertuples():
        places = decimals(table.loc[table["metric"] == row.metric, ["low", "high"]].to_numpy().ravel(), digits=2)
        change, low, high = (number(value, places, "+") for value in (row.change, row.low, row.high))
        label, agree = task.label_with_unit(task.metrics[row.metric]), f"{row.pairs_better} of {row.pairs}"
        rows.append([row.axis, f"{row.value} against {row.against}", label, row.finding, change, low, high, agree])
    caption = (
        "Mean change in the test score between variants that differ in one axis only. The 95% intervals hold together "
        f"for each metric, and allow for {comparison.resampled.what_varies}."
    )
    return TextTable(caption, ["Axis", "Change", "Metric", "Finding", "Effect", "From", "To", "Pairs better"], rows, 4)
