"""A run's copies of its plug-in files, as they last ran. Nothing runs them unless the user names them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from search_spaces.common.files import write_atomically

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
