"""Results by subgroup and by range of the target, and who is missing from a model's confident cases."""

import numpy as np
import pandas as pd

from analysis.experiment import Cases, Experiment, VariantResult
from analysis.levels import Levels, by_range_or_name, holds_ids
from analysis.predictions import Floats, Scored

CONFIDENT = 0.2  # share of the cases
SCORES = ("error", "bias", "coverage90")
COLUMNS = ["variant", "by", "level", "rows", *SCORES, "share_of_all", "share_of_confident"]


def breakdowns(experiment: Experiment, cases: Cases) -> dict[str, Levels]:
    """No level may name a patient, so columns of ids have none, and the level of a single group is pooled."""
    found = {
        name: by_range_or_name(values, cases.groups)
        for name, values in cases.subgroups.items()
        if not holds_ids(name, values)
    }
    return found | experiment.task.target_levels(np.asarray(cases.y))


def confident_weights(confidence: Floats, share: float = CONFIDENT) -> Floats:
    """Each row's chance to be among the surest `share` of the rows, if ties are broken at random."""
    _, tie, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    return np.clip((share * len(confidence) - (np.cumsum(sizes) - sizes)) / sizes, 0, 1)[tie]


def _fold_values(experiment: Experiment, scored: Scored, members: Floats) -> Floats:
    """(levels, 4): error, bias, coverage and share of the confident cases. `members` is (levels, rows)."""
    weights = confident_weights(scored.confidence)
    scores = experiment.task.subgroup_scores(scored, members / members.sum(axis=1, keepdims=True))
    missing = np.full(len(members), np.nan)
    return np.stack([*(scores.get(name, missing) for name in SCORES), members @ weights / weights.sum()], axis=1)


def subgroup_table(experiment: Experiment) -> pd.DataFrame:
    """Means over folds. `error` is the RMSE, or the share of wrong answers."""
    cases, rows = experiment.test_cases, []
    if cases is None:
        return pd.DataFrame(columns=COLUMNS)
    levels = [
        (by, name, mask)
        for by, each in breakdowns(experiment, cases).items()
        for name, mask in each.items()
        if mask.any()
    ]
    members = np.array([mask for _, _, mask in levels], dtype=np.float64)
    for result in experiment.tested:
        values = np.mean(
            [_fold_values(experiment, scored, members) for scored in result.scored("test").values()], axis=0
        )
        for (by, level, mask), (*scores, confident) in zip(levels, values, strict=True):
            rows.append([result.id, by, level, int(mask.sum()), *scores, mask.mean(), confident])
    return pd.DataFrame(rows, columns=COLUMNS)


def is_neglected(table: pd.DataFrame) -> pd.Series:
    """The subgroups that have less than a quarter of their share among the confident cases."""
    return (table["rows"] * CONFIDENT >= 8) & (table["share_of_confident"] < table["share_of_all"] / 4)


def neglect_notes(table: pd.DataFrame, result: VariantResult) -> list[str]:
    return [
        f"{row.by}: {row.level} is {row.share_of_all:.0%} of the test cases, but {row.share_of_confident:.0%} of the "
        f"{CONFIDENT:.0%} that {result.label} is most confident of."
        for row in table[(table["variant"] == result.id) & is_neglected(table)].itertuples()
    ]
