"""A request to stop soon, with as little as possible lost, as before a Slurm job's time is up."""

import math
import time
from dataclasses import dataclass

from search_spaces.common.errors import StudyStopped


class Paused(StudyStopped):
    """The study stopped on request."""


@dataclass
class Pause:
    deadline: float = math.inf  # by which it stops, saved or not
    has_progress: bool = False  # whether this command has stored anything that the next can go on from

    def request(self, seconds: float) -> None:
        self.deadline = min(self.deadline, time.monotonic() + seconds)

    @property
    def is_requested(self) -> bool:
        return self.deadline < math.inf

    @property
    def has_begun(self) -> bool:
        """No stage starts, and each ends at its next snapshot. A study with nothing to show yet works on."""
        return self.is_requested and self.has_progress

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self.deadline
