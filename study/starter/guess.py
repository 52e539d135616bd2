"""What the user told `study init`, what it has settled, and how it asks."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.prompt import Confirm, Prompt
from rich.text import Text

from search_spaces.catalogue import Settings
from search_spaces.common.errors import InputError, some
from study.data.volumes.grid import Grid
from study.terminal.text import make_console

NONE = "none"  # as an answer


@dataclass(frozen=True)
class Given:
    image: str | None = None
    target: Sequence[str] = ()
    task: str | None = None
    group: str | None = None
    positive: str | None = None
    inputs: Sequence[str] = ()
    scale: str | None = None
    ordered: bool | None = None
    masks: Sequence[Path] = ()


@dataclass
class Guess:
    """`data` is the spec's block, and `why` the reason for each key that was guessed."""

    name: str
    rows: int
    data: Settings = field(default_factory=dict)
    why: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    groups: int = 0  # of patients, if a column names them
    rarest: int = 10**9  # the patients or rows of the rarest class
    fixes_split: bool = False
    features: int = 0  # of each row, if the rows are feature vectors
    side: int = 0  # of a usual image, as if it were square
    aspect: float = 1.0  # its width over its height
    channels: int = 1
    images_in_case: float = 1  # on average
    grids: list[Grid] = field(default_factory=list)  # of some of the rows, if they are whole volumes
    possible_scale: str | None = None
    possible_inputs: list[str] = field(default_factory=list)
    likely_inputs: list[str] = field(default_factory=list)  # those that cannot reveal the label, for a pilot to try

    @property
    def has_masks(self) -> bool:
        return "masks" in self.data

    @property
    def unused_inputs(self) -> list[str]:
        return [name for name in self.possible_inputs if name not in self.data.get("inputs", ())]

    def settle(self, key: str, value: Any, why: str) -> None:
        self.data[key], self.why[key] = value, why


def _show_numbered(question: str, options: Sequence[str], console: Console) -> dict[str, str]:
    """Returns the options by their numbers."""
    console.print(question)
    numbered = {str(number): option for number, option in enumerate(options, start=1)}
    for number, option in numbered.items():
        console.print(f"  {number}. {option}")
    return numbered


def ask(question: str, options: Sequence[str], flag: str) -> str:
    if not can_ask():
        raise InputError(f"{question} Say which with {flag}: {some(options, 20)}.")
    console = make_console()
    numbered = _show_numbered(question, options, console)
    try:
        answer = Prompt.ask("Number or name", choices=[*options, *numbered], show_choices=False, console=console)
    except EOFError:
        raise InputError(f"No answer. Say which with {flag}.") from None
    return answer if answer in options else numbered[answer]


def can_ask() -> bool:
    return sys.stdin.isatty()


def ask_yes(question: str) -> bool:
    """No, unless somebody is there to say yes."""
    try:
        return can_ask() and Confirm.ask(Text(question), default=False, console=make_console())
    except EOFError:
        return False


def ask_several(question: str, options: Sequence[str], usual: Sequence[str]) -> list[str]:
    console = make_console()
    numbered = _show_numbered(question, options, console)
    default = " ".join(number for number, option in numbered.items() if option in usual) or NONE
    while True:
        try:
            answer = Prompt.ask(f"Numbers, or {NONE}", default=default, console=console).replace(",", " ").split()
        except EOFError:
            return list(usual)
        if answer == [NONE] or set(answer) <= set(numbered):
            return [option for number, option in numbered.items() if number in answer]
        console.print(f"Give numbers from 1 to {len(options)}, or {NONE}.")
