"""Temporary folders for patients' data, which do not outlast a killed process for long."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from search_spaces.common import machine

PREFIX = "uq-study-"


@contextmanager
def private_folder(base: Path | None = None) -> Iterator[Path]:
    """In `base`, or the system's folder for such files. It also clears those of processes that were killed."""
    base = base or Path(tempfile.gettempdir())
    for old in base.glob(f"{PREFIX}*"):
        with suppress(OSError, ValueError):
            if machine.has_ended((old / "owner").read_text()):
                shutil.rmtree(old, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=base, ignore_cleanup_errors=True) as folder:
        Path(folder, "owner").write_text(machine.process_mark())
        yield Path(folder)
