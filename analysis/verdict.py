"""Which variant won on validation rows, and which others the test set cannot tell apart from it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from analysis.evidence import Entry, Evidence
from analysis.formats import decimals, listing, number
from analysis.intervals import LEVEL, Interval, Resampled

UNSEEN_MISTAKES = 3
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


def choose_winner(evidence: Evidence, entries: list[Entry]) -> Entry | None:
    """By validation score alone. Of equals, the first in the spec wins."""
    sign, scores = evidence.metrics[evidence.objective].sign, {e.id: evidence.validation_score(e) for e in entries}
    if not entries or any(map(math.isnan, scores.values())):
        return None
    return min(entries, key=lambda entry: sign * scores[entry.id])


def decide(evidence: Evidence, resampled: Resampled) -> Decision:
    entries, objective = list(resampled.entries.values()), evidence.objective
    if not entries:
        return Decision(["No variant has finished all its folds, so there is no verdict."])
    winner = entries[0] if len(entries) == 1 else choose_winner(evidence, entries)
    if winner is None:
        return Decision(
            ["No winner is named: that takes validation rows of every variant, as test rows must not choose."]
        )

    # A lucky fit wins on validation and on test alike, so any pair might have been the one compared.
    pairs, metric = math.comb(len(entries), 2), evidence.metrics[objective]
    others = sorted((e for e in entries if e is not winner), key=lambda e: metric.sign * evidence.validation_score(e))
    differences = {other.id: resampled.interval({other.id: 1, winner.id: -1}, objective, pairs) for other in others}
    standing = {
        variant: "tie" if not gap.excludes_zero else "worse" if metric.sign * gap.estimate > 0 else "better"
        for variant, gap in differences.items()
    }
    score = score_interval(resampled, winner.id, objective)
    places = decimals([score.estimate])
    unit = f" {unit}" if (unit := evidence.unit_of(objective)) and evidence.task != "box" else ""
    sentences = [
        (
            f"{winner.label} won on validation {metric.label}. "
            if others
            else f"{winner.label} is the only finished variant. "
        )
        + f"Its test {metric.label} is {number(score.estimate, places)}{unit} "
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
    if (
        evidence.classifies
        and (most := max(each.errors.sum() for each in winner.scored("test").values())) < FEW_MISTAKES
    ):
        sentences.append(f"They are rough, as {winner.label} gets at most {most:.0f} of the test rows wrong.")
    if len(resampled.folds) == 1 and others:
        sentences.append("With one fold, this can show that these fits differ, not that the methods do.")
    if (missing := len(evidence.entries) - len(entries)) > 0:
        sentences.append(
            f"It leaves out {missing} of the {len(evidence.entries)} variants, which failed or are not done."
        )
    return Decision(sentences, winner.id, score, differences, standing)


def score_interval(resampled: Resampled, variant: str, metric: str) -> Interval:
    """Cut to the values that the metric can take.

    Resampling knows only the mistakes that it has seen, so with few of them its interval is far too short, and with
    none it has no width. A classifier's therefore has room for three more, each of which costs about 1 / n.
    """
    whole = resampled.interval({variant: 1}, metric)
    if resampled.evidence.classifies:
        room, sign = UNSEEN_MISTAKES / resampled.groups, resampled.evidence.metrics[metric].sign
        whole = replace(whole, high=whole.high + room) if sign > 0 else replace(whole, low=whole.low - room)
    ceiling = 1.0 if metric in ("accuracy", "aurc", "ece", "iou") else math.inf
    return Interval(whole.estimate, whole.low if metric == "nll" else max(whole.low, 0.0), min(whole.high, ceiling))
