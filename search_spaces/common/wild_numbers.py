"""Numbers that are probably no measurements: codes for a missing value, and slips of the hand or of the unit."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from search_spaces.common.cells import column_key, to_numbers

Floats = NDArray[np.float64]
Booleans = NDArray[np.bool_]

_NINES = (99, 999, 9999, 99999, 999999, 99.9, 999.9, 999.99, 9999.99)
_REFUSALS = (77, 88, 98, 777, 888, 996, 997, 998, 7777, 8888, 9997, 9998)  # as surveys code them
MISSING_CODES = (*range(-9, 0), *(sign * code for code in (*_NINES, *_REFUSALS) for sign in (1, -1)))
WILD_GAP = 2  # times the range of all the values on the near side of it
HEAP = 5  # times as many rows as any of the ten nearest values has
SLIP = 4  # the least factor between a wild value and the rest
SKEWED = 2  # the ratio between the ranges on either side of the median, past which values are skewed
SKEWED_GAP = 50  # the least factor between a wild value and those


def _beyond_a_gap(values: Floats, gap: float) -> Booleans:
    """The few values at either end that a wide gap parts from all others."""
    ordered, few = np.sort(values), max(len(values) // 20, 1)
    if len(values) < 10 or ordered[few] == ordered[-1 - few]:
        return np.zeros(len(values), bool)
    low, high = few, len(ordered) - 1 - few
    while True:
        reach = gap * (ordered[high] - ordered[low])
        wider = ordered.searchsorted(ordered[low] - reach), ordered.searchsorted(ordered[high] + reach, "right") - 1
        if wider == (low, high):
            return (values < ordered[low]) | (values > ordered[high])
        low, high = map(int, wider)


def far_from_the_rest(values: Floats) -> Booleans:
    """If the rest is skewed, a value must be as far on a logarithmic scale too, where a long tail has no wide gap."""
    far = _beyond_a_gap(values, WILD_GAP)
    if not far.any():
        return far
    sizes = np.abs(values[~far & (values != 0)])
    if not len(sizes):
        return np.zeros(len(values), bool)
    lower, upper = np.diff(np.quantile(values[~far], [0, 0.5, 1]))
    if max(lower, upper) > SKEWED * min(lower, upper):
        return far & (np.abs(values) / sizes.max() > max(sizes.max() / np.quantile(sizes, 0.1), SKEWED_GAP))
    # A slip of the decimal mark or of the unit is a factor, or a sign.
    is_scaled = (np.abs(values) > SLIP * sizes.max()) | (np.abs(values) < sizes.min() / SLIP)
    return far & (is_scaled | (values * np.median(values) < 0))


def are_codes(values: Floats) -> Booleans:
    """A usual code for "unknown" is a number like any other, unless it lies apart from all the rest."""
    rest = values[~np.isin(values, MISSING_CODES)]
    if len(set(rest.tolist())) < 3:
        return np.zeros(len(values), bool)
    gap = np.maximum(rest.min() - values, values - rest.max())
    is_apart = gap > np.ptp(rest)
    below, zeros, ones = ((values == number).sum() for number in (-1, 0, 1))
    tapers_off = 0 < below <= zeros < ones / 2  # as scores do that may be negative
    if rest.min() >= 1 or (rest.min() >= 0 and len(set(values[values < 0].tolist())) == 1 and not tapers_off):
        is_apart |= values < 0  # no age or size is negative
    return np.isin(values, MISSING_CODES) & (is_apart | _are_heaped(values))


def _are_heaped(values: Floats) -> Booleans:
    """The long codes that repeat far more often than the values around them do, as 999 may inside a long tail."""
    distinct, counts = np.unique(values, return_counts=True)
    heaped = []
    for place in np.flatnonzero(np.isin(distinct, MISSING_CODES) & (np.abs(distinct) > 100)):
        around = np.r_[counts[max(place - 5, 0) : place], counts[place + 1 : place + 6]]
        if counts[place] > HEAP * around.max():
            heaped.append(distinct[place])
    return np.isin(values, heaped)


def are_listed(values: Floats, listed: Sequence[str]) -> Booleans:
    """Which values a spec's list of cells names."""
    return np.isin(values, to_numbers(listed, "."))


def in_doubt(values: Floats, column: str, real: Sequence[str]) -> Booleans:
    """The codes and the wild values. `real` lists values, or whole columns, that are what they say. NaN is neither."""
    doubtful, known = np.zeros(len(values), bool), np.isfinite(values)
    if column_key(column) not in map(column_key, real):
        doubtful[known] = are_codes(values[known]) | far_from_the_rest(values[known])
    return doubtful & ~are_listed(values, real)
