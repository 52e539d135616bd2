"""The analysis of one experiment, each part computed once and when it is first asked for."""

from dataclasses import replace
from functools import cached_property

import pandas as pd

from analysis.comparison import differences, wording
from analysis.comparison.budget import half_budget_sentence
from analysis.comparison.effects import effects_table
from analysis.comparison.final_model import final_result
from analysis.comparison.intervals import BootstrapScores, Interval, intervals_of
from analysis.comparison.shift import Shift
from analysis.comparison.subgroups import every_score_by_subgroup, neglect_notes, subgroup_table
from analysis.comparison.summary import ood_intervals, summarise
from analysis.comparison.verdict import Decision, decide
from analysis.experiment import Experiment, VariantResult
from analysis.metrics.base import finite_mean

ALIKE = 0.05  # the members' spread, as a share of the whole uncertainty
MEMBERS_ALIKE = "the members barely differ, so this is nearly a single network"


class Comparison:
    """The tables that the page, the terminal and the files all show."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.resampled = experiment, BootstrapScores(experiment)
        self._intervals: dict[str, dict[str, Interval]] = {}
        self._others: dict[str, Comparison] = {}
        self._finals: dict[str, FinalModel] = {}

    def on(self, split: str) -> "Comparison":
        """With another of the experiment's sets as the test set."""
        if split != "test" and split not in self._others:
            self._others[split] = Comparison(self.experiment.tested_on(split))
        return self._others.get(split, self)

    def final(self, split: str = "test") -> "FinalModel | None":
        """What the study ships, on one of its sets. None without a winner, or if that has not met the set."""
        if split not in self._finals:
            there = self.on(split)
            winner = there.resampled.variants.get(self._decision.winner or "")
            finished = list(there.resampled.variants.values())
            if winner is None:
                return None
            self._finals[split] = FinalModel(there, winner, final_result(there.experiment, winner, finished))
        return self._finals[split]

    @cached_property
    def shift(self) -> Shift:
        sites = {name: self.on(name).resampled for name in self.experiment.sites}
        finals = {name: self.final(name) for name in ("test", *sites)} if sites else {}
        scored = {name: own.comparison.resampled for name, own in finals.items() if own}
        return Shift(self.resampled, sites, self._decision.winner, scored)

    @cached_property
    def every_score(self) -> pd.DataFrame:
        """On the test set, on that set without its copies, and on each external one."""
        tables = [self.on(split).scores.assign(split=split) for split in self.experiment.test_sets]
        return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)

    def intervals(self, variant: str) -> dict[str, Interval]:
        """Every test score of a finished variant."""
        if variant not in self._intervals:
            experiment, result = self.experiment, self.resampled.variants[variant]
            task, folds = experiment.task, list(result.scored("test").values())
            by_name = intervals_of(task, self.resampled.resampler, folds, task.every_metric, experiment.objective)
            self._intervals[variant] = by_name | ood_intervals(result)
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
    def _decision(self) -> Decision:
        return decide(self.experiment, self.resampled)

    @cached_property
    def verdict(self) -> Decision:
        final = self.final()
        shipped = wording.Shipped(final.result, final.intervals) if final else None
        sentences = [
            *wording.sentences(self._decision, self.resampled, shipped),
            *differences.reference_sentences(self.resampled, self.against_reference),
            *filter(None, [half_budget_sentence(self.resampled)]),
        ]
        return replace(self._decision, sentences=sentences)

    @cached_property
    def against_reference(self) -> pd.DataFrame:
        return differences.against_reference(self.resampled)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        return differences.all_pairs(self.resampled)

    @cached_property
    def subgroup_scores(self) -> pd.DataFrame:
        return every_score_by_subgroup(self.experiment, self.resampled)

    @cached_property
    def effects(self) -> pd.DataFrame:
        return effects_table(self.experiment, self.resampled)

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        return subgroup_table(self.experiment, self.resampled.resampler)

    @property
    def winner(self) -> VariantResult | None:
        return self.resampled.variants.get(self._decision.winner or "")

    def notes_of(self, result: VariantResult) -> list[str]:
        """Its failure, its health warnings, and whether it is hardly an ensemble."""
        if result.id not in self.resampled.variants or result.axes.get("ensemble", "none") == "none":
            return list(result.notes)
        folds = result.by_fold("validation").values()
        spread = finite_mean([self.experiment.task.members_spread(fold.prediction) for fold in folds])
        if not (spread < ALIKE and self.experiment.status):
            return list(result.notes)
        rate = "relative_lr" if result.settings.get("lr") == "auto" else "lr"
        advice = f". To make them differ, raise their {rate}" if rate in result.settings else ""
        return [*result.notes, MEMBERS_ALIKE + advice]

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


class FinalModel:
    """`result` has the winner's id, and is the one variant that counts in `comparison`."""

    def __init__(self, among: Comparison, winner: VariantResult, result: VariantResult) -> None:
        self.result, self.is_winner = result, result is winner
        self.comparison = among if self.is_winner else Comparison(replace(among.experiment, variants=[result]))

    @property
    def intervals(self) -> dict[str, Interval]:
        return self.comparison.intervals(self.result.id)
