"""A table of finished text, in CSV, Markdown, LaTeX and HTML. Users' text stays text in each."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from search_spaces.cells import as_text

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
}


def markdown_text(text: str) -> str:
    """An underscore inside a word is no markup, and nor are brackets that make no link."""
    return re.sub(r"([\\`*<>|&~$]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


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

    def markdown(self) -> str:
        rule = ["---" if column < self.left else "---:" for column in range(len(self.header))]
        lines = [list(map(markdown_text, self.header)), rule, *(list(map(markdown_text, row)) for row in self.rows)]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{markdown_text(self.caption)}\n"

    def latex(self) -> str:
        def escaped(text: str) -> str:
            return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

        head, *body = (" & ".join(map(escaped, row)) + r" \\" for row in (self.header, *self.rows))
        columns = "l" * self.left + "r" * (len(self.header) - self.left)
        lines = [r"% \usepackage{booktabs}", r"\begin{table}", r"\centering", rf"\caption{{{escaped(self.caption)}}}"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])

    def html(self, introduction: str) -> str:
        table = pd.DataFrame(self.rows, columns=self.header).to_html(index=False, border=0)
        return f"<p>{html.escape(introduction)}</p>{table}<p><small>{html.escape(self.caption)}</small></p>"

    def csv(self) -> str:
        return to_csv(pd.DataFrame(self.rows, columns=self.header))


def to_csv(table: pd.DataFrame, header: bool = True) -> str:
    safe = table.astype(object).map(as_text).set_axis([as_text(name) for name in table.columns], axis=1)
    return safe.to_csv(index=False, header=header, lineterminator="\n")
