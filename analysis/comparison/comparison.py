"""The analysis of one experiment, each part computed once and when it is first asked for."""

from functools import cached_property

import pandas as pd

from analysis.comparison.effects import effects_table
from analysis.comparison.intervals import BootstrapScores
from analysis.comparison.subgroups import neglect_notes, subgroup_table
from analysis.comparison.summary import summarise
from analysis.comparison.verdict import Decision, decide
from analysis.experiment import Experiment, VariantResult


class Comparison:
    """The tables that the page, the terminal and the files all show."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.resampled = experiment, BootstrapScores(experiment)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return summarise(self.experiment)

    @cached_property
    def verdict(self) -> Decision:
        return decide(self.experiment, self.resampled)

    @cached_property
    def effects(self) -> pd.DataFrame:
        return effects_table(self.experiment, self.resampled)

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        return subgroup_table(self.experiment)

    @property
    def winner(self) -> VariantResult | None:
        return self.resampled.variants.get(self.verdict.winner or "")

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
            own.errors.mean() > 0.96 * baseline[fold].errors.mean()
            for fold, own in self.winner.scored("validation").items()
        )
