"""When a trial is stopped for being behind. Both rules are Optuna's pruners, each with its own unit of progress."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import optuna

from analysis.records import Trial
from search_spaces.budget import REDUCTION, STEPS_IN_EPOCH
from trainables.messages import Step

PRUNE_AFTER_TRIALS, PRUNE_AFTER_PERCENT = 2, 20


class PruningRule(ABC):
    """An Optuna pruner, and the unit in which it is told a trial's progress."""

    spared = 0  # the first trials, which always run to their end

    @abstractmethod
    def pruner(self) -> optuna.pruners.BasePruner: ...

    @abstractmethod
    def step(self, reached: Step) -> int: ...

    def remembered(self, trial: Trial) -> Mapping[str, float]:
        """What the pruner would have noted on an ended trial."""
        return {}


class Median(PruningRule):
    """Stops a trial that is behind the median of the complete ones. Steps are percent of training."""

    def pruner(self) -> optuna.pruners.BasePruner:
        return optuna.pruners.MedianPruner(PRUNE_AFTER_TRIALS, PRUNE_AFTER_PERCENT)

    def step(self, reached: Step) -> int:
        return round(100 * reached.share)


@dataclass(frozen=True)
class Halving(PruningRule):
    """Asynchronous successive halving (Li et al., 2020). It needs scores that mean something early."""

    first_rung: int
    spared: int = 0

    def pruner(self) -> optuna.pruners.BasePruner:
        return optuna.pruners.SuccessiveHalvingPruner(self.first_rung, REDUCTION)

    def step(self, reached: Step) -> int:
        return round(STEPS_IN_EPOCH * reached.epochs)

    def remembered(self, trial: Trial) -> Mapping[str, float]:
        scores = dict(trial.curve)
        noted: dict[str, float] = {}
        step = self.first_rung
        while step in scores:
            noted[f"completed_rung_{len(noted)}"] = scores[step]
            step *= REDUCTION
        return noted
