"""One trial's settings, drawn by Optuna from a search space."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import optuna

from search_spaces.catalogue import Settings
from search_spaces.common.errors import InputError, suggest
from search_spaces.distributions import Choice, Distribution
from search_spaces.space import Space

optuna.logging.set_verbosity(optuna.logging.ERROR)


def as_category(value: Any) -> Any:
    """Optuna's categories cannot be lists."""
    return json.dumps(value) if isinstance(value, list) else value


def _suggest(draft: optuna.Trial, name: str, distribution: Distribution) -> Any:
    if isinstance(distribution, Choice):
        labels = [as_category(value) for value in distribution.values]
        return distribution.values[labels.index(draft.suggest_categorical(name, labels))]
    if distribution.whole:
        return draft.suggest_int(name, int(distribution.low), int(distribution.high), log=distribution.log)
    return draft.suggest_float(name, distribution.low, distribution.high, log=distribution.log)


def draw(draft: optuna.Trial, space: Space, conditional: Callable[..., Mapping[str, Any]] | None) -> Settings:
    """All of one trial's settings. A plug-in's function draws first, and the spec's distributions give the rest."""
    own = {}
    try:
        for name, value in (conditional(draft) if conditional else {}).items():
            if name not in space.settings:
                raise InputError(f"'{name}' is no setting. {suggest(name, space.settings)}")
            own[name] = space.settings[name].check(value)
    except Exception as error:
        raise InputError(f"the search space '{space.conditional}' failed: {error}") from error
    drawn = {
        name: _suggest(draft, name, distribution) for name, distribution in space.searched.items() if name not in own
    }
    return space.defaults | drawn | own
