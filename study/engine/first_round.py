"""The first trials of a search: where they start, what siblings learn from them, and who stops after them."""

import math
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
# Trials 1 and 2 of a search for augmentation: every family, and those that leave angles and sizes alone.
TRIED_FAMILIES = {1: tuple(FAMILIES), 2: ("augment_shift", "augment_light")}
LEAD = 0.05  # of the leader's error, which the rest of a search might make up
STANDARD_ERRORS = 2.5


def near_defaults(space: Space, seed: int, number: int) -> Settings:
    """Trials 1 and 2 lie on opposite sides of the defaults, the higher rates first, unless they try augmentation."""
    if families := {name: space.searched[name].first(1.0) for name in TRIED_FAMILIES[number] if name in space.searched}:
        return space.defaults | families
    rng, settings = np.random.default_rng(seed), space.defaults
    for name, each in space.searched.items():
        if isinstance(each, Range):
            move = (-1) ** number * (-1 if name in RATES else rng.choice([-1, 1])) * rng.uniform(*NEAR)
            value = (
                settings[name] * (each.high / each.low) ** move
                if each.log
                else settings[name] + move * (each.high - each.low)
            )
            value = float(np.clip(value, each.low, each.high))
            settings[name] = round(value) if each.whole else value
    return settings


def is_clearly_behind(own: Trial, leader: Trial, sign: int) -> bool:
    """By more than LEAD, and by STANDARD_ERRORS more, from paired scores on the same parts of the validation rows."""
    if not own.part_scores or len(own.part_scores) != len(leader.part_scores):
        return False
    differences = np.subtract(own.part_scores, leader.part_scores)
    error = abs(leader.value) if sign > 0 else 1 - leader.value
    noise = differences.std(ddof=1) / math.sqrt(len(differences))
    return bool(sign * (own.value - leader.value) > LEAD * error + STANDARD_ERRORS * noise)


class FirstRound:
    """All that it decides comes from the first trials alone, once everyone concerned has had them.

    So neither the order of the variants nor the timing of trials favours one, and a resumed run decides the same.
    """

    def __init__(self, runs: Sequence[VariantRun], is_blocked: Callable[[VariantRun], bool]) -> None:
        """`is_blocked` tells whether a stage that a variant builds on has failed."""
        self.is_blocked, self.plan = is_blocked, runs[0].plan
        self._fields: dict[int, list[VariantRun]] = {}  # the variants that are searched on the same rows
        for run in sorted(runs, key=lambda run: run.variant.id):
            if not run.parent:
                self._fields.setdefault(run.searched_fold, []).append(run)
                run.standing = "undecided" if self.plan.spec.protocol.racing else "on"

    def _is_over(self, run: VariantRun, budget: int) -> bool:
        search = run.search
        ended = search and all(number >= FIRST_ROUND for number in search.open)
        return bool(search and ended and not search.can_ask(min(budget, FIRST_ROUND))) or self.is_blocked(run)

    def _best(self, run: VariantRun) -> Trial | None:
        return best_trial((trial for trial in run.trials if trial.number < FIRST_ROUND), self.plan.sign)

    def _leader(self, runs: Sequence[VariantRun]) -> tuple[VariantRun, Trial] | None:
        entries = [(run, best) for run in runs if (best := self._best(run))]
        return min(entries, key=lambda entry: self.plan.sign * entry[1].value, default=None)

    def _siblings(self, run: VariantRun) -> list[VariantRun]:
        def network(each: VariantRun) -> tuple[str, str]:
            return each.variant.backbone, each.variant.transfer

        field = self._fields[run.searched_fold] if run.starts_near_defaults else []
        return [other for other in field if other is not run and network(other) == network(run)]

    def must_wait(self, run: VariantRun, budget: int) -> bool:
        """Whether its next trial depends on first rounds that have not ended."""
        if len(run.trials) != FIRST_ROUND:
            return False
        return run.standing == "undecided" or not all(self._is_over(each, budget) for each in self._siblings(run))

    def proposal(self, run: VariantRun, number: int) -> Settings | None:
        """The settings of a trial that the sampler does not draw."""
        if not (run.starts_near_defaults and run.search):
            return None
        if number < FIRST_ROUND:
            return near_defaults(run.space, run.search.seed, number)
        if number > FIRST_ROUND or not (leader := self._leader(self._siblings(run))):
            return None
        sibling, trial = leader
        alike = [name for name, each in run.space.searched.items() if sibling.space.searched.get(name) == each]
        return run.space.defaults | {name: trial.settings[name] for name in alike if not sibling.space.conditional}

    def race(self, budget: int) -> list[VariantRun]:
        """Settle each standing that can be settled now. Returns the variants that this stops."""
        stopped = []
        for field in self._fields.values():
            if field[0].standing != "undecided" or not all(self._is_over(run, budget) for run in field):
                continue
            leader = self._leader(field)
            for run in field:
                own, run.standing = self._best(run), "on"
                # Work that was done before racing was asked for, or before a better variant joined, is kept.
                went_on = len(run.trials) > FIRST_ROUND or any(
                    model.key in run.folder.stages for model in filter(None, map(run.best_model, run.folds[1:]))
                )
                if own and leader and not went_on and is_clearly_behind(own, leader[1], self.plan.sign):
                    run.standing = "stopped"
                    stopped.append(run)
        return stopped
