"""What a user asks of an export."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from search_spaces.common.errors import InputError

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
    refer: float | None = None
    sensitivity: float | None = None
    coverage: str | None = None  # class or overall
    device: str = "auto"
    onnx: Path | None = None

    def check(self, task: "Task") -> None:
        for name in ("level", "risk", "confidence", "false_alarms", "refer", "sensitivity"):
            value = getattr(self, name)
            if value is not None and not 0 < value < 1:
                raise InputError(
                    f"--{name.replace('_', '-')} {value:g}: give a share between 0 and 1, not a percentage."
                )
        if self.risk is not None and self.refer is not None:
            raise InputError("--risk and --refer each set how many cases are referred. Give one of them.")
        if self.coverage not in (None, "overall", *(["class"] if task.classes else [])):
            raise InputError(f"--coverage {self.coverage}: write overall, or for a classifier, class.")
        if self.sensitivity is not None and task.positive_index is None:
            raise InputError(
                "--sensitivity needs a classifier with a positive class. Set data.positive in the spec, and run it "
                "again: nothing is trained."
            )
        task.guarantees.check_tolerance(
            self.tolerance, needed=self.risk is not None or (self.refer is not None and self.tolerance is not None)
        )
