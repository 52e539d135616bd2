"""The tables and curves of external test sets and of degraded images."""

from dataclasses import asdict

import numpy as np

from analysis.comparison.comparison import Comparison
from analysis.comparison.shift import LEVEL, REFERRED
from analysis.experiment import WITHOUT_COPIES
from analysis.formats import number
from analysis.report.paper_tables import labels_by_part, score_cells
from analysis.report.tables import ranked
from analysis.report.text_table import TextTable
from analysis.tasks.part import Columns

THRESHOLDS = (
    f"Each fold's thresholds come from its validation rows, where they cover {LEVEL:.0%} of the cases and refer the "
    f"most doubtful {REFERRED:.0%}. An export sets thresholds of its own."
)


def winner_by_set(comparison: Comparison) -> TextTable | None:
    """A column for the internal test set and for each external one."""
    shift, winner = comparison.shift, comparison.winner
    sets = list(shift.finals)
    if winner is None or len(sets) < 2:
        return None
    finals = [shift.finals[name].variants[winner.id] for name in sets]
    rows = [
        [f"{comparison.experiment.row_kind.capitalize()}s", *(f"{len(own.test_cases()):,}" for own in finals)],
        ["Groups", *(f"{len(set(own.test_cases().groups)):,}" for own in finals)],
    ]
    for key, metric in shift.metrics.items():
        label = comparison.experiment.task.label_with_unit(metric)
        if key in shift.final_scores["test"]:
            rows.append([label, *score_cells((shift.final_scores[name][key] for name in sets), metric)])
        elif key in shift.scores["test", winner.id]:
            rows.append([label, *score_cells((shift.scores[name, winner.id][key] for name in sets), metric)])
    caption = f"{finals[1].label}, with 95% intervals.{shift.left_out(sets[1:])}"
    if comparison.experiment.crossed:
        caption += " On the internal rows, each is predicted by the one fold that held it out."
    if winner.parts("validation"):
        caption += f" {THRESHOLDS}"
        caption += "" if finals[1].label == winner.label else " The rows that rest on those are means over single fits."
    return TextTable(caption, ["", "Internal test", *sets[1:]], rows)


def winner_by_set_and_class(comparison: Comparison) -> TextTable | None:
    finals = {name: final for name in comparison.shift.finals if (final := comparison.final(name))}
    if len(finals) < 2:
        return None
    parts = {
        ("internal" if name == "test" else name,): (np.asarray(final.result.test_cases().y), final.intervals)
        for name, final in finals.items()
    }
    caption = f"{list(finals.values())[1].result.label}: each label against its absence, with 95% intervals."
    return labels_by_part(comparison.experiment.task, caption, ["Set"], parts)


def variants_by_set(comparison: Comparison) -> TextTable | None:
    shift, rows = comparison.shift, []
    experiment = comparison.experiment
    main = (*experiment.task.usual_scores, experiment.headline)[0], experiment.objective
    metrics = {
        key: metric for key, metric in shift.metrics.items() if key in main or key not in experiment.task.every_metric
    }
    order = list(ranked(comparison)["variant"])
    listed = sorted(shift.scores, key=lambda pair: order.index(pair[1]))
    columns = [score_cells((shift.scores[pair].get(key) for pair in listed), metric) for key, metric in metrics.items()]
    for (name, variant), *cells in zip(listed, *columns, strict=True):
        standing = "winner" if variant == shift.winner else shift.standings[name].get(variant, "")
        rows.append(
            [comparison.resampled.variants[variant].label, "internal" if name == "test" else name, standing, *cells]
        )
    objective = experiment.task.metrics[experiment.objective].label
    caption = (
        f"Every variant on every set, as means over its single fits, with 95% intervals. The verdict is by "
        f"{objective}, against the winner. scores.csv has all other scores."
    )
    caption += shift.left_out(shift.tested_sites) if rows else ""
    header = ["Variant", "Set", "Verdict", *(metric.label for metric in metrics.values())]
    units = ["", "", "", *map(experiment.task.unit_of, metrics.values())]
    return TextTable(caption, header, rows, 3, units) if rows else None


def winner_degraded(comparison: Comparison) -> TextTable | None:
    table, winner = comparison.shift.degradation, comparison.winner
    if winner is None:
        return None
    own = table[table["variant"] == winner.id]
    if own.empty:
        return None
    rows = [
        [
            str(corruption),
            *(
                f"{number(row.error, 3 if own['error'].max() < 2 else 1)}, {row.referred:.0%}"
                for row in steps.itertuples()
            ),
        ]
        for corruption, steps in own.groupby("corruption", sort=False)
    ]
    error = comparison.experiment.task.subgroup_metrics["error"].label
    caption = (
        f"{winner.label}'s single fits on degraded test images, by severity. Each cell has: {error}, share referred. "
        f"{THRESHOLDS}"
    )
    return TextTable(caption, ["Corruption", "Unchanged", *map(str, sorted(set(own["severity"]))[1:])], rows)


def winner_without_copies(comparison: Comparison) -> TextTable | None:
    experiment, winner = comparison.experiment, comparison.winner
    if winner is None or WITHOUT_COPIES not in experiment.test_sets:
        return None
    both = [final for final in map(comparison.final, ("test", WITHOUT_COPIES)) if final]
    rows = [[f"{experiment.row_kind.capitalize()}s", *(f"{len(own.result.test_cases()):,}" for own in both)]]
    for key, metric in experiment.task.metrics.items():
        rows.append(
            [experiment.task.label_with_unit(metric), *score_cells((own.intervals[key] for own in both), metric)]
        )
    caption = (
        f"{both[0].result.label}, with 95% intervals. The second column leaves out the test rows that have a "
        "copy or near copy in training or validation. scores.csv has every variant."
    )
    return TextTable(caption, ["", "All test rows", "Without copies"], rows)


TABLES = {
    "winner-copies": winner_without_copies,
    "winner-external": winner_by_set,
    "winner-external-classes": winner_by_set_and_class,
    "external": variants_by_set,
    "winner-corruptions": winner_degraded,
}


def tables(comparison: Comparison) -> dict[str, TextTable]:
    """Those that this study has."""
    made = {name: make(comparison) for name, make in TABLES.items()}
    return {name: table for name, table in made.items() if table}


def payload(comparison: Comparison) -> Columns:
    task, table = comparison.experiment.task, comparison.shift.degradation
    # Predictions without probabilities have no calibration score, and come with no degraded images either.
    error, calibration = task.subgroup_metrics["error"], task.metrics.get(task.calibration_scores[0])
    curves = {
        corruption: {
            variant: own.drop(columns=["variant", "corruption"]).to_dict("list")
            for variant, own in steps.groupby("variant")
        }
        for corruption, steps in table.groupby("corruption", sort=False)
    }
    unit = f" ({task.error_unit})" if task.error_unit else ""
    axes = {"error": error.label + unit, "calibration": calibration and calibration.label, "referred": "Share referred"}
    return {
        "tables": {name: asdict(table) for name, table in tables(comparison).items()},
        "curves": curves,
        "axes": axes,
        "thresholds": THRESHOLDS,
    }
