"""A table of finished text, in CSV, Markdown, LaTeX and HTML. Users' text stays text in each."""

import html
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from analysis.formats import with_unit_once
from analysis.report.latex import to_latex
from search_spaces.common.cells import as_text
from search_spaces.common.text import printable


def markdown_text(text: str) -> str:
    """An underscore inside a word is no markup, and nor are brackets that make no link."""
    return re.sub(r"([\\`*<>|&~$]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(" ".join(text.split())))


def without_escapes(markdown: str) -> str:
    """For a terminal, which shows Markdown as it is."""
    return re.sub(r"\\([^\w\s]|_)", r"\1", markdown)


def csv_bytes(text: str) -> bytes:
    """The byte-order mark tells Excel that the file is UTF-8."""
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


@dataclass(frozen=True)
class TextTable:
    """A table of finished text. The first `left` columns hold words, and the others numbers."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1
    units: Sequence[str] = ()  # of each column

    @property
    def header_with_units(self) -> list[str]:
        return [with_unit_once(*column) for column in itertools.zip_longest(self.header, self.units, fillvalue="")]

    def markdown(self) -> str:
        rule = ["---" if column < self.left else "---:" for column in range(len(self.header))]
        lines = [
            list(map(markdown_text, self.header_with_units)),
            rule,
            *(list(map(markdown_text, row)) for row in self.rows),
        ]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{markdown_text(self.caption)}\n"

    def latex(self) -> str:
        return to_latex(self.caption, self.header, self.rows, self.units, self.left)

    def html(self, introduction: str) -> str:
        table = pd.DataFrame(self.rows, columns=self.header).to_html(index=False, border=0)
        return f"<p>{html.escape(introduction)}</p>{table}<p><small>{html.escape(self.caption)}</small></p>"

    def csv(self) -> str:
        return to_csv(pd.DataFrame(self.rows, columns=self.header_with_units))


def to_csv(table: pd.DataFrame, header: bool = True) -> str:
    safe = table.astype(object).map(as_text).set_axis([as_text(name) for name in table.columns], axis=1)
    return safe.to_csv(index=False, header=header, lineterminator="\n")
