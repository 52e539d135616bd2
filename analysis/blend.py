"""One more variant: a mixture of the others, by greedy selection on validation rows (Caruana et al., 2004)."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from analysis.experiment import BLEND, Cases, SplitPrediction, VariantResult
from analysis.formats import listing
from analysis.predictions import Booleans, Floats, Integers, Prediction
from analysis.tasks.base import Task

PICKS = 10  # so that a weight is at least a tenth, as each network costs time in every prediction
PARTS = 5  # of the validation groups. Each is predicted by the mixture that the others choose.
LEAST_GAIN = 1e-9  # of the loss, below which it is rounding

Picks = list[int]  # the places of the chosen variants, each as often as it counts


def greedy_picks(losses: Callable[[Floats], Floats], variants: int, rows: Booleans) -> Picks:
    """Adds, with replacement, the variant that gives the least mean loss on those rows. Keeps the best mixture."""
    picks: Picks = []
    best, kept = np.inf, 0
    for step in range(1, PICKS + 1):
        weights = (np.bincount(picks, minlength=variants) + np.eye(variants)) / step
        means = losses(weights)[:, rows].mean(axis=1)
        picks.append(int(means.argmin()))
        if step == 1 or means.min() < best - LEAST_GAIN * abs(best):
            best, kept = means.min(), step
    return picks[:kept]


def blend_of(variants: Sequence[VariantResult], task: Task, seed: int) -> VariantResult:
    """Of variants that have the same folds. It is calibrated if they are.

    All folds' validation rows choose one mixture together, unless some are other folds' test rows. A validation row's
    own prediction comes from a mixture that its group had no say in, so the choice does not flatter the score.
    """
    first, folds = variants[0], sorted(variants[0].folds)
    picks: dict[int, Picks] = {}
    validation: dict[int, tuple[Integers, list[Picks]]] = {}
    for together in [[fold] for fold in folds] if first.crossed else [folds]:
        chosen, own = _choose(variants, together, seed)
        picks |= dict.fromkeys(together, chosen)
        validation |= own

    def mixed(members: Sequence[VariantResult]) -> VariantResult:
        by_fold = {}
        for fold in folds:
            parts = [member.folds[fold] for member in members]
            by_fold[fold] = {"validation": _out_of_part([part["validation"] for part in parts], *validation[fold])}
            for split, own in parts[0].items():
                if split != "validation" and all(split in parts[place] for place in picks[fold]):
                    predictions = {place: parts[place][split].prediction for place in picks[fold]}
                    by_fold[fold][split] = SplitPrediction(own.cases, _mixture(predictions, picks[fold]))
        return VariantResult(
            BLEND,
            BLEND,
            by_fold,
            crossed=first.crossed,
            wanted_confidence=first.wanted_confidence,
            blend={
                fold: {variants[place].id: times for place, times in Counter(own).most_common()}
                for fold, own in picks.items()
            },
        )

    if not first.calibration:
        return mixed(variants)
    before = first.uncalibrated and mixed([variant.uncalibrated or variant for variant in variants])
    return replace(mixed(variants).calibrated(task), uncalibrated=before)


def _choose(
    variants: Sequence[VariantResult], folds: Sequence[int], seed: int
) -> tuple[Picks, dict[int, tuple[Integers, list[Picks]]]]:
    """The picks of all those folds' validation rows. And by fold, each row's part and the picks of the other parts."""
    by_variant = [[variant.folds[fold]["validation"] for fold in folds] for variant in variants]
    cases = Cases.pooled([own.cases for own in by_variant[0]])
    by_fold_of_each = [[own.prediction.for_blend() for own in parts] for parts in by_variant]
    predictions = [own[0].concatenate(own) for own in by_fold_of_each]
    losses = predictions[0].mixture_losses(predictions, np.asarray(cases.y))
    groups = pd.factorize(cases.groups)[0]
    parts = np.random.default_rng([seed, 7]).permutation(groups.max() + 1)[groups] % PARTS
    others = [parts != part if (parts != part).any() else parts == part for part in range(parts.max() + 1)]
    without_part = [greedy_picks(losses, len(variants), rows) for rows in others]
    ends = np.cumsum([len(own.cases) for own in by_variant[0]])[:-1]
    by_fold = {fold: (own, without_part) for fold, own in zip(folds, np.split(parts, ends), strict=True)}
    return greedy_picks(losses, len(variants), np.ones(len(cases), bool)), by_fold


def _mixture(predictions: Mapping[int, Prediction], picks: Picks) -> Prediction:
    members = [predictions[place].for_blend() for place in picks]
    return members[0].mixed(members) or members[0]


def _out_of_part(members: Sequence[SplitPrediction], parts: Integers, picks: Sequence[Picks]) -> SplitPrediction:
    pieces = [
        _mixture({place: members[place].prediction[parts == part] for place in picks[part]}, picks[part])
        for part in np.unique(parts)
    ]
    in_order = np.argsort(np.argsort(parts, kind="stable"))
    return SplitPrediction(members[0].cases, pieces[0].concatenate(pieces)[in_order])


def members_in_words(blend: VariantResult, variants: Sequence[VariantResult], folds: Sequence[int] = ()) -> str:
    """Its members and their weights, as a mean over the folds if those differ."""
    folds, labels = folds or list(blend.blend), {variant.id: variant.label for variant in variants}
    weights: dict[str, float] = {}
    for counts in (blend.blend[fold] for fold in folds):
        for variant, times in counts.items():
            weights[variant] = weights.get(variant, 0) + times / sum(counts.values()) / len(folds)
    ranked = sorted(weights, key=weights.__getitem__, reverse=True)
    return listing([f"{weights[variant]:.0%} {labels[variant]}" for variant in ranked], len(ranked))
