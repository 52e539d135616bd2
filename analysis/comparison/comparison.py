"""The analysis of one experiment, each part computed once and when it is first asked for."""

from dataclasses import replace
from functools import cached_property

import pandas as pd

from analysis.comparison import wording
from analysis.comparison.effects import effects_table
from analysis.comparison.intervals import BootstrapScores, Interval, own_interval
from analysis.comparison.shift import Shift
from analysis.comparison.subgroups import neglect_notes, subgroup_table
from analysis.comparison.summary import ood_intervals, summarise
from analysis.comparison.verdict import Decision, decide
from analysis.experiment import Experiment, VariantResult
from analysis.metrics.base import finite_mean

ALIKE = 0.05  # the members' spread, as a share of the whole uncertainty
MEMBERS_ALIKE = (
    "the members barely differ, so this is nearly a single network. To make them differ, raise the low end of the "
    "range of their lr, which is search.NAME.lr in the spec"
)


class Comparison:
    """The tables that the page, the terminal and the files all show."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.resampled = experiment, BootstrapScores(experiment)
        self._intervals: dict[str, dict[str, Interval]] = {}
        self._others: dict[str, Comparison] = {}

    def on(self, split: str) -> "Comparison":
        """With another of the experiment's sets as the test set."""
        if split != "test" and split not in self._others:
            self._others[split] = Comparison(self.experiment.tested_on(split))
        return self._others.get(split, self)

    @cached_property
    def shift(self) -> Shift:
        sites = {name: self.on(name).resampled for name in self.experiment.sites}
        return Shift(self.resampled, sites, self.verdict.winner)

    @cached_property
    def every_score(self) -> pd.DataFrame:
        """On the test set, on that set without its copies, and on each external one."""
        tables = [self.on(split).scores.assign(split=split) for split in self.experiment.test_sets]
        return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)

    def intervals(self, variant: str) -> dict[str, Interval]:
        """Every test score of a finished variant."""
        if variant not in self._intervals:
            experiment, result = self.experiment, self.resampled.variants[variant]
            task, deciding = experiment.task, self.resampled.own(variant, experiment.objective)
            scores = self.resampled.resampler.score(list(result.scored("test").values()), task.every_metric)
            by_name = {
                name: own_interval(scores[name], metric, task.unseen_mistakes)
                for name, metric in task.every_metric.items()
            }
            self._intervals[variant] = by_name | {experiment.objective: deciding} | ood_intervals(result)
        return self._intervals[variant]

    @cached_property
    def scores(self) -> pd.DataFrame:
        rows = [
            [variant, "test", name, *vars(interval).values()]
            for variant in self.resampled.variants
            for name, interval in self.intervals(variant).items()
        ]
        return pd.DataFrame(rows, columns=["variant", "split", "metric", "value", "low", "high"])

    @cached_property
    def summary(self) -> pd.DataFrame:
        return summarise(self.experiment)

    @cached_property
    def verdict(self) -> Decision:
        decision = decide(self.experiment, self.resampled)
        return replace(decision, sentences=wording.sentences(decision, self.resampled, self.intervals))

    @cached_property
    def effects(self) -> pd.DataFrame:
        return effects_table(self.experiment, self.resampled)

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        return subgroup_table(self.experiment, self.resampled.resampler)

    @property
    def winner(self) -> VariantResult | None:
        return self.resampled.variants.get(self.verdict.winner or "")

    def notes_of(self, result: VariantResult) -> list[str]:
        """Its failure, its health warnings, and whether it is hardly an ensemble."""
        if result.id not in self.resampled.variants or result.axes.get("ensemble", "none") == "none":
            return list(result.notes)
        folds = result.by_fold("validation").values()
        spread = finite_mean([self.experiment.task.members_spread(fold.prediction) for fold in folds])
        return [*result.notes, *([MEMBERS_ALIKE] if spread < ALIKE and self.experiment.status else [])]

    @property
    def cautions(self) -> list[str]:
        """Whom the winner's confident cases leave out."""
        return neglect_notes(self.subgroups, self.winner) if self.winner else []

    @property
    def winner_learned_nothing(self) -> bool:
        """Whether, on some fold's validation rows, its error is within 4% of the baseline's."""
        if not (self.winner and self.experiment.baseline):
            return False
        baseline = self.experiment.baseline.scored("validation")
        return any(
            self.experiment.task.loss(own) > 0.96 * self.experiment.task.loss(baseline[fold])
            for fold, own in self.winner.scored("validation").items()
        )
