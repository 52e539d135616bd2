"""What each axis is worth: the mean change in a score between variants that differ in that axis alone."""

from collections import defaultdict

import pandas as pd

from analysis.comparison.intervals import BootstrapScores
from analysis.experiment import Experiment
from search_spaces.grid import variant_id

COLUMNS = ["axis", "value", "against", "metric", "pairs", "pairs_better", "change", "low", "high", "finding"]
_PLAIN = ("none", "linear", "1", "")  # the value that the others of an axis are set against, where there is one


def matched_pairs(resampled: BootstrapScores) -> dict[tuple[str, str, str], list[tuple[str, str]]]:
    """(axis, value, against) to the pairs of variants that have them.

    Each value is set against the plain one. So are two kinds of transfer against each other, as users choose between
    those, and a value that the plain one has no pair with against the first that has.
    """
    pairs = {}
    every = {
        variant: result.axes | {"setup": result.axes.get("setup", "")}
        for variant, result in resampled.variants.items()
        if result.axes
    }
    for axis in resampled.experiment.axes:
        values = list(dict.fromkeys(axes[axis] for axes in every.values() if axis != "layers" or axes[axis] != "none"))
        ordered = sorted(values, key=lambda value: value not in _PLAIN)
        for place, value in enumerate(ordered):
            for against in ordered[:place]:
                changed = {axis: against} | ({"layers": "none"} if (axis, against) == ("ensemble", "none") else {})
                others = {
                    variant: variant_id((axes | changed).values())
                    for variant, axes in every.items()
                    if axes[axis] == value
                }
                matched = [(variant, other) for variant, other in others.items() if other in every]
                if matched:
                    pairs[axis, value, against or "no setup"] = matched
                    if axis != "transfer":
                        break
    return pairs


def effects_table(experiment: Experiment, resampled: BootstrapScores) -> pd.DataFrame:
    """A row for each value and metric. The level holds for all the rows of one metric at once."""
    pairs, rows = matched_pairs(resampled), []
    for metric in dict.fromkeys((experiment.objective, experiment.headline)):
        sign = experiment.task.metrics[metric].sign
        for (axis, value, against), matched in pairs.items():
            weights: dict[str, float] = defaultdict(float)
            better = 0
            for variant, other in matched:
                weights[variant] += 1 / len(matched)
                weights[other] -= 1 / len(matched)
                better += (
                    sign * (resampled.scores(variant, metric).estimate - resampled.scores(other, metric).estimate) < 0
                )
            change = resampled.interval(weights, metric, len(pairs))
            finding = "undecided"
            if change.excludes_zero:
                finding = "helps" if sign * change.estimate < 0 else "hurts"
            rows.append([axis, value, against, metric, len(matched), int(better), *vars(change).values(), finding])
    return pd.DataFrame(rows, columns=COLUMNS)
