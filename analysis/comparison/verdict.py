"""Which variant won on validation rows, and which others the test set cannot tell apart from it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from analysis.comparison.intervals import LEVEL, BootstrapScores, Interval
from analysis.experiment import Experiment, VariantResult
from analysis.formats import decimals, listing, number

FEW_MISTAKES = 20


@dataclass(frozen=True)
class Decision:
    """`differences` holds each other variant's test score less the winner's. `standing` is tie, worse or better."""

    sentences: list[str]
    winner: str | None = None
    score: Interval | None = None
    differences: Mapping[str, Interval] = field(default_factory=dict)
    standing: Mapping[str, str] = field(default_factory=dict)

    @property
    def ties(self) -> list[str]:
        return [variant for variant, standing in self.standing.items() if standing == "tie"]

    def standing_of(self, variant: str) -> str:
        """A variant with no rival has won nothing."""
        return "winner" if variant == self.winner and self.standing else self.standing.get(variant, "")

    def __str__(self) -> str:
        return " ".join(self.sentences)


def choose_winner(experiment: Experiment, results: list[VariantResult]) -> VariantResult | None:
    """By validation score alone. Of equals, the first in the spec wins."""
    sign, scores = (
        experiment.task.metrics[experiment.objective].sign,
        {e.id: experiment.validation_score(e) for e in results},
    )
    if not results or any(map(math.isnan, scores.values())):
        return None
    return min(results, key=lambda result: sign * scores[result.id])


def decide(experiment: Experiment, resampled: BootstrapScores) -> Decision:
    results, objective = list(resampled.variants.values()), experiment.objective
    if not results:
        return Decision(["No variant has finished all its folds, so there is no verdict."])
    winner = results[0] if len(results) == 1 else choose_winner(experiment, results)
    if winner is None:
        return Decision(
            ["No winner is named: that takes validation rows of every variant, as test rows must not choose."]
        )

    # A lucky fit wins on validation and on test alike, so any pair might have been the one compared.
    pairs, metric = math.comb(len(results), 2), experiment.task.metrics[objective]
    others = sorted((e for e in results if e is not winner), key=lambda e: metric.sign * experiment.validation_score(e))
    differences = {other.id: resampled.interval({other.id: 1, winner.id: -1}, objective, pairs) for other in others}
    standing = {
        variant: "tie" if not gap.excludes_zero else "worse" if metric.sign * gap.estimate > 0 else "better"
        for variant, gap in differences.items()
    }
    score = score_interval(resampled, winner.id, objective)
    places = decimals([score.estimate])
    amount = number(score.estimate, places)
    amount = experiment.task.with_unit(amount) if metric.unit is None else f"{amount} {metric.unit}".rstrip()
    sentences = [
        (
            f"{winner.label} won on validation {metric.label}. "
            if others
            else f"{winner.label} is the only finished variant. "
        )
        + f"Its test {metric.label} is {amount} "
        + f"({LEVEL:.0%} interval {number(score.low, places)} to {number(score.high, places)})."
    ]
    named = {kind: [e.label for e in others if standing[e.id] == kind] for kind in ("tie", "worse", "better")}
    if named["tie"]:
        sentences.append(f"It is a tie with {listing(named['tie'])}: the test set cannot tell them apart.")
    if named["worse"]:
        sentences.append(f"It is better than {listing(named['worse'])}.")
    if named["better"]:
        sentences.append(
            f"On test it is worse than {listing(named['better'])}, but test rows do not choose the winner."
        )
    corrected = f", and comparisons are corrected for all {pairs:,} pairs of variants" if pairs > 1 else ""
    sentences.append(f"Intervals allow for {resampled.what_varies}{corrected}.")
    most = max(each.errors.sum() for each in winner.scored("test").values())
    if experiment.task.unseen_mistakes and most < FEW_MISTAKES:
        sentences.append(f"They are rough, as {winner.label} gets at most {most:.0f} of the test rows wrong.")
    if len(resampled.folds) == 1 and others:
        sentences.append("With one fold, this can show that these fits differ, not that the methods do.")
    if (missing := len(experiment.variants) - len(results)) > 0:
        sentences.append(
            f"It leaves out {missing} of the {len(experiment.variants)} variants, which failed or are not done."
        )
    return Decision(sentences, winner.id, score, differences, standing)


def score_interval(resampled: BootstrapScores, variant: str, metric: str) -> Interval:
    """Cut to the values that the metric can take.

    Resampling knows only the mistakes that it has seen, so with few of them its interval is far too short, and with
    none it has no width. A classifier's therefore has room for three more, each of which costs about 1 / n.
    """
    task, whole = resampled.experiment.task, resampled.interval({variant: 1}, metric)
    room, (least, most) = task.unseen_mistakes / resampled.groups, task.metrics[metric].bounds
    whole = (
        replace(whole, high=whole.high + room)
        if task.metrics[metric].sign > 0
        else replace(whole, low=whole.low - room)
    )
    return Interval(whole.estimate, max(whole.low, least), min(whole.high, most))
