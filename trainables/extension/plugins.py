"""Users' Python files. They travel as source text, so workers need no shared disk."""

import hashlib
import linecache
import sys
import traceback
import types
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from search_spaces.common.errors import InputError
from search_spaces.common.text import decode_text
from trainables.extension import registry
from trainables.extension.caller_methods import CallerMethod

_PREFIX = "study_plugin_"


@dataclass(frozen=True)
class Plugin:
    name: str
    source: str

    @classmethod
    def read(cls, path: Path) -> "Plugin":
        if not path.is_file():
            raise InputError(f"plugins: {path} does not exist.")
        return cls(path.name, decode_text(path.read_bytes(), path))

    @property
    def module(self) -> str:
        return _PREFIX + hashlib.sha256(self.source.encode()).hexdigest()[:16]


def load(paths: Sequence[Path]) -> tuple[Plugin, ...]:
    loaded = tuple(map(Plugin.read, paths))
    activate(loaded)
    return loaded


def activate(plugins: Sequence[Plugin | CallerMethod]) -> None:
    """Make these the only plug-in files of this process. One that is loaded already is not run again."""
    wanted = {plugin.module for plugin in plugins if isinstance(plugin, Plugin)}
    for name in [name for name in sys.modules if name.startswith(_PREFIX) and name not in wanted]:
        _unload(name)
    for plugin in plugins:
        if isinstance(plugin, CallerMethod):
            plugin.install()
        elif plugin.module not in sys.modules:
            _load(plugin)


def origin(method: object) -> str | None:
    """What identifies the version of the plug-in that defines a method, or None for any other method."""
    module = registry.module_of(method)
    return module if module.startswith(_PREFIX) else None


def _unload(module: str) -> None:
    registry.forget(module)
    del sys.modules[module]


def _load(plugin: Plugin) -> None:
    for kind in registry.METHOD_KINDS:
        registry.methods(kind)  # the built-in names come first, so that a clash is blamed on the plug-in
    module = sys.modules[plugin.module] = types.ModuleType(plugin.module)
    linecache.cache[plugin.name] = (len(plugin.source), None, plugin.source.splitlines(True), plugin.name)
    try:
        exec(compile(plugin.source, plugin.name, "exec"), module.__dict__)
    except Exception as error:
        _unload(plugin.module)
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == plugin.name]
        line = lines[-1] if lines else getattr(error, "lineno", "?")
        raise InputError(f"{plugin.name}, line {line}: {type(error).__name__}: {error}") from error
