"""How the fits fare on other hospitals' data and on degraded images, with all that validation chose left as it is."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.comparison.intervals import BootstrapScores, Interval, own_interval
from analysis.comparison.verdict import decide
from analysis.experiment import VariantResult
from analysis.formats import decimals, listing, number
from analysis.metrics.base import Metric, finite_mean, ratio
from analysis.predictions import Booleans, Floats, Scored
from analysis.tasks import Task

LEVEL = 0.9  # of the intervals or sets
REFERRED = 0.2  # the share of validation rows that the threshold refers


@dataclass(frozen=True)
class Judged(Scored):
    """With what the thresholds from its fold's validation rows make of each row."""

    covered: NDArray[Any] = field(kw_only=True)
    accepted: Booleans = field(kw_only=True)


def judged(task: Task, result: VariantResult) -> list[Judged]:
    """The test rows, as `VariantResult.scored` gives them. Empty without validation rows."""
    validation, tested, covered, accepted = result.by_fold("validation"), result.by_fold("test"), [], []
    if set(tested) - set(validation):
        return []
    for fold, scored in tested.items():
        seen = validation[fold]
        if task.guarantees_type is None:
            covered.append(np.full(len(scored.y), np.nan))
        else:
            covered.append(task.guarantees.covers(scored, task.guarantees.conformal_threshold(seen, LEVEL)))
        accepted.append(scored.confidence >= np.quantile(seen.confidence, REFERRED, method="lower"))
    if result.crossed:
        covered, accepted = [np.concatenate(covered)], [np.concatenate(accepted)]
    return [
        Judged(fold.y, fold.prediction, fold.confidence_function, covered=holds, accepted=kept)
        for fold, holds, kept in zip(result.scored("test").values(), covered, accepted, strict=True)
    ]


def decision_metrics(task: Task) -> dict[str, Metric]:
    """They score `Judged` rows."""
    error = task.subgroup_metrics["error"]

    def among_accepted(scored: Any, counts: Floats) -> Floats:
        with np.errstate(invalid="ignore", divide="ignore"):  # all may be referred
            return error.resampled(scored, counts * scored.accepted)

    def share(label: str, rows: Callable[[Any], Any], among: Callable[[Scored], Booleans]) -> Metric:
        def size(scored: Scored, counts: Floats) -> Floats:
            return counts @ among(scored)

        def resampled(scored: Scored, counts: Floats) -> Floats:
            return ratio(counts @ (rows(scored) * among(scored)), size(scored, counts))

        return Metric(label, resampled, size, sign=0, bounds=(0, 1))

    support = (lambda scored, counts: counts @ scored.accepted) if error.support else None
    coverage = {}
    if task.guarantees_type:
        label = f"Coverage, for {LEVEL:.0%}"
        coverage["covered"] = share(label, lambda scored: scored.covered, task.guarantees.coverable)
    return coverage | {
        "referred": share("Referred", lambda scored: ~scored.accepted, lambda scored: np.ones(len(scored.y), bool)),
        "accepted_error": replace(
            error, label=f"{error.label} when accepted", resampled=among_accepted, support=support
        ),
    }


