"""Methods by name. Built-in ones and those of plug-ins are registered the same way."""

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

from search_spaces.common.errors import InputError, suggest

T = TypeVar("T")

METHOD_KINDS = ("backbone", "pretraining", "output", "ensemble")
_BASES = {
    "output": "study.Output",
    "pretraining": "trainables.pretraining.base.Pretraining",
    "ensemble": "study.Ensemble",
}
_BUILT_IN = {
    "backbone": ("trainables.models.backbones",),
    "pretraining": ("trainables.pretraining",),
    "output": ("trainables.outputs",),
    "ensemble": ("trainables.ensembles",),
    "reader": (),  # `study.data` registers its own
    "space": (),
}
_methods: dict[str, dict[str, Any]] = {kind: {} for kind in _BUILT_IN}


def register(kind: str, name: str) -> Callable[[T], T]:
    """A decorator that gives a backbone, pretraining, output, ensemble, reader or space its name in specs."""
    if kind not in _methods:
        raise InputError(f"'{kind}' cannot be registered. {suggest(kind, _methods)}")
    if not name or name in ("none", "space") or name != name.lower() or not name.replace("-", "_").isidentifier():
        raise InputError(f"'{name}' cannot name a {kind}. Use lower-case letters, digits, _ and -.")

    def add(method: T) -> T:
        # Outputs, pre-trainings and ensembles all name blocks of `search`, so they share one set of names.
        blocks = ("output", "pretraining", "ensemble")
        if kind in blocks and not (
            isinstance(method, type) and hasattr(method, "tasks") and hasattr(method, "settings")
        ):
            raise InputError(f"the {kind} '{name}' must be a subclass of {_BASES[kind]}.")
        if not callable(method) or (hasattr(method, "state_dict") and not isinstance(method, type)):
            raise InputError(
                f"the {kind} '{name}' must be a class or a function, not an instance: each fit makes its own."
            )
        for other in blocks if kind in blocks else (kind,):
            if name in _methods[other] and module_of(_methods[other][name]) != module_of(method):
                raise InputError(f"the {other} '{name}' exists already. Give yours another name.")
        _methods[kind][name] = method
        return method

    return add


def methods(kind: str) -> dict[str, Any]:
    for module in _BUILT_IN[kind]:
        importlib.import_module(module)
    return _methods[kind]


def module_of(method: object) -> str:
    return getattr(method, "__module__", "")


def forget(module: str) -> None:
    """Remove all that a module registered."""
    for named in _methods.values():
        for name in [name for name, method in named.items() if module_of(method) == module]:
            del named[name]
