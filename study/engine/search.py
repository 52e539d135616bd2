"""One variant's Optuna search. Its trials live in the run folder, and Optuna's study is rebuilt from them."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.trial import TrialState

from search_spaces.distributions import Choice, Distribution
from search_spaces.errors import InputError, suggest
from search_spaces.space import Space
from study.store import Json, Store

RANDOM_TRIALS = 5  # before TPE takes over
PRUNE_AFTER_TRIALS, PRUNE_AFTER_PERCENT = 2, 20
SAME_FAILURES, ANY_FAILURES = 3, 5  # with no success, end the search
ATTEMPTS = 30  # at drawing settings that are new
MEMORY = 200  # trials that the sampler and the pruner look at, so that a suggestion's cost stays bounded

optuna.logging.set_verbosity(optuna.logging.ERROR)


def _label(value: Any) -> Any:
    """Optuna's categories cannot be lists."""
    return json.dumps(value) if isinstance(value, list) else value


def _suggest(trial: optuna.Trial, name: str, distribution: Distribution) -> Any:
    if isinstance(distribution, Choice):
        labels = [_label(value) for value in distribution.values]
        return distribution.values[labels.index(trial.suggest_categorical(name, labels))]
    if distribution.whole:
        return trial.suggest_int(name, int(distribution.low), int(distribution.high), log=distribution.log)
    return trial.suggest_float(name, distribution.low, distribution.high, log=distribution.log)


def draw(trial: optuna.Trial, space: Space, conditional: Callable[..., Mapping[str, Any]] | None) -> Json:
    """All of one trial's settings. A plug-in's function draws first, and the spec's distributions give the rest."""
    own = {}
    try:
        for name, value in (conditional(trial) if conditional else {}).items():
            if name not in space.settings:
                raise InputError(f"'{name}' is no setting. {suggest(name, space.settings)}")
            own[name] = space.settings[name].check(value)
    except Exception as error:
        raise InputError(f"the search space '{space.conditional}' failed: {error}") from error
    drawn = {name: _suggest(trial, name, each) for name, each in space.searched.items() if name not in own}
    return space.defaults | drawn | own


def optuna_direction(sign: int) -> optuna.study.StudyDirection:
    return optuna.study.StudyDirection.MINIMIZE if sign > 0 else optuna.study.StudyDirection.MAXIMIZE


def frozen_trial(record: Mapping[str, Any]) -> optuna.trial.FrozenTrial:
    state = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}.get(record["state"], TrialState.FAIL)
    return optuna.trial.create_trial(
        state=state,
        value=None if state == TrialState.FAIL else record["value"],
        params=record["params"],
        distributions={name: json_to_distribution(text) for name, text in record["distributions"].items()},
        intermediate_values=dict(record["curve"]),
        user_attrs={"number": record["number"], "seconds": record["seconds"], "reason": record["reason"]},
    )


