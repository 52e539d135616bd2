"""What the text of a cell means: a blank, a name or a number."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

_BLANKS = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "<na>", "-", "--", "?", "\u2014", "\u2013", "\\n"))
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))
_GAPS = dict.fromkeys(map(ord, " '\u2019\xa0\u202f\u2009"))


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '\u2019\xa0\u202f\u2009][0-9]{{3}})+)"
    return re.compile(rf"[-+\u2212]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def clean(cell: str) -> str:
    """Without stray spaces, and without the ="007" that protects leading zeros from Excel."""
    cell = cell.strip() if cell.isascii() else unicodedata.normalize("NFC", cell.translate(_INVISIBLE)).strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') and len(cell) > 2 else cell


def is_blank(cell: str) -> bool:
    return cell.casefold() in _BLANKS


def column_key(name: str) -> str:
    """Column names match whatever their letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", clean(name).casefold())


def name_key(cell: str, match_case: bool = False) -> str:
    """Equal for two spellings of one class, group or category: 'Cat' and 'cat', or '1' and '1.0'."""
    key = re.sub(r"^([-+]?[0-9]+)[.,]0{1,2}$", r"\1", " ".join(cell.split()))
    return key if match_case else unicodedata.normalize("NFKC", key).casefold()


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that these cells prove. '1,5' proves a comma; '1,234' and '12' prove nothing."""
    marks = set()
    for cell in cells:
        if "," in cell or "." in cell:
            fitting = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
            if len(fitting) == 1:
                marks.add(fitting[0])
    return marks


def is_ambiguous(cell: str) -> bool:
    return ("," in cell or "." in cell) and all(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def to_numbers(cells: Iterable[str], mark: str) -> NDArray[np.float64]:
    """NaN for whatever is not a finite number with this decimal mark."""
    pattern = _NUMBER[mark]
    table = _GAPS | {ord("," if mark == "." else "."): None, ord(mark): ".", 0x2212: "-"}
    numbers = np.array([float(cell.translate(table)) if pattern.fullmatch(cell) else np.nan for cell in cells])
    return np.where(np.isfinite(numbers), numbers, np.nan)
