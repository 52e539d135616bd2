"""What the user told `study init`, what it has settled, and how it asks."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from search_spaces.catalogue import Settings
from search_spaces.common.errors import InputError, some


@dataclass(frozen=True)
class Given:
    image: str | None = None
    target: Sequence[str] = ()
    task: str | None = None
    group: str | None = None


@dataclass
class Guess:
    """`data` is the spec's block, and `why` the reason for each key that was guessed."""

    name: str
    rows: int
    data: Settings = field(default_factory=dict)
    why: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    fixes_split: bool = False
    side: int = 1  # of a usual image, as if it were square; 1 for feature vectors
    images_in_case: float = 1  # on average
    possible_scale: str | None = None
    possible_inputs: list[str] = field(default_factory=list)

    def settle(self, key: str, value: Any, why: str) -> None:
        self.data[key], self.why[key] = value, why


def ask(question: str, options: Sequence[str], flag: str) -> str:
    if not sys.stdin.isatty():
        raise InputError(f"{question} Say which with {flag}: {some(options, 20)}.")
    print(question + "".join(f"\n  {number}. {option}" for number, option in enumerate(options, start=1)))
    while True:
        try:
            answer = input("Number or name: ").strip()
        except EOFError:
            raise InputError(f"No answer. Say which with {flag}.") from None
        if answer in options or (answer.isdigit() and 1 <= int(answer) <= len(options)):
            return answer if answer in options else options[int(answer) - 1]
