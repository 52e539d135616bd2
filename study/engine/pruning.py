"""When a trial is stopped for being behind. Both rules are Optuna's pruners, each with its own unit of progress."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import optuna

from analysis.records import Trial
from search_spaces.budget import REDUCTION, STEPS_IN_EPOCH
from trainables.messages import Step

PRUNE_AFTER_TRIALS, PRUNE_AFTER_PERCENT = 2, 20


class Median:
    """Stops a trial that is behind the median of the complete ones. Steps are percent of training."""

    spared = 0  # the first trials, which always run to their end

    def pruner(self) -> optuna.pruners.BasePruner:
        return optuna.pruners.MedianPruner(PRUNE_AFTER_TRIALS, PRUNE_AFTER_PERCENT)

    def step(self, reached: Step) -> int:
        return round(100 * reached.share)

    def remembered(self, trial: Trial) -> Mapping[str, float]:
        """What the pruner would have noted on an ended trial."""
        return {}


@dataclass(frozen=True)
class Halving(Median):
    """Asynchronous successive halving (Li et al., 2020). It needs scores that mean something early."""

    first_rung: int
    spared: int = 0

    def pruner(self) -> optuna.pruners.BasePruner:
        return optuna.pruners.SuccessiveHalvingPruner(self.first_rung, REDUCTION)

    def step(self, reached: Step) -> int:
        return round(STEPS_IN_EPOCH * reached.epochs)

    def remembered(self, trial: Trial) -> Mapping[str, float]:
        scores = dict(trial.curve)
        reached = itertools.takewhile(scores.__contains__, (self.first_rung * REDUCTION**n for n in itertools.count()))
        return {f"completed_rung_{rung}": scores[step] for rung, step in enumerate(reached)}
