"""Predictions whose true quality is known."""

import numpy as np

from analysis.experiment import Cases, Experiment, SplitPrediction, VariantResult, short_labels
from analysis.predictions import GaussianPrediction
from analysis.tasks import TASKS


def simulate(errors, rng, folds=3, rows=120, fit_noise=0.05, group_size=1, validation_errors=None):
    """`errors` maps each variant to the scale of its errors. Each fit's own scale varies by `fit_noise`."""
    groups = np.arange(rows) // group_size
    cases = Cases(np.array([f"case-{row}" for row in range(rows)], object), groups, rng.normal(50, 10, (rows, 1)))
    hardness, labels, entries = np.exp(rng.normal(0, 0.4, (rows, 1)))[groups], short_labels(list(errors)), []
    others = Cases("other-" + cases.ids, groups + rows, cases.y)
    shared = rng.normal(size=(rows, 1))[groups]
    for variant in errors:
        own, parts = rng.normal(size=(rows, 1))[groups], {}
        for fold in range(folds):
            luck = np.exp(rng.normal(0, fit_noise))

            def part(scale, noise, cases=cases, luck=luck):
                error = scale * luck * hardness * (noise + 0.3 * rng.normal(size=(rows, 1)))
                return SplitPrediction(cases, GaussianPrediction(cases.y + error, hardness, hardness / 2))

            parts[fold] = {"test": part(errors[variant], 0.8 * shared + 0.5 * own)}
            parts[fold]["validation"] = part((validation_errors or errors)[variant], shared[::-1], others)
        entries.append(VariantResult(variant, labels[variant], parts, seconds_per_image=rng.uniform(1e-3, 1e-1)))
    return Experiment("simulated", TASKS["regression"](["age"], "years"), "crps", entries, grouped=group_size > 1)
