"""The verdict in words."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from analysis.comparison.intervals import LEVEL, BootstrapScores, Interval
from analysis.comparison.summary import point_estimate
from analysis.comparison.verdict import Decision
from analysis.experiment import Experiment, VariantResult
from analysis.formats import decimals, listing, number
from analysis.metrics.base import Metric
from analysis.predictions import Scored

FEW_MISTAKES = 20


def sentences(
    decision: Decision, resampled: BootstrapScores, scores: Callable[[str], Mapping[str, Interval]]
) -> list[str]:
    """`scores` gives a variant's scores with their intervals."""
    if not resampled.variants:
        return ["No variant has finished all its folds, so there is no verdict."]
    if decision.winner is None:
        return ["No winner is named: that takes validation rows of every variant, as test rows must not choose."]
    words, task = _Words(decision, resampled, resampled.variants[decision.winner]), resampled.experiment.task
    findings = task.remarks(
        {name: (interval.estimate, interval.low, interval.high) for name, interval in scores(decision.winner).items()}
    )
    return [words.opening(), *findings, *words.rivals(), *words.calibration(), *words.advice(), *words.limits()]


@dataclass(frozen=True)
class _Words:
    decision: Decision
    resampled: BootstrapScores
    winner: VariantResult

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

    def opening(self) -> str:
        score, label = self.resampled.own(self.winner.id, self.experiment.objective), self.metric.label
        places = decimals([score.estimate])
        others_stopped = any(result.state == "stopped" for result in self.experiment.variants)
        won = (
            f"won on validation {label}" if self.decision.standing or others_stopped else "is the only finished variant"
        )
        whose = "This fit's" if len(self.resampled.folds) == 1 else "Its"
        return (
            f"{self.winner.label} {won}. {whose} test {label} is {self.amount(score.estimate, places)} ({LEVEL:.0%} "
            f"interval {number(score.low, places)} to {number(score.high, places)})."
        )

    def rivals(self) -> Iterator[str]:
        subject = "This fit" if len(self.resampled.folds) == 1 else self.winner.label
        worse = self.named("worse")
        if worse:
            yield f"{subject} is better than {worse}."
        ties = [self.decision.differences[other_id] for other_id in self.decision.ties]
        if ties:
            ends = np.array([[gap.low, gap.high] for gap in ties]) * self.experiment.sign
            places = decimals([np.abs(ends).max()], digits=2)
            same = f"It is a tie with {self.named('tie')}: their test scores are the same."
            yield (
                same
                if not ends.any()
                else (
                    f"It is a tie with {self.named('tie')}: the data still allow one of them to be better by "
                    f"{self.amount(-ends.min(), places)}, or worse by {self.amount(ends.max(), places)}."
                )
            )
        better = self.named("better")
        if better:
            yield f"On test it is worse than {better}, but test rows do not choose the winner."

    def calibration(self) -> Iterator[str]:
        """Names a variant that ties, and that is better by every score of calibration and clearly so by one."""
        task, ties = self.experiment.task, self.decision.ties
        names = [name for name in task.calibration_scores if name in task.metrics]
        for rival in ties:
            gaps = [
                self.resampled.interval({self.winner.id: 1, rival: -1}, name, len(ties) * len(names)) for name in names
            ]
            if all(gap.estimate > 0 for gap in gaps) and any(gap.low > 0 for gap in gaps):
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
        yield f"{choice}. To break the tie, the study needs {more}."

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
        yield f"Intervals allow for {self.resampled.what_varies}{corrected}."
        if self._few_mistakes():
            most = self._most_mistakes()
            yield (
                f"They are rough, as {self.winner.label} gets at most {most:.0f} of the test rows wrong, and have "
                f"room for {experiment.task.unseen_mistakes} mistakes that this sample may have missed."
            )
        if len(self.resampled.folds) == 1 and finished > 1:
            yield "With one fold, this can show that these fits differ, not that the methods do."
        if experiment.crossed and finished > 1:
            yield (
                "One fold's validation rows are another's test rows, so the choice of a winner flatters it a little. "
                f"Letting each fold choose its own gives {self.amount(self._nested_score())}."
            )
        stopped = [result.label for result in experiment.variants if result.state == "stopped"]
        if stopped:
            yield (
                f"The study stopped {listing(stopped)} early, for being clearly behind on validation rows. With less "
                "of a search, they are not compared on test rows."
            )
        missing = len(experiment.variants) - finished - len(stopped)
        if missing > 0:
            yield f"It leaves out {missing} of the {len(experiment.variants)} variants, which failed or are not done."

    def _nested_score(self) -> float:
        chosen = [
            min(
                self.resampled.variants.values(),
                key=lambda result: self.metric.sign * self.metric(result.by_fold("validation")[fold]),
            ).by_fold("test")[fold]
            for fold in self.resampled.folds
        ]
        return self.metric(Scored.pooled(chosen))