@dataclass(frozen=True)
class Shift:
    """`sites` has each external set as the test set."""

    internal: BootstrapScores
    sites: Mapping[str, BootstrapScores]
    winner: str | None

    @property
    def task(self) -> Task:
        return self.internal.experiment.task

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        experiment, task = self.internal.experiment, self.task
        names = [
            experiment.headline,
            *task.usual_scores,
            *task.prominent,
            experiment.objective,
            task.calibration_scores[0],
        ]
        return {name: task.every_metric[name] for name in names if name in task.every_metric} | decision_metrics(task)

    @cached_property
    def scores(self) -> dict[tuple[str, str], dict[str, Interval]]:
        """By set and variant, the internal test set first."""
        intervals = {}
        for name, resampled in ({"test": self.internal} | dict(self.sites)).items() if self.sites else ():
            for variant, result in resampled.variants.items():
                folds: Sequence[Scored] = judged(self.task, result)
                metrics = {
                    key: metric for key, metric in self.metrics.items() if folds or key in self.task.every_metric
                }
                scores = resampled.resampler.score(folds or list(result.scored("test").values()), metrics)
                intervals[name, variant] = {
                    key: own_interval(scores[key], metric, self.task.unseen_mistakes) for key, metric in metrics.items()
                } | {resampled.experiment.objective: resampled.own(variant, resampled.experiment.objective)}
        return intervals

    @cached_property
    def standings(self) -> dict[str, Mapping[str, str]]:
        """For each set, how each other variant stands to the winner there: tie, worse or better."""
        every = {"test": self.internal} | dict(self.sites)
        decisions = {name: decide(scores.experiment, scores) for name, scores in every.items()} if self.sites else {}
        return {name: decided.standing if decided.winner == self.winner else {} for name, decided in decisions.items()}

    @cached_property
    def degradation(self) -> pd.DataFrame:
        """Means over folds, for each variant, corruption and severity. Severity 0 is the same images unchanged."""
        experiment, task, rows = self.internal.experiment, self.task, []
        if not experiment.degraded:
            return pd.DataFrame(columns=["variant", "corruption", "severity"])
        calibration, decisions = task.metrics[task.calibration_scores[0]], decision_metrics(task)
        metrics = {"error": task.subgroup_metrics["error"], "calibration": calibration} | decisions
        for (corruption, severity), split in experiment.degraded.items():
            for result in experiment.tested_on(split).tested:
                folds = judged(task, result)
                scores = {name: finite_mean(list(map(metric, folds))) for name, metric in metrics.items()}
                rows.append({"variant": result.id, "corruption": corruption, "severity": severity} | scores)
        return pd.DataFrame(rows, columns=["variant", "corruption", "severity", *metrics])

    @cached_property
    def sentences(self) -> list[str]:
        return [" ".join(self._about(name)) for name in self.sites]

    @property
    def warnings(self) -> list[str]:
        """For the first screen, whose one score of a site may look well while its thresholds fail."""
        tested = (site for site in self.sites if (site, self.winner) in self.scores)
        return [next(self._about(site)) for site in tested if self._clearly_worse(site)]

    def _clearly_worse(self, site: str) -> list[str]:
        """The winner's main scores whose intervals there and on the internal test set do not overlap."""
        here, there = (self.scores[name, str(self.winner)] for name in ("test", site))
        main = (*self.task.usual_scores, "sensitivity", "specificity", self.internal.experiment.headline)
        return [
            name
            for name in main
            if name in there
            and (
                there[name].low > here[name].high if self.metrics[name].sign > 0 else there[name].high < here[name].low
            )
        ]

    def _about(self, site: str) -> Iterator[str]:
        if self.winner is None or (site, self.winner) not in self.scores:
            yield f"{site}: the winner has not been tested on this set. `study test` does that."
            return
        here, there = (self.scores[name, self.winner] for name in ("test", site))
        label = self.internal.variants[self.winner].label
        usual = (*self.task.usual_scores, self.internal.experiment.headline)
        known = [name for name in usual if name in there and not math.isnan(there[name].estimate)]
        worse = self._clearly_worse(site)
        key = (worse or known)[0]
        metric, places = self.metrics[key], decimals([here[key].estimate])
        opening = f"{label} does clearly worse: its" if worse else f"{label}'s"
        yield (
            f"At {site}, {opening} {metric.label} is "
            f"{number(there[key].estimate, places)} ({number(there[key].low, places)} to "
            f"{number(there[key].high, places)}), against {number(here[key].estimate, places)} on the internal test "
            "set."
        )
        covered = there.get("covered")
        if covered:
            falls = ", so its uncertainty does not carry over" if covered.high < LEVEL else ""
            yield (
                f"What it says with {LEVEL:.0%} confidence holds for {covered.estimate:.0%} of the cases{falls}. It "
                "refers "
                f"{there['referred'].estimate:.0%} of them, against {here['referred'].estimate:.0%}."
            )
        yield from self._ranking(site)

    def _ranking(self, site: str) -> Iterator[str]:
        standing = self.standings[site]
        if not standing:
            return
        objective = self.task.metrics[self.internal.experiment.objective].label
        better = [self.internal.variants[other_id].label for other_id, kind in standing.items() if kind == "better"]
        if better:
            yield f"The ranking does not hold there: by {objective}, the winner is worse than {listing(better)}."
            return
        beaten = [other_id for other_id, kind in self.standings["test"].items() if kind == "worse"]
        still = sum(standing.get(other_id) == "worse" for other_id in beaten)
        lead = f", and it still beats {still} of the {len(beaten)} that it beat internally" if beaten else ""
        yield f"By {objective}, no variant is shown to be better than the winner there{lead}."
