"""What a user asks of an export."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from search_spaces.errors import InputError

if TYPE_CHECKING:
    from analysis.tasks import Task


@dataclass(frozen=True)
class ExportOptions:
    variant: str | None = None
    fold: int | None = None
    level: float = 0.9
    risk: float | None = None
    confidence: float = 0.95
    tolerance: float | None = None
    false_alarms: float = 0.01
    calibrate: Path | None = None
    data: Path | None = None

    def check(self, task: "Task") -> None:
        for name in ("level", "risk", "confidence", "false_alarms"):
            if (value := getattr(self, name)) is not None and not 0 < value < 1:
                raise InputError(
                    f"--{name.replace('_', '-')} {value:g}: give a share between 0 and 1, not a percentage."
                )
        task.check_tolerance(self.tolerance, needed=self.risk is not None)
