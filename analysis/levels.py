"""Cuts a column into the levels of a breakdown: ranges of numbers, or names."""

import calendar
import itertools
import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.predictions import Booleans, Floats
from search_spaces.common.cells import are_blank, column_key, to_numbers
from search_spaces.common.patients import identifies

RANGES = 5
FEW = 12  # distinct values, up to which even numbers are names
MANY = 40  # distinct values, past which numbers are no years, and names are not published unasked
MIN_ROWS = 5  # smaller levels are pooled: their scores say little, and their names may identify someone
POOLED = "(small groups)"

_CODES = re.compile(r"(?<![a-z])(code|scanner|site|cent(re|er)|hospital|device)(?![a-z])", re.IGNORECASE)
_TRAITS = re.compile(
    "(patient|subgroup)?(sex|gender|male|female|age((in)?(years|months|days)|group|band|range|at.*)?|race|ethnicity|"
    "skin(tone|type)|site|hospital|cent(re|er)|cohort|"
    "arm|scanner|device|manufacturer|vendor|modality|view(position)?|laterality|side|grade|stage|density|smok.*|quality|"
    "(acquisition)?year)"
)
_PLACES_AND_DATES = re.compile("zip|post|plz|^cep|address|street|room|bed|phone|^lat$|^lon|latitude|date|^day$|time$")
_MONTHS = {
    name.lower(): f"{place}"
    for month_names in (calendar.month_name, calendar.month_abbr)
    for place, name in enumerate(month_names)
}

Levels = dict[str, Booleans]  # each level's rows


def holds_ids(name: str, values: NDArray[Any]) -> bool:
    """By the column's name, by long runs of digits in its cells, or by many cells that are one word and a number."""
    distinct = {str(value) for value in set(values)} - {""}
    shapes = {re.sub("[0-9]+", "0", value) for value in distinct}
    numbered = len(distinct) > FEW and len(shapes) == 1 and bool(re.search(r"[^\W\d].*0", min(shapes)))
    long = sum(bool(re.search(r"(?<![.,0-9])[0-9]{6}|[^\W\d][-_ ]?[0-9]{4}", value)) for value in distinct)
    return identifies(name) or numbered or 2 * long > len(distinct)


def is_plainly_safe(name: str, values: NDArray[Any]) -> bool:
    """Whether a column's levels may be published unasked: a usual trait, a yes or no, or amounts, which are binned."""
    distinct = np.array(sorted(set(map(str, values))), dtype=object)
    distinct = distinct[~are_blank(distinct)]
    if holds_ids(name, distinct) or _PLACES_AND_DATES.search(column_key(name)):
        return False
    numbers = to_numbers((cell.replace(",", ".").lstrip("<>") for cell in distinct), ".")
    are_binned = len(distinct) > FEW and not _CODES.search(name)
    are_amounts = (np.abs(numbers) < (1000 if are_binned else 100)).all() and (are_binned or len(distinct) <= FEW)
    is_flag = {cell.casefold() for cell in distinct} <= {"true", "false", "yes", "no", "y", "n", "m", "f"}
    return bool(are_amounts or is_flag or (_TRAITS.fullmatch(column_key(name)) and len(distinct) <= MANY))


def _rounded(cuts: Floats) -> Floats:
    """To three figures, or to as many more as keep them apart."""
    tolerance = 0.02 * np.ptp(cuts) or np.inf
    forms = (np.array([float(f"{cut:.{digits}g}") for cut in cuts]) for digits in range(3, 13))
    return next((form for form in forms if np.abs(form - cuts).max() <= tolerance), cuts)


def _natural(name: str) -> list[str | float]:
    """Sorts 2 before 10, and March before April."""
    text = _MONTHS.get(name.lower(), name) if name else name
    parts = re.split(r"((?:^-)?[0-9]+(?:\.[0-9]+)?)", text)
    return [float(part) if place % 2 else part for place, part in enumerate(parts)]


def by_range(values: Floats, groups: NDArray[Any] | None = None) -> Levels:
    """Fifths of the rows. The lowest tenth stands apart, as trouble gathers at the ends. Small ranges are joined."""

    def is_large(rows: Booleans) -> bool:
        return bool(rows.sum() >= MIN_ROWS) and (groups is None or len(set(groups[rows])) > 1)

    cuts = np.quantile(values, [0.1, *np.arange(1, RANGES) / RANGES], method="lower")
    edges: list[float] = []
    for edge in sorted(set(map(float, cuts if (values % 1 == 0).all() else _rounded(cuts)))):
        since = edges[-1] if edges else -np.inf
        if is_large((values >= since) & (values < edge)) and is_large(values >= edge):
            edges.append(edge)
    if not edges:
        return {"all": np.ones(len(values), bool)}
    between = (f"{low:.12g} to under {high:.12g}" for low, high in itertools.pairwise(edges))
    names, bins = [f"under {edges[0]:.12g}", *between, f"{edges[-1]:.12g} or more"], np.digitize(values, edges)
    return {name: bins == number for number, name in enumerate(names)}


def by_name(
    values: NDArray[Any], among: Booleans | bool = True, fewest: int = MIN_ROWS, groups: NDArray[Any] | None = None
) -> Levels:
    included = np.broadcast_to(among, len(values))
    codes, names = pd.factorize(values)
    large = np.flatnonzero(np.bincount(codes[included], minlength=len(names)) >= max(fewest, 1))
    levels = {names[code] or "(blank)": codes == code for code in sorted(large, key=lambda c: _natural(str(names[c])))}
    levels = {name: rows for name, rows in levels.items() if groups is None or len(set(groups[rows])) > 1}
    rest = ~np.any([~included, *levels.values()], axis=0)
    return levels | ({POOLED: rest} if rest.any() else {})


def by_range_or_name(cells: NDArray[Any], groups: NDArray[Any] | None = None, name: str = "") -> Levels:
    """Among numbers, words such as ">89" keep their name. So do years and codes, which are no amounts."""
    numbers = pd.to_numeric(pd.Series(cells).str.replace(",", "."), errors="coerce").to_numpy(dtype=np.float64)
    known = np.isfinite(numbers)
    if len(set(cells)) <= FEW or known.mean() <= 0.8:
        return by_name(cells, groups=groups)
    few_and_large = len(set(cells)) <= MANY and numbers[known].min() >= 1000
    if (numbers[known] % 1 == 0).all() and (few_and_large or _CODES.search(name)):
        return by_name(cells, groups=groups)
    levels = {}
    for label, among_known in by_range(numbers[known], None if groups is None else groups[known]).items():
        levels[label] = np.isin(np.arange(len(cells)), np.flatnonzero(known)[among_known])
    return levels | by_name(cells, among=~known, groups=groups)
