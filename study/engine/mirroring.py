"""Keeps a study's mirror up to date from a thread, so that a slow or absent store never holds up a trial."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from search_spaces.common.errors import InputError
from study.engine.listener import Listener
from study.storage.mirror import Mirror
from study.storage.remote import Unreachable

ROUND_SECONDS = 2.0
BUSY_SHARE = 0.05  # of a core, at most, for looking through a large folder
LAST_SECONDS = 60.0  # that a finished study waits for an absent store
REMINDER_SECONDS = 600.0


class Mirroring:
    """Copies the run folder to its mirror, from a thread. `problem` says why the mirror is behind, if it is."""

    def __init__(self, mirror: Mirror, listener: Listener) -> None:
        self.mirror, self.listener = mirror, listener
        self.problem, self._said, self._refused = "", 0.0, False
        self._over = threading.Event()

    def _round(self) -> None:
        shown = self.mirror.remote.shown
        try:
            self.mirror.send_changes()
        except (Unreachable, OSError) as error:
            self._fall_behind(error)
        except InputError as error:
            self.problem, self._refused = str(error).rstrip("."), True
            self.listener.alert(f"Warning: {error}")
        else:
            if self.problem:
                self.listener.alert(f"The mirror {shown} is up to date again.")
            self.problem = ""

    def _fall_behind(self, error: Exception) -> None:
        is_news = not self.problem or time.monotonic() - self._said > REMINDER_SECONDS
        self.problem = f"the mirror {self.mirror.remote.shown} cannot be written ({error})"
        if is_news:
            self._said = time.monotonic()
            self.listener.alert(f"Warning: {self.problem}. The study goes on, and the copy will follow.")

    def _follow(self) -> None:
        spent = 0.0
        while not self._refused:
            pause = min(max(ROUND_SECONDS, spent / BUSY_SHARE), 5 * ROUND_SECONDS)
            if self._over.wait(pause):
                return
            began = time.thread_time()
            self._round()
            spent = time.thread_time() - began

    def attach(self) -> None:
        """Another study's mirror is refused here, before anything in the folder changes."""
        try:
            self.mirror.attach()
        except Unreachable as error:
            self._fall_behind(error)

    @contextmanager
    def following(self) -> Iterator[None]:
        thread, patience = threading.Thread(target=self._follow, daemon=True), 0.0
        thread.start()
        try:
            yield
            patience = LAST_SECONDS  # a study that is interrupted tries only once
        finally:
            self._over.set()
            thread.join()
            deadline = time.monotonic() + patience
            while not self._refused:
                self._round()
                if not self.problem or time.monotonic() > deadline:
                    break
                time.sleep(ROUND_SECONDS)
            if not self.problem:
                with suppress(Unreachable, InputError, OSError):  # all results are there
                    self.mirror.send_changes()
                    self.mirror.beat(running=False)
