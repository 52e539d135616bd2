"""What a user asks of an export."""

from dataclasses import dataclass
from pathlib import Path

from search_spaces.errors import InputError


@dataclass(frozen=True)
class Options:
    variant: str | None = None
    fold: int | None = None
    level: float = 0.9
    risk: float | None = None
    confidence: float = 0.95
    tolerance: float | None = None
    false_alarms: float = 0.01
    calibrate: Path | None = None
    data: Path | None = None

    def check(self, task: str) -> None:
        for name in ("level", "risk", "confidence", "false_alarms"):
            if (value := getattr(self, name)) is not None and not 0 < value < 1:
                raise InputError(
                    f"--{name.replace('_', '-')} {value:g}: give a share between 0 and 1, not a percentage."
                )
        needed = self.risk is not None and task != "classification"
        if needed and (self.tolerance is None or not self.tolerance > 0):
            unit = "as a share of the image's side" if task == "box" else "in the target's units"
            raise InputError(f"--risk needs --tolerance: the error, {unit}, past which an answer counts as wrong.")
        if task == "box" and (self.tolerance or 0) >= 1:
            raise InputError("--tolerance: for boxes it is a share of the image's side, such as 0.1, and not pixels.")
        if self.tolerance is not None and not needed:
            raise InputError("--tolerance has a meaning only with --risk, for regression and boxes.")
