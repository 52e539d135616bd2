"""Before format 4, one of two classes was always positive. A stored run keeps the one that its release chose."""

import re
from collections.abc import Mapping, Sequence

from search_spaces.common.cells import column_key, name_key

_NEGATIVE = re.compile(
    r"0|-|false|neg|good|ok|(no|not|non)\b.*|no[nt]?_.*|none|"
    r"(normal|benign|healthy|negative|control|absent|uninfected|other).*"
)
_POSITIVE = re.compile(r"\+|abnormal|malign|cancer|disease|tumou?r|melanoma|pos|case|defect|sick")


def earlier_positive(codes: Sequence[str], classes: Mapping[str, str]) -> str:
    """The class that is not named as health or absence is, and else the second. `classes` renames the `codes`."""
    given = {name_key(code): name for code, name in classes.items()}
    names = [classes.get(code, given.get(name_key(code), code)) for code in codes]
    first, second = map(column_key, names)
    absent = [bool(_NEGATIVE.fullmatch(name_key(name)) or re.match("Non?[A-Z]|non?[A-Z]", name)) for name in names]
    present = [bool(_POSITIVE.match(name_key(name))) for name in names]
    is_negated = re.fullmatch(f"(no|non|not|un){re.escape(first)}", second)
    is_first = is_negated or absent == [False, True] or (not any(absent) and present == [True, False])
    return names[0] if is_first else names[1]
