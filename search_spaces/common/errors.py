"""The errors that a user sees, and the phrases that their messages share."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """The user's input cannot be used. The message names the place, the cause and the remedy."""


class DamagedFileError(InputError):
    """Keeps the two apart, as the remedy depends on where the file came from."""

    def __init__(self, fault: str, remedy: str = "") -> None:
        super().__init__(f"{fault} {remedy}".rstrip())
        self.fault = fault


class StudyStopped(RuntimeError):
    """The study cannot go on, for a reason outside it. The run folder is intact."""


def suggest(name: object, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to `name`, or else lists them."""
    by_lower = {option.lower(): option for option in valid}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.6)
    if nearest:
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"Choose from: {some(list(by_lower.values()), 25)}." if by_lower else "There is none to choose from."


def some(items: Sequence[object], most: int = 5) -> str:
    """The first few items, and a count of the rest."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def count(number: int, noun: str) -> str:
    """'1 row', '2 rows'."""
    if number == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("s", "x", "ch")) else "s"
    return f"{number:,} {noun}{ending}"


def cause_of(error: Exception) -> str:
    """A library's error on one line."""
    return getattr(error, "strerror", None) or " ".join(str(error).split())[:300] or type(error).__name__


class ListedProblems(InputError):
    problems: Sequence[str] = ()


def raise_all(source: object, problems: Sequence[str]) -> None:
    """Raise one error that lists every problem, if there is any."""
    unique = list(dict.fromkeys(problems))
    if not unique:
        return
    listed = "".join(f"\n  - {problem}" for problem in unique)
    text = unique[0] if len(unique) == 1 else f"{len(unique)} problems{listed}"
    error = ListedProblems(f"{source}: {text}")
    error.problems = unique
    raise error
