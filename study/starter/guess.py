"""What the user told `study init`, what it has settled, and how it asks."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rich.prompt import Prompt

from search_spaces.catalogue import Settings
from search_spaces.common.errors import InputError, some
from study.terminal.text import make_console


@dataclass(frozen=True)
class Given:
    image: str | None = None
    target: Sequence[str] = ()
    task: str | None = None
    group: str | None = None
    positive: str | None = None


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
    features: int = 0  # of each row, if the rows are feature vectors
    side: int = 0  # of a usual image, as if it were square
    channels: int = 1
    images_in_case: float = 1  # on average
    possible_scale: str | None = None
    possible_inputs: list[str] = field(default_factory=list)

    def settle(self, key: str, value: Any, why: str) -> None:
        self.data[key], self.why[key] = value, why


def ask(question: str, options: Sequence[str], flag: str) -> str:
    if not sys.stdin.isatty():
        raise InputError(f"{question} Say which with {flag}: {some(options, 20)}.")
    console = make_console()
    console.print(question)
    numbered = {str(number): option for number, option in enumerate(options, start=1)}
    for number, option in numbered.items():
        console.print(f"  {number}. {option}")
    try:
        answer = Prompt.ask("Number or name", choices=[*options, *numbered], show_choices=False, console=console)
    except EOFError:
        raise InputError(f"No answer. Say which with {flag}.") from None
    return answer if answer in options else numbered[answer]
