"""Notices that Ray has died under the driver. Ray itself would wait for ever, or end the process with no word."""

import os
import socket
import threading
from collections.abc import Callable
from typing import Any

from search_spaces.common.errors import StudyStopped

LOOK_SECONDS = 1.0
SILENT_LOOKS = 8  # with no answer at all. A refusal counts at once.
GRACE_SECONDS = 25.0  # for the driver to leave Ray by itself. Ray ends it 60 seconds after the head has died.
CAUSE = "The machine may have run out of memory: lower resources.max_concurrent"


class RayFailed(StudyStopped):
    """Ray did not start, or died."""


class HeadDied(RayFailed):
    """The driver may now be stuck inside Ray, so this is never tried again in the same process."""


class Watchdog(threading.Thread):
    """Knocks at the ports of the driver's own node and of the head. `death` says which has stopped."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.death: RayFailed | None = None
        self._ports: dict[str, tuple[str, int]] = {}
        self._over = threading.Event()
        self._clean_up: Callable[[], None] = lambda: None

    def watch(self, clean_up: Callable[[], None]) -> None:
        """`clean_up` is called if the driver is stuck inside Ray, and the process must be ended from here."""
        import ray

        node: Any = ray._private.worker._global_node
        host, _, port = node.gcs_address.rpartition(":")
        self._ports = {
            "head": (host.strip("[]"), int(port)),
            "node on this machine": (node.node_ip_address, node.node_manager_port),
        }
        self._clean_up = clean_up
        self.start()

    def stop(self) -> None:
        self._over.set()

    def check(self) -> None:
        if self.death:
            raise self.death

    def look(self) -> list[str]:
        """Sets `death` if a port is closed, and returns the parts that gave no answer."""
        silent = []
        for part, address in self._ports.items():
            try:
                socket.create_connection(address, timeout=2).close()
            except ConnectionRefusedError:
                kind = HeadDied if part == "head" else RayFailed
                self.death = kind(f"Ray's {part} has died. {CAUSE}")
                break
            except OSError:
                silent.append(part)
        return silent

    def run(self) -> None:
        misses = 0
        while not self.death:
            if self._over.wait(LOOK_SECONDS):
                return
            silent = self.look()
            misses = misses + 1 if silent else 0
            if misses == SILENT_LOOKS:
                self.death = RayFailed(f"Ray's {silent[0]} no longer answers")
        if not self._over.wait(GRACE_SECONDS):
            os.write(2, f"\nStopped: {self.death}. No finished trial is lost, and the same command resumes.\n".encode())
            self._clean_up()
            os._exit(1)
