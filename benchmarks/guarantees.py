"""Whether an export's conformal guarantees hold their rates on real predictions: python -m benchmarks.guarantees RUN.

It halves the test patients of the final model 1,000 times, calibrates on one image of each in one half, and scores one
of each in the other. For masks it also gives the error of each measure, summed over the structures.
"""

import sys

import numpy as np

from analysis.comparison.comparison import Comparison
from analysis.metrics.guarantees import one_row_a_group
from analysis.predictions import Scored
from analysis.tasks.base import Task
from study.storage.reader import RunReader

LEVEL, HALVINGS = 0.9, 1000


def rates_of_one_halving(task: Task, calibration: Scored, other: Scored) -> dict[str, float]:
    threshold = task.guarantees.conformal_threshold(calibration, LEVEL)
    rates = {"coverage": task.guarantees.covers(other, threshold)[task.guarantees.coverable(other)].mean()}
    if hasattr(task, "measures"):
        residuals, reaches = task.guarantees.nonconformity(other).T, threshold[len(task.names) :]
        for measure, own, reach in zip(task.each_measure, residuals, reaches, strict=True):
            rates[measure.label] = np.mean(own[np.isfinite(own)] <= reach)
    return rates


def main(run: str) -> None:
    comparison = Comparison(RunReader(run).experiment())
    task, final = comparison.experiment.task, comparison.final().result
    scored, groups = Scored.pooled(list(final.scored("test").values())), final.test_cases().groups
    rates = []
    for seed in range(HALVINGS):
        halves = np.array_split(np.random.default_rng(seed).permutation(one_row_a_group(groups, seed)), 2)
        calibration, other = (scored[rows] for rows in halves)
        rates.append(rates_of_one_halving(task, calibration, other))
    for label in rates[0]:
        own = [rate[label] for rate in rates]
        print(f"{label}: {np.mean(own):.1%} (sd {np.std(own):.1%}) for {LEVEL:.0%}")
    if hasattr(task, "measures"):
        errors = (scored.prediction.measures[0] - scored.prediction.true_measures).sum(axis=1)
        for measure, own in zip(task.measures, errors.T, strict=True):
            print(f"{measure} of all structures together: RMSE {np.sqrt(np.nanmean(own**2)):.4g}")


if __name__ == "__main__":
    main(sys.argv[1])
