"""The settings' importance, on real searches of a function whose answer is known."""

import numpy as np
import optuna
from optuna.distributions import distribution_to_json

from analysis.records import Trial
from analysis.report.searches import FEWEST_FOR_IMPORTANCES, importances


def search(seed):
    """The second of four settings matters five times as much as the others."""
    rng = np.random.default_rng(seed)
    best = rng.uniform(0, 1, 4)

    def score(trial):
        drawn = np.array([trial.suggest_float(name, 0, 1) for name in "abcd"])
        return np.dot([0.2, 1, 0.2, 0.2], (drawn - best) ** 2) + rng.normal(0, 0.01)

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=4))
    study.optimize(score, n_trials=FEWEST_FOR_IMPORTANCES)
    spaces = {name: distribution_to_json(space) for name, space in study.trials[0].distributions.items()}
    return [
        Trial(
            number=own.number, settings={}, state="complete", value=own.value, params=own.params, distributions=spaces
        )
        for own in study.trials
    ]


def test_the_setting_that_matters_is_usually_named_first():
    named = [next(iter(importances(search(seed), 1))) for seed in range(100, 140)]
    assert named.count("b") >= 28


def test_too_few_trials_give_no_importance():
    assert importances(search(0)[:-1], 1) == {}
