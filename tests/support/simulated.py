"""Predictions whose true quality is known."""

import numpy as np
from scipy.special import expit, ndtr

from analysis.distributions.gaussian import GaussianPrediction
from analysis.experiment import Cases, Experiment, SplitPrediction, VariantResult, short_labels
from analysis.metrics import guarantees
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


def simulate_study(rng, scales, folds, rows=1000, luck=0.02, families=1):
    """Of a residual's variance, 80% is shared by all fits, 5% by a variant's, and 15% is each fit's own.

    `scales` are the variants' errors. `luck` scales each fit's, and may differ by variant. Each run of `families`
    variants shares a parent, whose own noise and luck make most of theirs.
    """
    lucks, sizes = np.broadcast_to(luck, len(scales)), (len(scales), folds, 2, rows, 1)
    hardness, shared = np.exp(rng.normal(0, 0.4, sizes[2:])), rng.normal(size=sizes[2:])
    own = 0.05**0.5 * rng.normal(size=(len(scales), 1, *sizes[2:])) + 0.15**0.5 * rng.normal(size=sizes)
    fortune = rng.normal(size=sizes[:2])
    if families > 1:
        parents = np.arange(len(scales)) // families * families
        related = (parents != np.arange(len(scales))).astype(float)
        own, fortune = (
            (1 - 0.1 * r) ** 0.5 * each[parents] + (0.1 * r) ** 0.5 * each
            for each in (own, fortune)
            for r in [related.reshape(-1, *[1] * (each.ndim - 1))]
        )
    splits = {
        split: Cases(np.arange(rows) + rows * n, np.arange(rows) + rows * n, np.zeros((rows, 1)))
        for n, split in enumerate(("validation", "test"))
    }

    def part(variant, fold, n, cases):
        spread = scales[variant] * np.exp(lucks[variant] * fortune[variant, fold]) * hardness[n]
        return SplitPrediction(
            cases, GaussianPrediction(spread * (0.8**0.5 * shared[n] + own[variant, fold, n]), spread, 0 * spread)
        )

    results = [
        VariantResult(
            str(v),
            str(v),
            {k: {split: part(v, k, n, cases) for n, (split, cases) in enumerate(splits.items())} for k in range(folds)},
        )
        for v in range(len(scales))
    ]
    return Experiment("simulated", TASKS["regression"](["y"]), "crps", results, searched_folds=[0])


def referral_on(rng, rows, choose=None):
    """For a classifier with 10% errors, and a wanted risk of 5%: the share accepted, and its true risk."""
    seen, confidence = (np.abs(rng.normal(1.2816, 1, size)) for size in (2 * rows, rows))
    wrong_seen, wrong = (rng.random(len(each)) < expit(-2.5632 * each) for each in (seen, confidence))
    if choose:
        threshold = choose(seen, confidence, wrong)
    else:
        found = guarantees.trade_off(
            guarantees.threshold_sequence(seen, [(wrong_seen, seen)], rows, 0.95), confidence, wrong, 0.95
        )
        threshold = None if (chosen := found.choose(0.05)) is None else found.thresholds[chosen]
    if threshold is None:
        return 0.0, 0.0
    right, mistaken = ndtr(1.2816 - max(threshold, 0)), ndtr(-1.2816 - max(threshold, 0))
    return right + mistaken, mistaken / (right + mistaken)
