"""A multilabel run against a logistic regression on pixels, and its guarantee: python -m benchmarks.findings RUN."""

import sys

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from analysis.comparison.comparison import Comparison
from analysis.metrics import findings, guarantees
from study.storage.reader import RunReader
from study.storage.relocation import data_of_run


def pixel_baseline(reader: RunReader) -> float:
    """On 32 x 32 pixels and the first fold's rows, with the penalty that is best on its validation rows."""
    data, split = data_of_run(reader.folder), reader.split
    (training, validation), y = split.folds[0], data.targets
    x = torch.nn.functional.adaptive_avg_pool2d(torch.tensor(data.images) / 255, 32).flatten(1).numpy()
    x = (x - x[training].mean(axis=0)) / x[training].std(axis=0)
    kept = np.flatnonzero(findings.has_enough(y[split.test]))

    def area(models: list[LogisticRegression], rows: np.ndarray) -> float:
        return roc_auc_score(y[rows][:, kept], np.transpose([each.decision_function(x[rows]) for each in models]))

    fits = [
        [LogisticRegression(C=c, max_iter=300).fit(x[training], y[training, n]) for n in kept]
        for c in (1e-4, 1e-3, 1e-2)
    ]
    return area(max(fits, key=lambda models: area(models, validation)), split.test)


if __name__ == "__main__":
    reader = RunReader(sys.argv[1])
    winner, task, missed = Comparison(reader.experiment()).winner, reader.task, []
    scored = winner.scored("test")[0]
    print(
        f"macro AUC: {winner.label}, fold 0: {task.metrics['roc_auc'](scored):.3f}; pixels: "
        f"{pixel_baseline(reader):.3f}"
    )
    for seed in range(1000):
        rows = guarantees.one_row_a_group(winner.test_cases().groups, seed)  # one image a patient, as is promised
        calibration, new = (scored[half] for half in np.array_split(np.random.default_rng(seed).permutation(rows), 2))
        threshold = task.guarantees.conformal_threshold(calibration, 0.9)
        missed.append(1 - task.guarantees.covers(new, threshold)[task.guarantees.coverable(new)].mean())
    print(
        f"sets for 10% miss {np.mean(missed):.1%} of the other half's findings over 1,000 halvings (sd "
        f"{np.std(missed):.1%})"
    )
