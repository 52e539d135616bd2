"""The lock by which one command at a time writes a run folder, and by which readers know that it runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLease, Timeout

from search_spaces.common import locks, machine
from search_spaces.common.errors import InputError, StudyStopped
from search_spaces.common.files import write_atomically

LEASE, WRITER = ".lease", ".writer"
CLOCK_SECONDS = 30  # by which a reader's clock may differ from the writer's


class RunLock:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lease: SoftFileLease | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        lease = locks.lease(self.folder / LEASE)
        self._acquire(lease)
        try:
            self._lease = lease
            write_atomically(self.folder / WRITER, machine.process_mark().encode())
            yield
        finally:
            if not self.is_lost:
                (self.folder / WRITER).unlink(missing_ok=True)
            self._lease = None
            lease.release()

    def _acquire(self, lease: SoftFileLease) -> None:
        """A holder that died on another node could not say so. This waits until it shows life, or its lease ends."""
        first_beat, deadline = self._last_beat(), time.monotonic() + locks.LEASE_SECONDS + 5 * locks.BEAT_SECONDS
        while time.monotonic() < deadline:
            with suppress(Timeout):
                lease.acquire(timeout=locks.BEAT_SECONDS)
                return
            if self._last_beat() not in (first_beat, None):
                break
        raise InputError(f"{self.folder}: another `study run` is using this folder. Wait, or stop it.")

    def _last_beat(self) -> float | None:
        """NFS looks at a file's time anew only when the file is opened."""
        try:
            with (self.folder / LEASE).open("rb"):
                return (self.folder / LEASE).stat().st_mtime
        except (FileNotFoundError, PermissionError):
            return None

    @property
    def is_lost(self) -> bool:
        return self._lease is not None and self._lease.compromise is not None

    def check(self) -> None:
        """Stops a holder that stood still for so long that another has taken its place."""
        if self.is_lost:
            raise StudyStopped(f"its lock on {self.folder} is gone, so another command may be writing there")

    def is_taken(self) -> bool:
        """By any process. It writes nothing, so readers do not disturb each other."""
        beat = self._last_beat()
        if beat is None or time.time() - beat > locks.LEASE_SECONDS + CLOCK_SECONDS:
            return False
        try:
            return not machine.has_ended((self.folder / WRITER).read_text())
        except OSError:  # its holder is just starting or ending
            return True
