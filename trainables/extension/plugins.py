"""Users' Python files. They travel as source text, so workers need no shared disk."""

import functools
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
from trainables.extension.registry import PLUGIN_PREFIX
from trainables.extension.versions import method_version

_sources: dict[str, str] = {}  # of the loaded files, by module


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
        return PLUGIN_PREFIX + hashlib.sha256(self.source.encode()).hexdigest()[:16]


def load(paths: Sequence[Path]) -> tuple[Plugin, ...]:
    loaded = tuple(map(Plugin.read, paths))
    activate(loaded)
    return loaded


def activate(plugins: Sequence[Plugin | CallerMethod]) -> None:
    """Make these the only plug-in files of this process. One that is loaded already is not run again."""
    wanted = {plugin.module for plugin in plugins if isinstance(plugin, Plugin)}
    for name in set(_sources) - wanted:
        _unload(name)
    for plugin in plugins:
        if isinstance(plugin, CallerMethod):
            plugin.install()
        elif plugin.module not in _sources:
            _load(plugin)


def version(kind: str, name: str | None) -> str | None:
    """Of a method that a plug-in file defines, and None for any other."""
    source = _sources.get(registry.module_of(registry.methods(kind).get(name or "")))
    return None if source is None else _version(source, name)


def has_version(kind: str, name: str, stored: str | None) -> bool:
    """`stored` may also be the version of its whole file."""
    return stored in (version(kind, name), registry.module_of(registry.methods(kind).get(name)))


_version = functools.lru_cache(maxsize=256)(method_version)


def _unload(module: str) -> None:
    registry.forget(module)
    del sys.modules[module], _sources[module]


def _load(plugin: Plugin) -> None:
    _sources[plugin.module] = plugin.source
    module = sys.modules[plugin.module] = types.ModuleType(plugin.module)
    linecache.cache[plugin.name] = (len(plugin.source), None, plugin.source.splitlines(True), plugin.name)
    try:
        exec(compile(plugin.source, plugin.name, "exec"), module.__dict__)
    except Exception as error:
        _unload(plugin.module)
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == plugin.name]
        line = lines[-1] if lines else getattr(error, "lineno", "?")
        raise InputError(f"{plugin.name}, line {line}: {type(error).__name__}: {error}") from error
