"""The console, and the small formats that all commands share."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from search_spaces.common.text import printable


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


def make_console() -> Console:
    """Users' text is never read as markup. A pipe or a notebook gets plain lines, which are not wrapped."""
    plain: Any = {} if sys.stdout.isatty() else {"width": 10_000, "force_terminal": False, "force_jupyter": False}
    return _Console(file=sys.stdout, markup=False, highlight=False, emoji=False, **plain)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> Table:
    """The first `left` columns hold words, and the others numbers. A narrow terminal folds cells and cuts none."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(header):
        result.add_column(name, justify="left" if position < left else "right", overflow="fold")
    for row in rows:
        result.add_row(*row)
    return result
