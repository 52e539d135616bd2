"""Whether outer masks and measures' intervals hold their rates: python -m benchmarks.mask_guarantees RUN.

It halves the test patients of a segmentation's final model 1,000 times, calibrates on one image of each in one half,
and scores one of each in the other. It also gives the error of each measure, summed over the structures.
"""

import sys

import numpy as np

from analysis.comparison.comparison import Comparison
from analysis.metrics.guarantees import one_row_a_group
from analysis.predictions import Scored
from study.storage.reader import RunReader

LEVEL, HALVINGS = 0.9, 1000


def main(run: str) -> None:
    comparison = Comparison(RunReader(run).experiment())
    task, final = comparison.experiment.task, comparison.final().result
    scored, groups = Scored.pooled(list(final.scored("test").values())), final.test_cases().groups
    residuals, rates = task.guarantees.nonconformity(scored), []
    for seed in range(HALVINGS):
        halves = np.array_split(np.random.default_rng(seed).permutation(one_row_a_group(groups, seed)), 2)
        calibration, other = (Scored(scored.y[rows], scored.prediction[rows], "soft_dice") for rows in halves)
        threshold = task.guarantees.conformal_threshold(calibration, LEVEL)
        held = task.guarantees.covers(other, threshold)[task.guarantees.coverable(other)].mean()
        reaches = zip(residuals[halves[1]].T, threshold[len(task.names) :], strict=True)
        rates.append([held, *(np.mean(own[np.isfinite(own)] <= reach) for own, reach in reaches)])
    labels = ["outer mask", *(measure.label for measure in task.each_measure)]
    for label, own in zip(labels, np.transpose(rates), strict=True):
        print(f"{label}: {own.mean():.1%} (sd {own.std():.1%}) for {LEVEL:.0%}")
    errors = (scored.prediction.measures[0] - scored.prediction.true_measures).sum(axis=1)
    for measure, own in zip(task.measures, errors.T, strict=True):
        print(f"{measure} of all structures together: RMSE {np.sqrt(np.nanmean(own**2)):.4g}")


if __name__ == "__main__":
    main(sys.argv[1])
