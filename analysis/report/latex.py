"""A table as LaTeX that fits the text of an A4 article. One that is too wide or too long goes on in a next one."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence

from search_spaces.common.text import printable

TEXT_WIDTH = 345  # points, in the article class at 10 pt
WORDS_WIDTH = 170  # that the columns of words may take together
PADDING = 8  # of a column
MOST_LINES = 40
# What pdflatex stops at, by its name in Unicode.
_SIGNS = {
    **dict.fromkeys(
        ("greater-than or equal to", "greater-than or slanted equal to", "greater-than over equal to"), r"\geq"
    ),
    **dict.fromkeys(("less-than or equal to", "less-than or slanted equal to", "less-than over equal to"), r"\leq"),
    **dict.fromkeys(("greek capital letter delta", "increment"), r"\Delta"),
    "not equal to": r"\neq",
    "almost equal to": r"\approx",
    "tilde operator": r"\sim",
    "minus sign": "-",
    "infinity": r"\infty",
    "prime": "'",
    "rightwards arrow": r"\rightarrow",
}
_GREEK = (
    "alpha",
    "beta",
    "gamma",
    "delta",
    "epsilon",
    "theta",
    "kappa",
    "lambda",
    "mu",
    "pi",
    "rho",
    "sigma",
    "tau",
    "chi",
)
_ESCAPES = {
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
    **{raised: rf"\textsuperscript{{{digit}}}" for digit, raised in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{lowered: rf"\textsubscript{{{digit}}}" for digit, lowered in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{unicodedata.lookup(name): f"${command}$" for name, command in _SIGNS.items()},
    **{unicodedata.lookup(f"greek small letter {name.replace('mb', 'm')}"): rf"$\{name}$" for name in _GREEK},
}
# Upper bounds in points, for Computer Modern at \small.
_WIDTHS = ((" .,:;()il'", 3.6), ("0123456789", 4.65), ("MW", 9.6), ("mw%±-+@&#<>=", 7.8))


def _escaped(text: str) -> str:
    line = printable(" ".join(text.split()))
    return "".join(_ESCAPES.get(character, character) for character in line).replace("--", "-{}-")


def _width(text: str) -> float:
    return sum(
        next((width for kind, width in _WIDTHS if character in kind), 7.3 if character.isupper() else 5.2)
        for character in text
    )


def _lines(text: str, width: float) -> list[str]:
    forms = (textwrap.wrap(text, most) for most in range(len(text), 0, -1))
    return next((lines for lines in forms if max(map(_width, lines), default=0) <= width), [text])


def _cell(lines: Sequence[str], side: str, anchor: str) -> str:
    if len(lines) < 2:
        return "".join(map(_escaped, lines))
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}" + r"\\".join(map(_escaped, lines)) + r"\end{tabular}"


def _column_widths(
    header: Sequence[str], rows: Sequence[Sequence[str]], units: Sequence[str], left: int
) -> list[float]:
    """A heading wraps, and so do the widest words if they would leave no room for numbers."""
    widths = [
        max(map(_width, [*f"{name} {unit}".split(), *(row[place] for row in rows), "0"]))
        for place, (name, unit) in enumerate(zip(header, units, strict=True))
    ]
    limit = WORDS_WIDTH
    while sum(min(column_width, limit) for column_width in widths[:left]) > WORDS_WIDTH:
        limit -= 1
    room = TEXT_WIDTH - WORDS_WIDTH - PADDING * (left + 1)
    return [min(column_width, limit if place < left else room) for place, column_width in enumerate(widths)]


def _side_by_side(widths: Sequence[float], left: int) -> list[list[int]]:
    """The columns of each table. Each repeats the `left` ones."""
    parts = [list(range(left))]
    for place in range(left, len(widths)):
        if sum(widths[column] + PADDING for column in (*parts[-1], place)) > TEXT_WIDTH:
            parts.append(list(range(left)))
        parts[-1].append(place)
    return parts


def to_latex(
    caption: str, header: Sequence[str], rows: Sequence[Sequence[str]], units: Sequence[str], left: int
) -> str:
    units = [f"({unit})" if unit else "" for unit in units or [""] * len(header)]
    widths, sides = _column_widths(header, rows, units, left), "l" * left + "r" * (len(header) - left)
    head = [
        _cell(_lines(f"{name} {unit}", width), side, "b")
        for name, unit, width, side in zip(header, units, widths, sides, strict=True)
    ]
    pages: list[list[list[str]]] = [[]]
    used = 0
    for row in rows:
        wrapped = [_lines(text, width) for text, width in zip(row, widths, strict=True)]
        used = used + max(1, *map(len, wrapped))
        if used > MOST_LINES:
            pages.append([])
            used = max(map(len, wrapped))
        cells = [_cell(lines, side, "t") for lines, side in zip(wrapped, sides, strict=True)]
        pages[-1].append(cells[:left] + [re.sub(r"(?<![\w.])-(?=[0-9])", "$-$", cell) for cell in cells[left:]])
    lines = [r"% \usepackage{booktabs}"]
    for page in pages:
        for part in _side_by_side(widths, left):
            first, *body = (" & ".join(row[place] for place in part) + r" \\" for row in (head, *page))
            title = rf"\caption{{{_escaped(caption)}}}" if len(lines) == 1 else r"\emph{Continued}\par\smallskip"
            lines += [r"\begin{table}", r"\centering", title, rf"\small\setlength{{\tabcolsep}}{{{PADDING // 2}pt}}"]
            lines += [rf"\begin{{tabular}}{{{''.join(sides[place] for place in part)}}}", r"\toprule", first]
            lines += [r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join([*lines, ""])
