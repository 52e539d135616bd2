"""The verdict in words."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

from analysis.blend import members_in_words
from analysis.comparison.intervals import LEVEL, BootstrapScores, Interval
from analysis.comparison.summary import point_estimate
from analysis.comparison.verdict import Decision
from analysis.experiment import Experiment, VariantResult
from analysis.formats import decimals, listing, number
from analysis.metrics.base import Metric

FEW_MISTAKES = 20
MOST_PAIRS = 6
NOTABLE_GAP = 0.01  # in NLL or ECE. Near twins, such as a blend and its main member, differ surely and by less.


class Shipped(NamedTuple):
    """The final model, and its scores."""

    result: VariantResult
    scores: Mapping[str, Interval]


def sentences(decision: Decision, resampled: BootstrapScores, shipped: Shipped | None) -> list[str]:
    if not resampled.variants:
        return ["No variant has finished all its folds, so there is no verdict."]
    if decision.winner is None or shipped is None:
        none = "No winner is named: that takes validation rows of every variant, as test rows must not choose."
        return [none, *_pairs_on_test(resampled)]
    words = _Words(decision, resampled, resampled.variants[decision.winner], shipped)
    remarks = resampled.experiment.task.remarks({name: astuple(own) for name, own in shipped.scores.items()})
    comparing = [*words.single_fits(), *words.rivals(), *words.calibration(), *words.advice()]
    return [words.opening(), *words.blend(), *remarks, *comparing, *words.limits()]


def _pairs_on_test(resampled: BootstrapScores) -> Iterator[str]:
    """The best test score against each other. The intervals hold for all pairs, so that choice does not bias them."""
    experiment = resampled.experiment
    objective, label = experiment.objective, experiment.task.metrics[experiment.objective].label
    best, *others = sorted(
        resampled.variants, key=lambda own: experiment.sign * resampled.scores(own, objective).estimate
    )
    for other in others[:MOST_PAIRS]:
        gap = resampled.interval({other: experiment.sign, best: -experiment.sign}, objective)
        places = decimals([gap.high - gap.low], digits=2)
        size, low, high = (number(end, places) for end in astuple(gap))
        first, second = (resampled.variants[own].label for own in (best, other))
        finding = "is better than" if gap.excludes_zero else "ties with"
        yield f"By test {label}, {first} {finding} {second}: it leads by {size} ({low} to {high})."


@dataclass(frozen=True)
class _Words:
    decision: Decision
    resampled: BootstrapScores
    winner: VariantResult
    shipped: Shipped

    @property
    def experiment(self) -> Experiment:
        return self.resampled.experiment

    @property
    def metric(self) -> Metric:
        return self.experiment.task.metrics[self.experiment.objective]

    def amount(self, value: float, places: int | None = None) -> str:
        shown = number(value, places)
        return (
            self.experiment.task.with_unit(shown)
            if self.metric.unit is None
            else f"{shown} {self.metric.unit}".rstrip()
        )

    def named(self, standing: str) -> str:
        return listing(
            [
                self.resampled.variants[other_id].label
                for other_id, kind in self.decision.standing.items()
                if kind == standing
            ]
        )

    def with_interval(self, score: Interval) -> str:
        places = decimals([score.estimate])
        ends = f"{number(score.low, places)} to {number(score.high, places)}"
        return f"{self.amount(score.estimate, places)} ({LEVEL:.0%} interval {ends})"

    def opening(self) -> str:
        experiment, label, folds = self.experiment, self.metric.label, len(self.resampled.folds)
        won = "is the only finished variant" if len(experiment.variants) > 1 else "is the only variant"
        if self.decision.standing or any(result.state == "stopped" for result in experiment.variants):
            best, *others = sorted(map(experiment.validation_rank, self.resampled.variants.values()))
            is_tied = bool(others) and others[0][0] == best[0]
            won = f"won on validation {label}"
            if is_tied:
                won = f"tied on validation {label}, and " + ("won by its NLL" if others[0] > best else "comes first")
        score = self.with_interval(self.shipped.scores[experiment.objective])
        if self.shipped.result is self.winner:
            whose = "This fit's" if folds == 1 else "Its"
            return f"{self.winner.label} {won}. {whose} test {label} is {score}."
        if experiment.crossed:
            return (
                f"{self.winner.label} {won}. The figure to publish lets each fold choose its own variant, so that no "
                f"test row has a say. That nested test {label} is {score}."
            )
        return (
            f"{self.winner.label} {won}. The final model combines its {folds} folds, as an export does. Its test "
            f"{label} is {score}."
        )

    def blend(self) -> Iterator[str]:
        if self.winner.blend:
            yield f"It mixes {members_in_words(self.winner, self.experiment.variants)}."

    def single_fits(self) -> Iterator[str]:
        if self.shipped.result is self.winner:
            if self.experiment.crossed and self.decision.standing:
                yield "Each fold's own validation rows choose it too, so that is also the nested score."
            return
        score = self.with_interval(self.resampled.own(self.winner.id, self.experiment.objective))
        if self.experiment.crossed:
            yield (
                f"{self.winner.label} alone has {score}. One fold's validation rows are another's test rows, so "
                "choosing it flatters it a little."
            )
        else:
            yield f"Variants are compared by their single fits, whose mean for {self.winner.label} is {score}."

    def rivals(self) -> Iterator[str]:
        subject = "this fit" if len(self.resampled.folds) == 1 else self.winner.label
        worse = self.named("worse")
        if worse:
            yield f"By test {self.metric.label}, {subject} is better than {worse}."
        ties = [self.decision.differences[other_id] for other_id in self.decision.ties]
        if ties:
            ends = np.array([[gap.low, gap.high] for gap in ties]) * self.experiment.sign
            places = decimals([np.abs(ends).max()], digits=2)
            rival = "one of them" if len(ties) > 1 else self.named("tie")
            same = f"It is a tie with {self.named('tie')}: their test scores are the same."
            yield (
                same
                if not ends.any()
                else (
                    f"It is a tie with {self.named('tie')}: the data still allow {rival} to be better by "
                    f"{self.amount(-ends.min(), places)}, or worse by {self.amount(ends.max(), places)}."
                )
            )
        better = self.named("better")
        if better:
            yield f"By test {self.metric.label} it is worse than {better}, but test rows do not choose the winner."

    def calibration(self) -> Iterator[str]:
        """Names a variant that ties, and that is better by every score of calibration and clearly so by one."""
        task, ties = self.experiment.task, self.decision.ties
        names = [name for name in task.calibration_scores if name in task.metrics]
        for rival in ties:
            gaps = [
                self.resampled.interval({self.winner.id: 1, rival: -1}, name, len(ties) * len(names)) for name in names
            ]
            if all(gap.estimate > 0 for gap in gaps) and any(
                gap.low > 0 and gap.estimate > NOTABLE_GAP for gap in gaps
            ):
                both = []
                for name in names:
                    own, other = (
                        number(self.resampled.scores(other_id, name).estimate) for other_id in (self.winner.id, rival)
                    )
                    both.append(f"{task.metrics[name].label} {own} against {other}")
                yield (
                    f"{self.winner.label} is clearly worse calibrated than {self.resampled.variants[rival].label} "
                    f"({', '.join(both)}), which matters if you use its probabilities or intervals."
                )
                return

    def advice(self) -> Iterator[str]:
        ties = [self.resampled.variants[other_id] for other_id in self.decision.ties]
        if not ties:
            return
        plain = [
            tied for tied in ties if tied.axes.get("ensemble") == "none" and tied.id == point_estimate(self.winner)
        ]
        choice = f"Go on with {self.winner.label}, which validation chose"
        if plain and self.winner.axes["ensemble"] != "none":
            choice += f", or with the simpler {plain[0].label}: no gain over it is shown"
        variances = [
            self.resampled.contrast({other_id.id: 1, self.winner.id: -1}, self.experiment.objective)[1]
            for other_id in ties
        ]
        few_fits = (
            len(self.resampled.folds) < 5 or sum(variance.of_fits - variance.of_rows for variance in variances) > 0
        )
        few_fits = few_fits and not self._few_mistakes()
        if few_fits:
            more = "more folds"
        else:
            more = "more data" if self.experiment.crossed else "more test cases"
        yield f"{choice}. To break the tie, try {more}."

    def _most_mistakes(self) -> float:
        return max(fold.errors.sum() for fold in self.winner.scored("test").values())

    def _few_mistakes(self) -> bool:
        return bool(self.experiment.task.unseen_mistakes) and self._most_mistakes() < FEW_MISTAKES

    def limits(self) -> Iterator[str]:
        experiment, finished = self.experiment, len(self.resampled.variants)
        corrected = (
            f", and comparisons hold for all {math.comb(finished, 2):,} pairs of variants at once"
            if finished > 2
            else ""
        )
        if self.shipped.result is self.winner or experiment.crossed:
            yield f"Intervals allow for {self.resampled.what_varies}{corrected}."
        else:
            yield (
                f"The final model's intervals allow for {self.resampled.sample}. The others also allow for the spread "
                f"of the {len(self.resampled.folds)} folds' fits{corrected}."
            )
        if self._few_mistakes():
            most = self._most_mistakes()
            yield (
                f"They are rough, as {self.winner.label} gets at most {most:.0f} of the test rows wrong. They are "
                f"widened for {experiment.task.unseen_mistakes} more mistakes, which such a sample can miss by chance."
            )
        if len(self.resampled.folds) == 1 and finished > 1:
            yield "With one fold, this can show that these fits differ, not that the methods do."
        stopped = [result.label for result in experiment.variants if result.state == "stopped"]
        if stopped:
            yield (
                f"The study stopped {listing(stopped)} early, for being clearly behind on validation rows. With less "
                "of a search, they are not compared on test rows."
            )
        missing = len(experiment.variants) - finished - len(stopped)
        if missing > 0:
            yield f"It leaves out {missing} of the {len(experiment.variants)} variants, which failed or are not done."
