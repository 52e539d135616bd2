"""Methods by name. Built-in ones and those of plug-ins are registered the same way."""

import importlib
from collections import ChainMap
from collections.abc import Callable
from typing import Any, TypeVar

from search_spaces.common.errors import InputError, suggest

T = TypeVar("T")

METHOD_KINDS = ("backbone", "pretraining", "output", "ensemble")
_BASES = {
    "output": "study.Output",
    "pretraining": "study.Pretraining",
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
PLUGIN_PREFIX = "study_plugin_"  # of the module that a plug-in file runs as
OWN_PACKAGES = ("analysis", "search_spaces", "study", "trainables")
# Outputs, pre-trainings and ensembles all name blocks of `search`, so they share one set of names.
_BLOCKS = ("output", "pretraining", "ensemble")
# A name is looked for in the spec's plug-in files, then among what the caller has registered, and then the built-in.
_OF_PLUGINS, _OF_THE_CALLER, _OF_THE_PACKAGE = range(3)
_methods: dict[str, ChainMap[str, Any]] = {kind: ChainMap({}, {}, {}) for kind in _BUILT_IN}


def register(kind: str, name: str) -> Callable[[T], T]:
    """A decorator that gives a backbone, pretraining, output, ensemble, reader or space its name in specs."""
    if kind not in _methods:
        raise InputError(f"'{kind}' cannot be registered. {suggest(kind, _methods)}")
    if not name or name in ("none", "space") or name != name.lower() or not name.replace("-", "_").isidentifier():
        raise InputError(f"'{name}' cannot name a {kind}. Use lower-case letters, digits, _ and -.")

    def add(method: T) -> T:
        if kind in _BLOCKS and not (
            isinstance(method, type) and hasattr(method, "tasks") and hasattr(method, "settings")
        ):
            raise InputError(f"the {kind} '{name}' must be a subclass of {_BASES[kind]}.")
        if not callable(method) or (hasattr(method, "state_dict") and not isinstance(method, type)):
            raise InputError(
                f"the {kind} '{name}' must be a class or a function, not an instance: each fit makes its own."
            )
        _refuse_a_taken_name(kind, name, method)
        _methods[kind].maps[_layer_of(method)][name] = method
        return method

    return add


def _layer_of(method: object) -> int:
    if module_of(method).startswith(PLUGIN_PREFIX):
        return _OF_PLUGINS
    return _OF_THE_PACKAGE if is_built_in(method) else _OF_THE_CALLER


def _refuse_a_taken_name(kind: str, name: str, method: object) -> None:
    """A file may be both imported and listed in a spec, so a plug-in does not clash with the caller's method."""
    for other in _BLOCKS if kind in _BLOCKS else (kind,):
        layers = (_methods[other] if is_built_in(method) else methods(other)).maps
        for taken in filter(None, (layers[_layer_of(method)].get(name), layers[_OF_THE_PACKAGE].get(name))):
            gives_way = other == kind and is_built_in(taken) and getattr(taken, "replaceable", False)
            if not gives_way and module_of(taken) != module_of(method):
                raise InputError(f"the {other} '{name}' exists already. Give yours another name.")


def install(kind: str, name: str, method: object) -> None:
    """A method that the driver's caller registered."""
    methods(kind).maps[_OF_THE_CALLER][name] = method


def methods(kind: str) -> ChainMap[str, Any]:
    for module in _BUILT_IN[kind]:
        importlib.import_module(module)
    return _methods[kind]


def module_of(method: object) -> str:
    return getattr(method, "__module__", "")


def is_built_in(method: object) -> bool:
    return module_of(method).partition(".")[0] in OWN_PACKAGES


def forget(module: str) -> None:
    """Remove all that a module registered."""
    for named in (layer for layers in _methods.values() for layer in layers.maps):
        for name in [name for name, method in named.items() if module_of(method) == module]:
            del named[name]
