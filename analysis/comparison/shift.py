"""How the fits fare on other hospitals' data and on degraded images, with all that validation chose left as it is."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.comparison.intervals import BootstrapScores, Interval, intervals_of, own_interval
from analysis.comparison.verdict import decide
from analysis.experiment import VariantResult
from analysis.formats import decimals, listing, number
from analysis.metrics.base import Metric, finite_mean, ratio
from analysis.predictions import Booleans, Floats, Scored
from analysis.tasks import Task

LEVEL = 0.9  # of the intervals or sets
REFERRED = 0.2  # the share of validation rows that the threshold refers
Scores = dict[str, Interval]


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
        Judged(fold.y, fold.prediction, fold.confidence_function, fold.fits, covered=holds, accepted=kept)
        for fold, holds, kept in zip(result.scored("test").values(), covered, accepted, strict=True)
    ]


def decision_metrics(task: Task) -> dict[str, Metric]:
    """They score `Judged` rows."""
    error = task.subgroup_metrics["error"]

    def among_accepted(scored: Any, counts: Floats) -> Floats:
        with np.errstate(invalid="ignore", divide="ignore"):  # all may be referred
            return error.resampled(scored, counts * scored.accepted)

    def share(label: str, rows: Callable[[Any], Any], among: Callable[[Scored], Booleans]) -> Metric:
        def resampled(scored: Scored, counts: Floats) -> Floats:
            return ratio(counts @ (rows(scored) * among(scored)), counts @ among(scored))

        return Metric(label, resampled, lambda scored, tally: tally(among(scored)), sign=0, bounds=(0, 1))

    def losses(scored: Any) -> Floats:
        return scored.errors * scored.accepted / max(scored.accepted.mean(), 1e-9)

    accepted_error = replace(error, label=f"{error.label} when accepted", resampled=among_accepted)
    if error.support:
        accepted_error = replace(accepted_error, support=lambda scored, tally: tally(cast(Judged, scored).accepted))
    if error.losses:
        accepted_error = replace(accepted_error, losses=losses)
    coverage = {}
    if task.guarantees_type:
        label = f"Coverage, for {LEVEL:.0%}"
        coverage["covered"] = share(label, lambda scored: scored.covered, task.guarantees.coverable)
    return coverage | {
        "referred": share("Referred", lambda scored: ~scored.accepted, lambda scored: np.ones(len(scored.y), bool)),
        "accepted_error": accepted_error,
    }


def _is_worse(there: Interval, here: Interval, metric: Metric) -> bool:
    """By Newcombe's interval of a difference, which joins the two intervals' arms that face each other."""
    upper, lower = (there, here) if metric.sign > 0 else (here, there)
    return upper.estimate - lower.estimate > math.hypot(upper.estimate - upper.low, lower.high - lower.estimate)


@dataclass(frozen=True)
class Shift:
    """`sites` has each external set as the test set. `finals` has the final model on "test" and on those."""

    internal: BootstrapScores
    sites: Mapping[str, BootstrapScores]
    winner: str | None
    finals: Mapping[str, BootstrapScores]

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

    def task_for(self, sets: Sequence[str]) -> Task:
        """Whose means cover the labels that all these sets have."""
        own, *others = (self._cases(name) for name in ("test", *sets))
        return self.task.comparing(own, others)

    def _cases(self, name: str) -> NDArray[Any]:
        cases = self.sites.get(name, self.internal).experiment.test_cases
        return np.asarray(cases and cases.y)

    def left_out(self, sets: Sequence[str]) -> str:
        """A sentence on the labels that a comparison of these sets leaves out, if there are any."""
        names = self.task_for(sets).left_out_of_means(self._cases("test"))
        return f" The means leave out {listing(names, 20)}, which not every set has." if names else ""

    @cached_property
    def tested_sites(self) -> list[str]:
        return [name for name, resampled in self.sites.items() if resampled.variants]

    def _metrics_of(self, task: Task) -> dict[str, Metric]:
        return {key: task.every_metric[key] for key in self.metrics if key in task.every_metric}

    def _scores(self, resampled: BootstrapScores, variant: str, task: Task) -> Scores:
        folds = list(resampled.variants[variant].scored("test").values())
        return intervals_of(task, resampled.resampler, folds, self._metrics_of(task), resampled.experiment.objective)

    def _scores_by_rows_alone(self, resampled: BootstrapScores, task: Task) -> Scores:
        folds = list(resampled.variants[str(self.winner)].scored("test").values())
        metrics = {key: task.every_metric[key] for key in self._main}
        scores = resampled.resampler.score(folds, metrics)
        return {key: own_interval(scores[key], metric, of_rows_alone=True) for key, metric in metrics.items()}

    @cached_property
    def scores(self) -> dict[tuple[str, str], Scores]:
        """Of the single fits, by set and variant, the internal test set first."""
        if not self.tested_sites:
            return {}
        intervals, task, decisions = {}, self.task_for(self.tested_sites), decision_metrics(self.task)
        for name, resampled in ({"test": self.internal} | dict(self.sites)).items():
            for variant, result in resampled.variants.items():
                folds = judged(self.task, result)
                scores = resampled.resampler.score(folds, decisions) if folds else {}
                intervals[name, variant] = self._scores(resampled, variant, task) | {
                    key: own_interval(score, decisions[key], task.unseen_mistakes) for key, score in scores.items()
                }
        return intervals

    @cached_property
    def _final_task(self) -> Task:
        return self.task_for([name for name in self.finals if name != "test"])

    @cached_property
    def final_scores(self) -> dict[str, Scores]:
        """By set, the internal test set first."""
        return {name: self._scores(own, str(self.winner), self._final_task) for name, own in self.finals.items()}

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
        return [next(self._about(site)) for site in self.sites if self._clearly_worse.get(site)]

    @property
    def _main(self) -> list[str]:
        names = (*self.task.usual_scores, "sensitivity", "specificity", self.internal.experiment.headline)
        return [name for name in dict.fromkeys(names) if name in self.metrics]

    @cached_property
    def _clearly_worse(self) -> dict[str, list[str]]:
        """For each site, the final model's main scores that are worse there by more than the two samples explain.

        The same fits predict both sets, so their luck is no part of the difference.
        """
        sites = [name for name in self.finals if name != "test"]
        scores = {name: self._scores_by_rows_alone(own, self._final_task) for name, own in self.finals.items()}
        return {
            site: [key for key in self._main if _is_worse(scores[site][key], scores["test"][key], self.metrics[key])]
            for site in sites
        }

    def _about(self, site: str) -> Iterator[str]:
        if self.winner is None:
            yield f"{site}: with no winner, see the table of every variant on every set."
            return
        if site not in self.finals:
            yield f"{site}: the winner has not been tested on this set. `study test` does that."
            return
        here, there, worse = self.final_scores["test"], self.final_scores[site], self._clearly_worse[site]
        usual = dict.fromkeys((*self.task.usual_scores, self.internal.experiment.headline, *self._main, *there))
        key = next(name for name in (*worse, *usual) if name in there and not math.isnan(there[name].estimate))
        fits, final = (own.variants[self.winner] for own in (self.sites[site], self.finals[site]))
        label, places = fits.label if final is fits else "the final model", decimals([here[key].estimate])
        value, low, high = (number(end, places) for end in astuple(there[key]))
        opening = f"{label} does clearly worse: its" if worse else f"{label}'s"
        yield (
            f"At {site}, {opening} {self.metrics[key].label} is {value} ({low} to {high}), against "
            f"{number(here[key].estimate, places)} on the internal test set."
        )
        here, there = (self.scores[name, self.winner] for name in ("test", site))
        covered = there.get("covered")
        if covered and not math.isnan(covered.estimate):
            falls = ", so its uncertainty does not carry over" if covered.high < LEVEL else ""
            whose = "Its" if final is fits else "A single fit's"
            yield (
                f"{whose} {self.task.guarantees.regions} should cover {LEVEL:.0%}, and cover {covered.estimate:.0%} "
                f"there{falls}. It refers {there['referred'].estimate:.0%} of the cases, against "
                f"{here['referred'].estimate:.0%}."
            )
        yield from self._ranking(site)

    def _ranking(self, site: str) -> Iterator[str]:
        standing = self.standings[site]
        if not standing:
            return
        objective = self.task.metrics[self.internal.experiment.objective].label
        better = [self.internal.variants[other_id].label for other_id, kind in standing.items() if kind == "better"]
        if better:
            yield f"Other variants do better there: by {objective}, the winner is worse than {listing(better)}."
            return
        beaten = [other_id for other_id, kind in self.standings["test"].items() if kind == "worse"]
        still = sum(standing.get(other_id) == "worse" for other_id in beaten)
        lead = f", and it still beats {still} of the {len(beaten)} that it beat internally" if beaten else ""
        yield f"By {objective}, no variant is shown to be better than the winner there{lead}."
