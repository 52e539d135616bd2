"""Numbers and names as people read them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence


def decimals(values: Iterable[float], digits: int = 3) -> int:
    """How many places show a column's typical value to about `digits` figures. All its cells then share them."""
    sizes = sorted(abs(value) for value in values if math.isfinite(value) and value)
    typical = sizes[(len(sizes) - 1) // 2] if sizes else 1.0
    places = digits - 1 - math.floor(math.log10(typical))
    # Scores near 1, and percentages, differ only in their later figures.
    needs_extra_place = 0.98 < typical < 1 or 10 <= typical < 100
    if needs_extra_place:
        places += 1
    return min(max(places, 0), 8)


def number(value: float, places: int | None = None, sign: str = "") -> str:
    if math.isnan(value):
        return ""
    return f"{value:{sign}z.{decimals([value]) if places is None else places}f}"


def with_sd(mean: float, sd: float, places: int) -> str:
    return number(mean, places) + ("" if math.isnan(sd) else f" ± {number(sd, places)}")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172800 else f"{seconds / 86400:.1f} days"


def listing(names: Sequence[str], most: int = 6) -> str:
    """'a, b and c'."""
    names = list(names) if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} others"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def lacks_unit(name: str, unit: str) -> bool:
    """A column's name often ends in its unit already."""
    return bool(unit) and not re.search(rf"(?<![^\W_]){re.escape(unit)}[)\]]?$", name, re.IGNORECASE)


def with_unit_once(name: str, unit: str) -> str:
    return f"{name} ({unit})" if lacks_unit(name, unit) else name


def file_stem(name: str) -> str:
    return "".join(character if character.isalnum() or character in "-_" else "-" for character in name)


def settings_in_words(settings: Mapping[str, object]) -> str:
    """Names and values, without the settings that are switched off."""
    words = []
    for name, value in settings.items():
        if value is True:
            words.append(name)
        elif isinstance(value, float) and value:
            words.append(f"{name} {value:.3g}")
        elif value and value != "none":
            words.append(f"{name} {value}")
    return ", ".join(words)
