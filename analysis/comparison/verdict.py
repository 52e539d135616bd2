"""Which variant won on validation rows, and which others the test set cannot tell apart from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scipy.special import stdtrit

from analysis.comparison.intervals import (
    BootstrapScores,
    Interval,
    Variance,
    fit_freedom,
    range_factor,
)
from analysis.experiment import Experiment, VariantResult
from analysis.tasks.base import Task


@dataclass(frozen=True)
class Decision:
    """`differences` holds each other variant's test score less the winner's. `standing` is tie, worse or better."""

    winner: str | None = None
    score: Interval | None = None
    differences: Mapping[str, Interval] = field(default_factory=dict)
    standing: Mapping[str, str] = field(default_factory=dict)
    sentences: Sequence[str] = ()

    @property
    def ties(self) -> list[str]:
        return [variant for variant, standing in self.standing.items() if standing == "tie"]

    def standing_of(self, variant: str) -> str:
        """A variant with no rival has won nothing."""
        return "winner" if variant == self.winner and self.standing else self.standing.get(variant, "")

    def __str__(self) -> str:
        return " ".join(self.sentences)


def choose_winner(experiment: Experiment, results: list[VariantResult]) -> VariantResult | None:
    """By validation rows alone."""
    if not results or any(math.isnan(experiment.validation_score(result)) for result in results):
        return None
    return min(results, key=experiment.validation_rank)


def decide(experiment: Experiment, resampled: BootstrapScores) -> Decision:
    """`wording.sentences` puts it in words."""
    results, objective, sign = list(resampled.variants.values()), experiment.objective, experiment.sign
    winner = results[0] if len(results) == 1 else choose_winner(experiment, results)
    if winner is None:
        return Decision()
    # A lucky fit wins on validation and on test alike, so the intervals hold for all pairs and not only for these.
    others = sorted(
        (result for result in results if result is not winner),
        key=experiment.validation_rank,
    )
    differences = {other.id: resampled.interval({other.id: 1, winner.id: -1}, objective) for other in others}
    standing = dict.fromkeys(differences, "tie")
    for variant, gap in differences.items():
        if gap.excludes_zero:
            standing[variant] = "worse" if sign * gap.estimate > 0 else "better"
    return Decision(winner.id, resampled.own(winner.id, objective), differences, standing)


def detectable_difference(task: Task, variants: int, folds: int, groups: int, crossed: bool) -> float:
    """What a study of this size finds four times in five, by the task's usual noise. It needs no prediction."""
    noise = task.usual_noise
    of_rows = (noise.of_a_variant + noise.of_a_fit / (1 if crossed else folds)) / groups
    of_fits = 2 * noise.luck**2 / folds if folds > 1 else 0.0
    between = of_fits + (of_rows if crossed else noise.of_a_fit / folds / groups)
    variance = Variance(
        of_rows, of_fits, between if folds > 1 else 0.0, max(groups - 1, 1), fit_freedom(variants, folds)
    )
    half = variance.half_width(lambda freedom: range_factor(freedom, variants) + float(stdtrit(freedom, 0.8)))
    return 1.1 * half  # the rule takes the larger of two estimates of the fits' variance, which costs about a tenth
