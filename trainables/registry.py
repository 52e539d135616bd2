"""Methods by name. Built-in ones and those of plug-ins are registered the same way."""

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

from search_spaces.errors import InputError, suggest

T = TypeVar("T")

_BUILT_IN = {
    "backbone": ("trainables.backbones",),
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
        for other in blocks if kind in blocks else (kind,):
            if name in _methods[other] and _methods[other][name].__module__ != getattr(method, "__module__", None):
                raise InputError(f"the {other} '{name}' exists already. Give yours another name.")
        _methods[kind][name] = method
        return method

    return add


def methods(kind: str) -> dict[str, Any]:
    for module in _BUILT_IN[kind]:
        importlib.import_module(module)
    return _methods[kind]


def forget(module: str) -> None:
    """Remove all that a module registered."""
    for named in _methods.values():
        for name in [name for name, method in named.items() if method.__module__ == module]:
            del named[name]
