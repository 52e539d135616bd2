"""Results by subgroup and by range of the target, and who is missing from a model's confident cases."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis import regression
from analysis.evidence import Cases, Entry, Evidence
from analysis.metrics import Scored
from analysis.weighted import Floats

CONFIDENT = 0.2  # share of the cases
RANGES = 5
MAX_LEVELS = 40
MIN_ROWS = 5  # smaller levels are pooled: their scores say little, and their names may identify someone
POOLED = "(small groups)"
COLUMNS = ["variant", "by", "level", "rows", "error", "bias", "coverage90", "share_of_all", "share_of_confident"]

Breakdowns = dict[str, dict[str, NDArray[np.bool_]]]  # by, level, its rows


def _ranges(values: Floats) -> dict[str, NDArray[np.bool_]]:
    """Fifths of the rows. The lowest tenth stands apart, as trouble gathers at the ends."""
    cuts = np.quantile(values, [0.1, *np.arange(1, RANGES) / RANGES], method="lower")
    edges = sorted({float(f"{cut:.3g}") for cut in cuts})
    names = [
        f"under {edges[0]:g}",
        *(f"{a:g} to under {b:g}" for a, b in itertools.pairwise(edges)),
        f"{edges[-1]:g} or more",
    ]
    bins = np.digitize(values, edges)
    return {name: bins == number for number, name in enumerate(names) if (bins == number).any()}


def _categories(values: NDArray[Any]) -> dict[str, NDArray[np.bool_]]:
    names, counts = np.unique(values, return_counts=True)
    numbers = pd.to_numeric(pd.Series(values).str.replace(",", "."), errors="coerce").to_numpy(dtype=np.float64)
    known = np.isfinite(numbers)
    if len(names) > 12 and known.mean() > 0.8:
        levels = _ranges(np.where(known, numbers, np.median(numbers[known])))
        words = _named(values, *np.unique(values[~known], return_counts=True))  # such as ">89"
        return {name: rows & known for name, rows in levels.items()} | {n: rows & ~known for n, rows in words.items()}
    return _named(values, names, counts)


def _named(
    values: NDArray[Any], names: NDArray[Any], counts: NDArray[Any], fewest: int = MIN_ROWS
) -> dict[str, NDArray[np.bool_]]:
    largest = np.sort(np.argsort(-counts, kind="stable")[:MAX_LEVELS])
    levels = {names[i] or "(blank)": values == names[i] for i in largest if counts[i] >= fewest}
    rest = ~np.any([np.zeros(len(values), bool), *levels.values()], axis=0)
    return levels | ({POOLED: rest} if rest.any() else {})


def breakdowns(evidence: Evidence, cases: Cases) -> Breakdowns:
    found = {name: _categories(values) for name, values in cases.subgroups.items()}
    y = np.asarray(cases.y)
    if evidence.classifies:
        classes = np.array(evidence.names, dtype=object)[y]
        return found | {"true class": _named(classes, *np.unique(classes, return_counts=True), fewest=1)}
    if evidence.task == "box":
        return found | {"share of the area": _ranges(np.prod(y[:, 2:] - y[:, :2], axis=1))}
    unit = f", {evidence.unit}" if evidence.unit else ""
    return found | {f"true {name}{unit}": _ranges(column) for name, column in zip(evidence.names, y.T, strict=True)}


def confident_weights(sureness: Floats, share: float = CONFIDENT) -> Floats:
    """Each row's chance to be among the surest `share` of the rows, if ties are broken at random."""
    _, tie, sizes = np.unique(-sureness, return_inverse=True, return_counts=True)
    return np.clip((share * len(sureness) - (np.cumsum(sizes) - sizes)) / sizes, 0, 1)[tie]


def _fold_values(evidence: Evidence, scored: Scored, members: Floats) -> Floats:
    """(levels, 4): error, bias, coverage and share of the confident cases. `members` is (levels, rows)."""
    weights = confident_weights(scored.sureness)
    means = members / members.sum(axis=1, keepdims=True)
    error, missing = means @ scored.errors, np.full(len(members), np.nan)
    if evidence.classifies:  # bias is overconfidence: the mean probability of the answer less the accuracy
        bias = means @ scored.prediction.probability - (1 - error) if evidence.probabilities else missing
        return np.stack([error, bias, missing, members @ weights / weights.sum()], axis=1)
    bias = means @ (scored.prediction.mean - scored.y).mean(axis=1)
    coverage = means @ regression.covered(*scored.gaussian, 0.9).mean(axis=1)
    return np.stack([np.sqrt(error), bias, coverage, members @ weights / weights.sum()], axis=1)


def subgroup_table(evidence: Evidence) -> pd.DataFrame:
    """Means over folds. `error` is the RMSE, or the share of wrong answers."""
    cases, rows = evidence.test_cases, []
    if cases is None:
        return pd.DataFrame(columns=COLUMNS)
    levels = [
        (by, name, mask)
        for by, each in breakdowns(evidence, cases).items()
        for name, mask in each.items()
        if mask.any()
    ]
    members = np.array([mask for _, _, mask in levels], dtype=np.float64)
    for entry in evidence.tested:
        values = np.mean([_fold_values(evidence, scored, members) for scored in entry.scored("test").values()], axis=0)
        for (by, level, mask), (*scores, confident) in zip(levels, values, strict=True):
            rows.append([entry.id, by, level, int(mask.sum()), *scores, mask.mean(), confident])
    return pd.DataFrame(rows, columns=COLUMNS)


def neglected(table: pd.DataFrame, entry: Entry) -> list[str]:
    """Sentences about subgroups that have less than a quarter of their share among the confident cases."""
    own = table[(table["variant"] == entry.id) & (table["rows"] * CONFIDENT >= 8)]
    return [
        f"{row.by}: {row.level} is {row.share_of_all:.0%} of the test cases, but {row.share_of_confident:.0%} of the "
        f"{CONFIDENT:.0%} that {entry.label} is surest of."
        for row in own[own["share_of_confident"] < own["share_of_all"] / 4].itertuples()
    ]
