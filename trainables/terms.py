"""The numbers that a method logs while it trains."""

import re

import torch
from torch import Tensor

from analysis.records import HISTORY_COLUMNS
from trainables.errors import TrainingError

MOST_TERMS = 50


class Terms:
    """Sums them where they are, so that logging never waits for the device."""

    def __init__(self) -> None:
        self._sums: dict[str, Tensor | float] = {}
        self._counts: dict[str, int] = {}

    def add(self, name: str, value: Tensor | float) -> None:
        if name not in self._sums:
            self._check(name)
        mean = value.detach().float().mean() if isinstance(value, Tensor) else float(value)
        self._sums[name] = self._sums.get(name, 0.0) + mean
        self._counts[name] = self._counts.get(name, 0) + 1

    def _check(self, name: str) -> None:
        if name in HISTORY_COLUMNS or not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII):
            taken = ", ".join(HISTORY_COLUMNS)
            raise TrainingError(f"'{name}' cannot name a logged term. Use letters, digits and _, and none of {taken}")
        if len(self._sums) >= MOST_TERMS:
            raise TrainingError(f"at most {MOST_TERMS} terms can be logged")

    def means(self) -> dict[str, float]:
        on_device = {name: total for name, total in self._sums.items() if isinstance(total, Tensor)}
        read = torch.stack(list(on_device.values())).tolist() if on_device else []
        sums = self._sums | dict(zip(on_device, read, strict=True))
        return {name: float(total) / self._counts[name] for name, total in sums.items()}
