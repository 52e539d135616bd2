"""The power and false separations of the verdict and of a simpler rule, on simulated studies. [DRAWS] [SEED]"""

import math
import sys

import numpy as np

from analysis.comparison.intervals import BootstrapScores, t_factor
from analysis.comparison.resampling import combined
from analysis.comparison.verdict import decide, detectable_difference
from analysis.metrics import guarantees
from tests.support.simulated import referral_on, simulate_study

SIZES = ((6, 5), (6, 3), (24, 5))


def old_rule_separates(resampled: BootstrapScores, other: str, winner: str) -> bool:
    """Banerjee's interval, with Bonferroni's correction for all pairs."""
    gap = combined([(1, resampled.scores(other, "crps")), (-1, resampled.scores(winner, "crps"))])
    pairs, folds = math.comb(len(resampled.variants), 2), len(gap.by_fold)
    of_rows = t_factor(min(gap.groups, 500) - 1, pairs) ** 2 * gap.by_draw.mean(axis=0).var(ddof=1)
    return gap.estimate**2 > of_rows + t_factor(folds - 1, pairs) ** 2 * gap.by_fold.var(ddof=1) / folds


def separations(rng: np.random.Generator, draws: int, worse: float, variants: int, folds: int, **noise) -> np.ndarray:
    """How often the old and the new rule part the worse variant from the winner, or if none is worse, any."""
    found = []
    for _ in range(draws):
        experiment = simulate_study(rng, [1] * (variants - 1) + [1 + worse], folds, **noise)
        decision = decide(experiment, resampled := BootstrapScores(experiment))
        rivals = [each for each in decision.standing if not worse or each == str(variants - 1)]
        old = any(old_rule_separates(resampled, each, decision.winner) for each in rivals)
        found.append((old, any(decision.standing[each] != "tie" for each in rivals)))
    return np.mean(found, axis=0)


def old_threshold(seen: np.ndarray, confidence: np.ndarray, wrong: np.ndarray) -> float | None:
    """For referral: the most lenient whose bound passes, with Bonferroni's correction for all."""
    thresholds = guarantees.candidate_thresholds(seen)
    accepts = confidence >= thresholds[:, None]
    bounds = guarantees.upper_bound((accepts & wrong).sum(axis=1), accepts.sum(axis=1), 1 - 0.05 / len(thresholds))
    return next(iter(thresholds[bounds <= 0.05]), None)


def main(draws: int = 600, seed: int = 2027) -> None:
    rng = np.random.default_rng(seed)
    print(f"{draws:,} studies each, with 1,000 test rows. Old rule, then new.")
    for rows in (300, 630):
        old, new = (np.array([referral_on(rng, rows, rule) for _ in range(draws)]).T for rule in (old_threshold, None))
        print(
            f"referral at 5% risk, {rows} rows: accepts {old[0].mean():.1%}, {new[0].mean():.1%}; violations "
            f"{np.mean(old[1] > 0.05):.1%}, {np.mean(new[1] > 0.05):.1%}"
        )
    for variants, folds in SIZES:
        old, new = separations(rng, draws, 0.1, variants, folds)
        planned = detectable_difference(simulate_study(rng, [1], 1).task, variants, folds, 1000, False)
        print(
            f"power for 10%, {variants} variants, {folds} folds: {old:.1%}, {new:.1%} (plan expects to find "
            f"{planned:.1%})",
            flush=True,
        )
    for variants, folds in (*SIZES, (2, 3), (6, 2)):
        uneven = np.where(np.arange(variants) % 3 == 0, 0.05, 0.01)
        kinds = {
            "luck 2%": {},
            "luck 5%": {"luck": 0.05},
            "uneven luck": {"luck": uneven},
            "families": {"luck": 0.05, "families": 3},
        }
        rates = {name: separations(rng, draws, 0, variants, folds, **noise) for name, noise in kinds.items()}
        shown = "; ".join(f"{name} {old:.1%}, {new:.1%}" for name, (old, new) in rates.items())
        print(f"false separation, {variants} variants, {folds} folds: {shown}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
