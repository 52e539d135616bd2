"""The first trials of a search: where they start, and what variants of one network learn from each other's."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from analysis.records import Trial, best_trial
from search_spaces.augmentation import FAMILIES
from search_spaces.budget import FIRST_ROUND
from search_spaces.catalogue import Settings
from search_spaces.distributions import Range
from search_spaces.space import Space
from study.engine.variant_run import VariantRun

NEAR = (0.2, 0.33)  # the distance from the default, as a share of the range
RATES = ("lr", "head_lr")  # which matter most, and tend to be too low or too high together
# Trials 1 and 2 of a search for augmentation: the families that each leaves out.
LEFT_OUT_FAMILIES = {1: tuple(FAMILIES), 2: ("augment_rotate", "augment_zoom")}


def near_defaults(space: Space, seed: int, number: int) -> Settings:
    """The settings of trial 1 or 2.

    The two lie on opposite sides of the defaults, the higher rates first. Where augmentation is searched, they try
    that instead.
    """
    settings, searched = space.defaults, space.searched
    families = [name for name in LEFT_OUT_FAMILIES[number] if name in searched]
    if families:
        return settings | {name: searched[name].first(0.0) for name in families}
    rng = np.random.default_rng(seed)
    side = -1 if number == 1 else 1
    for name, distribution in searched.items():
        if isinstance(distribution, Range):
            direction = -1 if name in RATES else rng.choice([-1, 1])
            distance = rng.uniform(*NEAR)
            settings[name] = _moved(settings[name], side * direction * distance, distribution)
    return settings


def _moved(value: float, share: float, within: Range) -> float:
    """`value`, moved by a share of the range and kept inside it."""
    if within.log:
        value *= (within.high / within.low) ** share
    else:
        value += share * (within.high - within.low)
    value = float(np.clip(value, within.low, within.high))
    return round(value) if within.whole else value


class FirstRound:
    """Proposes each variant's first trials, and then the best settings of its siblings' first trials.

    Siblings have the same backbone and transfer, and are searched on the same rows. A variant waits until all of them
    have had their first round. So neither their order nor the timing of trials favours one, and a resumed run decides
    the same. Ensembles take no part, as their best rate is often far from its default.
    """

    def __init__(self, runs: Sequence[VariantRun], is_blocked: Callable[[VariantRun], bool]) -> None:
        """`is_blocked` tells whether a stage that a variant builds on has failed."""
        self.is_blocked, self.sign = is_blocked, runs[0].plan.sign
        families = defaultdict(list)
        for run in sorted(runs, key=lambda run: run.variant.id):
            if not run.parent:
                families[run.searched_fold, run.variant.backbone, run.variant.transfer].append(run)
        self._siblings = {
            run: [other for other in family if other is not run] for family in families.values() for run in family
        }

    def _is_over(self, run: VariantRun, budget: int) -> bool:
        if self.is_blocked(run):
            return True
        search = run.search
        if search is None or any(number < FIRST_ROUND for number in search.open):
            return False
        return not search.can_ask(min(budget, FIRST_ROUND))

    def _leader(self, runs: Sequence[VariantRun]) -> tuple[VariantRun, Trial] | None:
        """The variant that had the best first trial, and that trial."""
        entries = []
        for run in runs:
            best = best_trial((trial for trial in run.trials if trial.number < FIRST_ROUND), self.sign)
            if best:
                entries.append((run, best))
        return min(entries, key=lambda entry: entry[1].rank(self.sign)[:2], default=None)

    def must_wait(self, run: VariantRun, budget: int) -> bool:
        """Whether its next trial depends on first rounds that have not ended."""
        if run.parent or len(run.trials) != FIRST_ROUND:
            return False
        return not all(self._is_over(sibling, budget) for sibling in self._siblings[run])

    def proposal(self, run: VariantRun, number: int) -> Settings | None:
        """The settings of a trial that the sampler does not draw."""
        if run.parent or run.search is None or number > FIRST_ROUND:
            return None
        if number < FIRST_ROUND:
            return near_defaults(run.space, run.search.seed, number)
        leader = self._leader(self._siblings[run])
        if leader is None:
            return None
        sibling, trial = leader
        settings = run.space.defaults
        if not sibling.space.conditional:
            for name, distribution in run.space.searched.items():
                if sibling.space.searched.get(name) == distribution:
                    settings[name] = trial.settings[name]
        return settings