class Search:
    """`sign` is 1 if lower scores are better, else -1. A record's state is "running" until the trial ends."""

    def __init__(
        self, name: str, space: Space, sign: int, seed: int, store: Store, conditional: Callable[..., Any] | None
    ) -> None:
        self.name, self.space, self.sign, self.seed = name, space, sign, seed
        self.store, self.conditional = store, conditional
        self.records = store.trials(name)
        for record in self.records:  # the machine failed these, and this run may have another
            if record["state"] == "failed" and record.get("cause", "settings") != "settings":
                record.update(state="running", reason="")
        self.open = {record["number"]: record for record in self.records if record["state"] == "running"}
        self.best: Json | None = min(self._in_state("complete"), key=self._rank, default=None)
        self.used_up = len(self.records) >= space.size
        self._tried = {json.dumps(record["settings"], sort_keys=True) for record in self.records}
        self._study: optuna.Study | None = None
        self._held = 0  # trials in that study
        self._live: dict[int, optuna.Trial] = {}

    def _in_state(self, *states: str) -> list[Json]:
        return [record for record in self.records if record["state"] in states]

    def _rank(self, record: Json) -> tuple[float, int]:
        return self.sign * record["value"], record["number"]

    @property
    def hopeless(self) -> bool:
        if self.best:
            return False
        reasons = [record["reason"] for record in self._in_state("failed")]
        return len(reasons) >= (SAME_FAILURES if len(set(reasons)) == 1 else ANY_FAILURES)

    def can_ask(self, budget: int) -> bool:
        return len(self.records) < budget and not self.used_up and not self.hopeless

    def _optuna(self) -> optuna.Study:
        """Rebuilt when it has grown to twice MEMORY, from the best half and the latest half of that many."""
        if self._study is None or self._held >= 2 * MEMORY + len(self.open):
            pruner = optuna.pruners.MedianPruner(PRUNE_AFTER_TRIALS, PRUNE_AFTER_PERCENT)
            self._study = optuna.create_study(direction=optuna_direction(self.sign), pruner=pruner)
            best = sorted(self._in_state("complete"), key=self._rank)[: MEMORY // 2]
            kept = {each["number"]: each for each in [*best, *self._in_state("complete", "pruned")[-MEMORY // 2 :]]}
            self._study.add_trials(frozen_trial(kept[number]) for number in sorted(kept))
            self._held = len(kept) + len(self.open)
            for number, record in self.open.items():
                self._study.enqueue_trial(record["params"])
                self._live[number] = self._study.ask(frozen_trial(record).distributions)
                for step, score in record["curve"]:
                    self._live[number].report(score, step)
        return self._study

    def ask(self) -> Json | None:
        """The next trial, with settings that no earlier one had, or None if the space is used up."""
        study, number = self._optuna(), len(self.records)
        for attempt in range(ATTEMPTS + 1):
            seed = (self.seed + 1_000_003 * number + attempt) % 2**32
            # TPE keeps proposing its favourite in a small space, so later attempts are random.
            startup = RANDOM_TRIALS if attempt < 2 else 2**31
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=startup, constant_liar=True, seed=seed)
            forced = self.space.defaults if number == 0 else self._untried() if attempt == ATTEMPTS else None
            if forced:
                study.enqueue_trial(
                    {name: _label(forced[name]) for name in self.space.searched if name not in self._own}
                )
            trial = study.ask()
            self._held += 1
            settings = draw(trial, self.space, self.conditional)
            if (identity := json.dumps(settings, sort_keys=True)) not in self._tried:
                self._tried.add(identity)
                return self._open(number, trial, settings)
            study.tell(trial, state=TrialState.FAIL)
        self.used_up = True
        return None

    @cached_property
    def _own(self) -> set[str]:
        """The names that a plug-in's function draws, which must not be given the spec's defaults."""
        trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(self.seed)).ask()
        if self.conditional:
            self.conditional(trial)
        return set(trial.params)

    def _untried(self) -> Json | None:
        every = self.space.every() if self.space.size < float("inf") else iter(())
        return next((each for each in every if json.dumps(each, sort_keys=True) not in self._tried), None)

    def _open(self, number: int, trial: optuna.Trial, settings: Json) -> Json:
        record = {
            "number": number,
            "state": "running",
            "value": None,
            "seconds": 0.0,
            "reason": "",
            "settings": settings,
            "params": trial.params,
            "distributions": {name: distribution_to_json(each) for name, each in trial.distributions.items()},
            "curve": [],
        }
        self.store.save_trial(self.name, record)
        self.records.append(record)
        self.open[number], self._live[number] = record, trial
        self.used_up = len(self.records) >= self.space.size
        return record

    def should_prune(self, record: Json, share: float, score: float) -> bool:
        """Note an epoch's score. Steps are percent of training, so that fits of different lengths compare fairly."""
        self._optuna()
        step, trial = round(100 * share), self._live[record["number"]]
        if record["curve"] and step <= record["curve"][-1][0]:  # a retry passes this point again
            return False
        record["curve"].append([step, score])
        trial.report(score, step)
        return step < 100 and trial.should_prune()

    def tell(self, record: Json, state: str, **outcome: Any) -> Json | None:
        """End a trial. Returns the complete trial, this one or the former best, that is now beaten."""
        study = self._optuna()
        record.update(state=state, **outcome)
        if state == "pruned":
            record["value"] = self.sign * min(self.sign * score for _, score in record["curve"])
        self.store.save_trial(self.name, record)
        del self.open[record["number"]]
        trial = self._live.pop(record["number"])
        if state != "complete":
            study.tell(trial, state=TrialState.PRUNED if state == "pruned" else TrialState.FAIL)
            return None
        study.tell(trial, record["value"])
        ranked = sorted(filter(None, (self.best, record)), key=self._rank)
        self.best = ranked[0]
        return ranked[1] if len(ranked) > 1 else None
