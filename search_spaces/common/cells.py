"""What the text of a cell means: a blank, a name or a number."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BLANKS = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "<na>", "-", "--", "?", "\u2014", "\u2013", "\\n"))
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_TRUTH = dict.fromkeys(("1", "yes", "y"), "true") | dict.fromkeys(("0", "no", "n"), "false")
_FORMULA = re.compile(r"'*\s*(?:[=@]|[-+](?![0-9.]+(?:[eE][-+]?[0-9]+)?(?: ± [0-9.]+)?$)(?=.*\w))", re.DOTALL)
_HEALTHY = re.compile(
    r"(normal|benign|healthy|negative|control|absent|uninfected|other).*|0|-1?|false|no?|neg|none|good|ok"
)
_ILL = re.compile(r"\+|true|y(es)?|pos|case|(abnormal|malign|cancer|disease|tumou?r|melanoma|positive|defect|sick).*")
_DESIRED = re.compile("surviv|respon|viable|gradable|intact|stable|alive")
_NEGATION = re.compile(
    r"(?:no|non|not|without)[ _-](.+)|(?:No|Non|no|non)([A-Z].*)|(.+)[ _-](?:free|absent)|(.+)(?:Free|Absent)",
    re.DOTALL,
)
PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))
_GAPS = dict.fromkeys(map(ord, " '\u2019\xa0\u202f\u2009"))


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '\u2019\xa0\u202f\u2009][0-9]{{3}})+)"
    return re.compile(rf"[-+\u2212]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def clean(cell: str) -> str:
    """Without stray spaces, the ="007" that protects leading zeros from Excel, or the apostrophe of `as_text`."""
    cell = cell.strip() if cell.isascii() else unicodedata.normalize("NFC", cell.translate(_INVISIBLE)).strip()
    if cell.startswith("'") and _FORMULA.match(cell):
        return cell[1:]
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') and len(cell) > 2 else cell


def as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula, so it gets a leading apostrophe. A lone + does not."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def are_blank(cells: Sequence[str] | NDArray[Any]) -> NDArray[np.bool_]:
    """Of a column of names. A lone minus is a name beside a lone plus, as for a test's result."""
    signs = "+" in cells
    return np.array([is_blank(cell) and not (signs and cell == "-") for cell in cells], dtype=bool)


def is_blank(cell: str) -> bool:
    return cell.casefold() in _BLANKS


def column_key(name: str) -> str:
    """Column names match whatever their letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", clean(name).casefold())


def name_key(cell: str, match_case: bool = False) -> str:
    """Equal for two spellings of one class, group or category: 'Cat' and 'cat', or '1' and '1.0'."""
    key = re.sub(r"^([-+]?[0-9]+)[.,]0{1,2}$", r"\1", " ".join(cell.split()))
    return key if match_case else unicodedata.normalize("NFKC", key).casefold()


def commonest_spellings(counts: Mapping[str, int], match_case: bool = False) -> dict[str, str]:
    """From each cell of a column of names to the commonest spelling of its name."""
    spellings: dict[str, str] = {}
    for cell in sorted(counts, key=lambda cell: (-counts[cell], cell)):
        spellings.setdefault(name_key(cell, match_case), name_key(cell, match_case=True))
    spellings |= {key: key.title() for key in ("true", "false") if not match_case}
    return {cell: spellings[name_key(cell, match_case)] for cell in counts}


def truth_key(key: str) -> str:
    """A `name_key`, with 1 and yes as true."""
    return _TRUTH.get(key, key)


def likely_positive(names: Sequence[str]) -> int | None:
    """Of two classes, the one that is named as an illness, or whose other is named as health. None if neither is."""
    keys = list(map(column_key, names))
    for place, key in enumerate(keys):
        other = keys[1 - place]
        if key and re.fullmatch(f"(no|non|not|un|without){re.escape(key)}|{re.escape(key)}free", other):
            if _HEALTHY.fullmatch(key):
                return 1 - place
            is_plain = _HEALTHY.fullmatch(other) or not (_DESIRED.match(key) or other.startswith("un"))
            return place if is_plain else None
    signs = list(map(_sign_of_illness, names))
    return None if signs[0] == signs[1] else int(signs[1] > signs[0])


def _sign_of_illness(name: str) -> int:
    """1 for the name of an illness, -1 for health or absence, and else 0."""
    key = name_key(name)
    negated = _NEGATION.fullmatch(name) or _NEGATION.fullmatch(key)
    if negated:
        subject = name_key(next(filter(None, negated.groups())))
        is_another_illness = key.startswith("non") and any(map(_ILL.fullmatch, subject.split()[1:]))
        if _DESIRED.match(subject) or is_another_illness:  # such as non-small cell cancer
            return 0
        return 1 if _HEALTHY.fullmatch(subject) else -1
    if _HEALTHY.fullmatch(key):
        return -1
    return 1 if _ILL.fullmatch(key) else 0


def spelling_doubts(cells: NDArray[Any]) -> dict[str, NDArray[np.bool_]]:
    """What a spreadsheet may have done to a column of ids, and the rows that show it."""
    distinct = set(cells)
    readings = {
        "seems to have lost digits in a spreadsheet, so that different ids may count as one": {
            cell for cell in distinct if re.fullmatch(r"[0-9]([.,][0-9]+)?[eE]\+[0-9]+|[1-9][0-9]{14}0+", cell)
        },
        "seems to have been made a date by a spreadsheet": {
            cell for cell in distinct if re.fullmatch(f"[0-9][0-9]?-{_MONTH}|{_MONTH}-[0-9][0-9]", cell)
        },
    }
    return {what: np.array([cell in odd for cell in cells]) for what, odd in readings.items() if odd}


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
