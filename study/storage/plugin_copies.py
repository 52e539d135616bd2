"""A run's copies of its plug-in files, as they last ran. Nothing runs them unless the user names them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from search_spaces.common.errors import InputError
from search_spaces.common.files import write_atomically
from search_spaces.grid import Variant
from study.storage.records import SOURCE_NAMES, Manifest

PLUGINS = "plugins"


def places_of(plugins: Sequence[Path]) -> list[str]:
    """In the run folder. Files of one name get a folder each."""
    names = [path.name for path in plugins]
    return [
        f"{PLUGINS}/{name}" if names.count(name) == 1 else f"{PLUGINS}/{number}/{name}"
        for number, name in enumerate(names)
    ]


def keep_copies(run: Path, plugins: Sequence[Path], sources: Sequence[str]) -> None:
    """A copy that is replaced moves to plugins/earlier, as variants that have left the spec may have run with it."""
    for place, source in zip(places_of(plugins), sources, strict=True):
        path, content = run / place, source.encode()
        before = path.read_bytes() if path.exists() else None
        if before == content or path in plugins:
            continue
        if before is not None:
            name = f"{path.stem}-{hashlib.sha256(before).hexdigest()[:8]}{path.suffix}"
            write_atomically(run / PLUGINS / "earlier" / name, before)
        write_atomically(path, content)


def require_methods_as_they_ran(manifest: Manifest, variants: Sequence[Variant]) -> None:
    """Stored weights under edited code would give other answers, with no error."""
    from trainables.catalogue import catalogue  # deferred, as they load torch
    from trainables.extension import plugins, registry

    for variant in variants:
        for kind in ("backbone", "output", "ensemble"):
            name = getattr(variant, kind)
            method = registry.methods(kind).get(name)
            ran_with = manifest.variants[variant.id].definition.get(SOURCE_NAMES[kind])
            is_known = method is not None or name == "none" or (kind == "backbone" and name in catalogue().backbones)
            if not is_known or (ran_with and registry.is_built_in(method)):
                raise InputError(
                    f"the {kind} '{name}' is not built in. Give its file with --plugin, or register it first."
                )
            if plugins.version(kind, name) and not plugins.has_version(kind, name, ran_with):
                raise InputError(
                    f"the plug-in of the {kind} '{name}' has changed since the study ran. Give the one that it ran "
                    f"with, which a run keeps in {PLUGINS}/."
                )
