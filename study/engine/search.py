"""One variant's Optuna search. Its trials live in the run folder, and Optuna's study is rebuilt from them."""

import json
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import optuna
from optuna.distributions import distribution_to_json
from optuna.trial import TrialState

from analysis.records import Trial, best_trial
from search_spaces.catalogue import Settings
from search_spaces.space import Space
from study.engine.pruning import PruningRule
from study.planning.draw import as_category, draw
from study.storage.run_folder import RunFolder
from trainables.messages import Step

RANDOM_TRIALS = 5  # before TPE takes over, in a search that does not start near the defaults

SAME_FAILURES, ANY_FAILURES = 3, 5  # with no success, end the search
ATTEMPTS = 30  # at drawing settings that are new
MEMORY = 200  # trials that the sampler and the pruner look at, so that a suggestion's cost stays bounded


def optuna_direction(sign: int) -> optuna.study.StudyDirection:
    return optuna.study.StudyDirection.MINIMIZE if sign > 0 else optuna.study.StudyDirection.MAXIMIZE


class Search:
    """One variant's Optuna search, stored as trial records.

    `sign` is 1 if lower scores are better, else -1. A trial is our record, and a draft is Optuna's live one.
    """

    def __init__(
        self,
        name: str,
        space: Space,
        sign: int,
        seed: int,
        folder: RunFolder,
        conditional: Callable[..., Any] | None,
        pruning: PruningRule,
        first_trials: int = RANDOM_TRIALS,
    ) -> None:
        self.pruning, self.first_trials = pruning, first_trials
        self.name, self.space, self.sign, self.seed = name, space, sign, seed
        self.folder, self.conditional = folder, conditional
        self.trials = folder.trials(name)
        for trial in self.trials:  # the machine failed these, and this run may have another
            if trial.state == "failed" and trial.cause != "settings":
                trial.state, trial.reason = "running", ""
        self.open = {trial.number: trial for trial in self._in_state("running")}
        self.best = best_trial(self.trials, sign)
        self.used_up = len(self.trials) >= space.size
        self._tried = {json.dumps(trial.settings, sort_keys=True) for trial in self.trials}
        self._study: optuna.Study | None = None
        self._held = 0  # trials in that study
        self._live: dict[int, optuna.Trial] = {}

    def _in_state(self, *states: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.state in states]

    def _rank(self, trial: Trial) -> tuple[float, float, int]:
        return trial.rank(self.sign)

    @property
    def hopeless(self) -> bool:
        if self.best:
            return False
        reasons = [trial.reason for trial in self._in_state("failed")]
        return len(reasons) >= (SAME_FAILURES if len(set(reasons)) == 1 else ANY_FAILURES)

    def can_ask(self, budget: int) -> bool:
        return len(self.trials) < budget and not self.used_up and not self.hopeless

    def _optuna(self) -> optuna.Study:
        """Rebuilt when it has grown to twice MEMORY, from the best half and the latest half of that many."""
        if self._study is None or self._held >= 2 * MEMORY + len(self.open):
            self._study = optuna.create_study(direction=optuna_direction(self.sign), pruner=self.pruning.pruner())
            best = sorted(self._in_state("complete"), key=self._rank)[: MEMORY // 2]
            kept = {
                past.number: past for past in [*best, *self._in_state("complete", "pruned", "failed")[-MEMORY // 2 :]]
            }
            # Spared trials that lost would still set the pace early on, which is where they were ahead.
            pacemaker = best_trial((past for past in self.trials if past.number < self.pruning.spared), self.sign)
            for number in sorted(kept):
                ended = kept[number].for_optuna()
                if number >= self.pruning.spared or kept[number] is pacemaker:
                    ended.system_attrs = dict(self.pruning.remembered(kept[number]))
                self._study.add_trial(ended)
            self._held = len(kept) + len(self.open)
            for number, trial in self.open.items():
                self._study.enqueue_trial(trial.params)
                self._live[number] = self._study.ask(trial.for_optuna().distributions)
                for step, score in trial.curve:
                    self._live[number].report(score, step)
                    self._live[number].should_prune()  # which makes the pruner take note
        return self._study

    def ask(self, proposal: Callable[[int], Settings | None] = lambda number: None) -> Trial | None:
        """The next trial, with settings that no earlier one had, or None if the space is used up.

        Trial 0 has the defaults. For any other, `proposal` may give settings to try before the sampler's.
        """
        study, taken = self._optuna(), {trial.number for trial in self.trials}
        number = min(set(range(len(taken) + 1)) - taken)  # a damaged record leaves a gap
        for attempt in range(ATTEMPTS + 1):
            seed = (self.seed + 1_000_003 * number + attempt) % 2**32
            # TPE keeps proposing its favourite in a small space, so later attempts are random.
            startup = self.first_trials if attempt < 2 else 2**31
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=startup, constant_liar=True, seed=seed)
            forced = None
            if number == 0:
                forced = self.space.defaults
            elif attempt == 0:
                forced = proposal(number)
            elif attempt == ATTEMPTS:
                forced = self._untried()
            if forced:
                study.enqueue_trial(
                    {name: as_category(forced[name]) for name in self.space.searched if name not in self._own}
                )
            draft = study.ask()
            self._held += 1
            settings = draw(draft, self.space, self.conditional)
            identity = json.dumps(settings, sort_keys=True)
            if identity not in self._tried:
                self._tried.add(identity)
                return self._open(number, draft, settings)
            study.tell(draft, state=TrialState.FAIL)
        self.used_up = True
        return None

    @cached_property
    def _own(self) -> set[str]:
        """The names that a plug-in's function draws, which must not be given the spec's defaults."""
        draft = optuna.create_study(sampler=optuna.samplers.RandomSampler(self.seed)).ask()
        if self.conditional:
            self.conditional(draft)
        return set(draft.params)

    def _untried(self) -> Settings | None:
        every = self.space.every() if self.space.size < float("inf") else iter(())
        return next((settings for settings in every if json.dumps(settings, sort_keys=True) not in self._tried), None)

    def _open(self, number: int, draft: optuna.Trial, settings: Settings) -> Trial:
        distributions = {name: distribution_to_json(distribution) for name, distribution in draft.distributions.items()}
        trial = Trial(number=number, settings=settings, params=draft.params, distributions=distributions)
        self.folder.save_trial(self.name, trial)
        self.trials.append(trial)
        self.open[number], self._live[number] = trial, draft
        self.used_up = len(self.trials) >= self.space.size
        return trial

    def should_prune(self, trial: Trial, reached: Step, score: float) -> bool:
        """Note a score on the way, and tell whether the trial is behind."""
        self._optuna()
        step, draft = self.pruning.step(reached), self._live[trial.number]
        if trial.curve and step <= trial.curve[-1][0]:  # a retry passes this point again
            return False
        trial.curve.append((step, score))
        draft.report(score, step)
        return draft.should_prune() and round(100 * reached.share) < 100 and trial.number >= self.pruning.spared

    def tell(self, trial: Trial, state: str, **outcome: Any) -> Trial | None:
        """End a trial. Returns the complete trial, this one or the former best, that is now beaten."""
        study = self._optuna()
        for name, value in {"state": state, "ended": time.time(), **outcome}.items():
            setattr(trial, name, value)
        if state == "pruned":
            trial.value = self.sign * min(self.sign * score for _, score in trial.curve)
        self.folder.save_trial(self.name, trial)
        del self.open[trial.number]
        draft = self._live.pop(trial.number)
        if trial.number < self.pruning.spared:
            self._study = None
        if state != "complete":
            study.tell(draft, state=TrialState.PRUNED if state == "pruned" else TrialState.FAIL)
            return None
        study.tell(draft, trial.value)
        ranked = sorted(filter(None, (self.best, trial)), key=self._rank)
        self.best = ranked[0]
        return ranked[1] if len(ranked) > 1 else None
