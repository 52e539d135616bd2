"""Results by subgroup and by range of the target, and who is missing from a model's confident cases."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from analysis.comparison.intervals import BootstrapScores, Interval, own_interval
from analysis.comparison.resampling import Resampler
from analysis.experiment import Cases, Experiment, VariantResult
from analysis.formats import listing
from analysis.levels import POOLED, Levels, by_range_or_name, holds_ids
from analysis.metrics.base import Metric
from analysis.predictions import Booleans, Floats
from analysis.tasks.base import Task
from analysis.tasks.part import Columns

CONFIDENT = 0.2  # share of the cases
SCORES = ("error", "bias", "coverage90")
COLUMNS = ["variant", "by", "level", "rows", "groups", *SCORES, "share_of_all", "share_of_confident"]
FEWEST_CONFIDENT = 8  # groups that a subgroup should have among those, for their absence to be no chance
ENDS = [f"{name}_{end}" for name in SCORES for end in ("low", "high")]


def breakdowns(experiment: Experiment, cases: Cases) -> dict[str, Levels]:
    """No level may name a patient, so columns of ids have none, and the level of a single group is pooled."""
    rows_of_table = {
        name: by_range_or_name(values, cases.groups, name)
        for name, values in cases.subgroups.items()
        if not holds_ids(name, values)
    }
    return rows_of_table | experiment.task.target_levels(np.asarray(cases.y))


def confident_weights(confidence: Floats, share: float = CONFIDENT) -> Floats:
    """Each row's chance to be among the most confident `share` of the rows, if ties are broken at random."""
    _, tie, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    return np.clip((share * len(confidence) - (np.cumsum(sizes) - sizes)) / sizes, 0, 1)[tie]


def levels_of(experiment: Experiment) -> list[tuple[str, str, Booleans]]:
    """Each subgroup of the test set: its column, its name and its rows."""
    cases = experiment.test_cases
    return [
        (by, name, rows)
        for by, levels in (breakdowns(experiment, cases) if cases else {}).items()
        for name, rows in levels.items()
        if rows.any()
    ]


def within(
    result: VariantResult,
    rows: Booleans | slice,
    resampler: Resampler,
    metrics: Mapping[str, Metric],
    unseen_mistakes: int = 0,
) -> dict[str, Interval]:
    """`resampler` is that of these rows."""
    scores = resampler.score([scored[rows] for scored in result.scored("test").values()], metrics)
    return {name: own_interval(scores[name], metric, unseen_mistakes) for name, metric in metrics.items()}


def subgroup_table(experiment: Experiment, resampler: Resampler) -> pd.DataFrame:
    """Means over folds, with 95% intervals. `error` is the RMSE, or the share of wrong answers."""
    records: dict[str, list[Columns]] = {result.id: [] for result in experiment.tested}
    confident = {
        result.id: np.mean([confident_weights(fold.confidence) for fold in result.scored("test").values()], axis=0)
        for result in experiment.tested
    }
    for by, level, rows in levels_of(experiment):
        own = resampler.within(rows)
        for result in experiment.tested:
            record = {
                "variant": result.id,
                "by": by,
                "level": level,
                "rows": int(rows.sum()),
                "groups": own.groups,
                "share_of_all": rows.mean(),
            }
            record["share_of_confident"] = confident[result.id][rows].sum() / confident[result.id].sum()
            for name, interval in within(result, rows, own, experiment.task.subgroup_metrics).items():
                record |= {name: interval.estimate, f"{name}_low": interval.low, f"{name}_high": interval.high}
            records[result.id].append(record)
    return pd.DataFrame([record for own in records.values() for record in own], columns=[*COLUMNS, *ENDS])


def tasks_by_column(experiment: Experiment) -> dict[str, tuple[Task, Levels]]:
    """For each of the user's own subgroups: its levels, and a task whose means cover the same labels in all."""
    cases, by_column = experiment.test_cases, {}
    for by, levels in (breakdowns(experiment, cases) if cases else {}).items():
        if cases and by in cases.subgroups:
            y = np.asarray(cases.y)
            parts = [y[rows] for name, rows in levels.items() if name != POOLED]
            filled = {name: rows for name, rows in levels.items() if rows.any()}
            by_column[by] = experiment.task.comparing(y, parts), filled
    return by_column


def every_score_by_subgroup(experiment: Experiment, resampled: BootstrapScores) -> pd.DataFrame:
    """Of every finished variant, with 95% intervals."""
    records = []
    for by, (task, levels) in tasks_by_column(experiment).items():
        for level, rows in levels.items():
            resampler = resampled.resampler.within(rows)
            for variant, result in resampled.variants.items():
                scores = within(result, rows, resampler, task.every_metric, task.unseen_mistakes)
                records += [[variant, by, level, rows.sum(), name, *vars(own).values()] for name, own in scores.items()]
    return pd.DataFrame(records, columns=["variant", "by", "level", "rows", "metric", "value", "low", "high"])


def is_neglected(table: pd.DataFrame) -> pd.Series:
    """The subgroups that have less than a quarter of their share among the confident cases."""
    return (table["groups"] * CONFIDENT >= FEWEST_CONFIDENT) & (table["share_of_confident"] < table["share_of_all"] / 4)


def neglect_notes(table: pd.DataFrame, result: VariantResult) -> list[str]:
    """One note on all such subgroups, or none."""
    neglected = table[(table["variant"] == result.id) & is_neglected(table)].sort_values(
        "share_of_all", ascending=False, kind="stable"
    )
    if neglected.empty:
        return []
    names, largest = [f"'{row.by}: {row.level}'" for row in neglected.itertuples()], neglected.iloc[0]
    others = f" The same goes for {listing(names[1:], 3)}." if names[1:] else ""
    return [
        f"{result.label} is seldom confident of the cases with {names[0]}. They are {largest.share_of_all:.0%} of the "
        f"test set, but {largest.share_of_confident:.0%} of its most confident fifth.{others}"
    ]
