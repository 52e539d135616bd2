"""The three forms of a searched setting: a fixed value, a choice and a range."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from search_spaces.common.errors import InputError, suggest


@dataclass(frozen=True)
class Choice:
    """One of several values. A fixed value is a choice of one."""

    values: tuple[Any, ...]
    default: Any = None

    def first(self, usual: Any) -> Any:
        """The value of trial 0: the method's usual one if it is on offer."""
        if self.default is not None:
            return self.default
        return usual if usual in self.values else self.values[0]


@dataclass(frozen=True)
class Range:
    """A number from `low` to `high`, both included. It is whole if both bounds are ints."""

    low: float
    high: float
    log: bool = False
    default: float | None = None

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def first(self, usual: Any) -> float:
        """The value of trial 0: the method's usual one if it is in range, else the middle."""
        if self.default is not None:
            return self.default
        if isinstance(usual, int | float) and self.low <= usual <= self.high:
            return usual
        middle = math.sqrt(self.low * self.high) if self.log else (self.low + self.high) / 2
        return round(middle) if self.whole else middle


Distribution = Choice | Range


def fixed(value: Any) -> Choice:
    return Choice((value,))


def is_fixed(distribution: Distribution) -> bool:
    return isinstance(distribution, Choice) and len(distribution.values) == 1


def parse(written: Any, check: Callable[[Any], Any]) -> Distribution:
    """Read a spec's entry. `check` returns one value in its proper type, or raises InputError."""
    if isinstance(written, list | tuple):
        if not written:
            raise InputError("an empty list offers no choice. For a fixed empty list, write {value: []}.")
        values = [check(value) for value in written]
        return Choice(tuple(value for i, value in enumerate(values) if value not in values[:i]))
    if not isinstance(written, dict):
        return fixed(check(written))
    if set(written) == {"value"}:
        return fixed(check(written["value"]))
    return _parse_range(written, check)


def _parse_range(written: dict[str, Any], check: Callable[[Any], Any]) -> Distribution:
    keys = ("low", "high", "log", "default")
    for key in written:
        if key not in keys:
            raise InputError(f"'{key}' is not a key of a range. {suggest(key, keys)}")
    if not {"low", "high"} <= set(written):
        raise InputError("a range needs both bounds, as in {low: 1e-4, high: 1e-2, log: true}.")
    low, high, log = check(written["low"]), check(written["high"]), written.get("log", False)
    if not all(isinstance(bound, int | float) and not isinstance(bound, bool) for bound in (low, high)):
        raise InputError("only numbers have ranges. Write a list of choices.")
    if not isinstance(log, bool):
        raise InputError(f"log is {log!r}. Write true or false.")
    if low > high:
        raise InputError(f"low ({low}) is above high ({high}). Swap them.")
    if log and low <= 0:
        raise InputError("a log range must start above 0.")
    default = check(written["default"]) if "default" in written else None
    if default is not None and not (isinstance(default, int | float) and low <= default <= high):
        raise InputError(f"the default ({default}) lies outside the range.")
    return fixed(low) if low == high else Range(low, high, log, default)
