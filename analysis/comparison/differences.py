"""Differences between variants' test scores: each against the reference, and all pairs."""

import itertools
from collections.abc import Iterator

import pandas as pd

from analysis.comparison.intervals import BootstrapScores, Interval
from analysis.formats import listing

COLUMNS = ["variant", "against", "metric", "difference", "low", "high", "finding"]
MOST_PAIRED = 40  # variants, the best on validation rows


def _row(resampled: BootstrapScores, variant: str, against: str, metric: str, gap: Interval) -> list[object]:
    finding = "undecided"
    if gap.excludes_zero:
        finding = "better" if resampled.experiment.task.metrics[metric].sign * gap.estimate < 0 else "worse"
    return [variant, against, metric, gap.estimate, gap.low, gap.high, finding]


def _in_order(resampled: BootstrapScores) -> list[str]:
    return [result.id for result in sorted(resampled.variants.values(), key=resampled.experiment.validation_rank)]


def against_reference(resampled: BootstrapScores) -> pd.DataFrame:
    """Each variant's score less the reference's. The level holds for all the rows of one metric at once."""
    experiment, reference = resampled.experiment, resampled.experiment.reference
    if reference is None or reference not in resampled.variants:
        return pd.DataFrame(columns=COLUMNS)
    others = [variant for variant in _in_order(resampled) if variant != reference]
    metrics = [name for name, metric in experiment.task.metrics.items() if metric.sign]
    rows = []
    for metric, variant in itertools.product(dict.fromkeys([experiment.objective, *metrics]), others):
        gap = resampled.interval({variant: 1, reference: -1}, metric, len(others))
        rows.append(_row(resampled, variant, reference, metric, gap))
    return pd.DataFrame(rows, columns=COLUMNS)


def all_pairs(resampled: BootstrapScores) -> pd.DataFrame:
    """In the objective, by the verdict's own rule."""
    metric = resampled.experiment.objective
    rows = [
        _row(resampled, first, second, metric, resampled.interval({first: 1, second: -1}, metric))
        for first, second in itertools.combinations(_in_order(resampled)[:MOST_PAIRED], 2)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def reference_sentences(resampled: BootstrapScores, differences: pd.DataFrame) -> Iterator[str]:
    experiment = resampled.experiment
    if experiment.reference is None or len(experiment.variants) < 2:
        return
    labels = {result.id: result.label for result in experiment.variants}
    if experiment.reference not in resampled.variants:
        yield f"The reference, {labels[experiment.reference]}, has not finished, so nothing is compared with it."
        return
    own, parts = differences[differences["metric"] == experiment.objective], []
    for finding, words in (("better", "better"), ("worse", "worse"), ("undecided", "not shown to differ")):
        names = [labels[variant] for variant in own["variant"][own["finding"] == finding]]
        if names:
            parts.append(f"{listing(names)} {'is' if len(names) == 1 else 'are'} {words}")
    if parts:
        score = experiment.task.metrics[experiment.objective].label
        yield f"Against the reference, {labels[experiment.reference]}, by test {score}: {'; '.join(parts)}."
