"""Cuts a column into the levels of a breakdown: ranges of numbers, or names."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.predictions import Floats, Mask

RANGES = 5
MAX_LEVELS = 40
MIN_ROWS = 5  # smaller levels are pooled: their scores say little, and their names may identify someone
POOLED = "(small groups)"

Levels = dict[str, Mask]  # each level's rows


def by_range(values: Floats) -> Levels:
    """Fifths of the rows. The lowest tenth stands apart, as trouble gathers at the ends."""
    cuts = np.quantile(values, [0.1, *np.arange(1, RANGES) / RANGES], method="lower")
    edges = sorted({float(f"{cut:.3g}") for cut in cuts})
    between = (f"{low:g} to under {high:g}" for low, high in itertools.pairwise(edges))
    names, bins = [f"under {edges[0]:g}", *between, f"{edges[-1]:g} or more"], np.digitize(values, edges)
    return {name: bins == number for number, name in enumerate(names) if (bins == number).any()}


def by_name(values: NDArray[Any], among: Mask | bool = True, fewest: int = MIN_ROWS) -> Levels:
    included = np.broadcast_to(among, len(values))
    names, counts = np.unique(values[included], return_counts=True)
    largest = np.sort(np.argsort(-counts, kind="stable")[:MAX_LEVELS])
    levels = {names[i] or "(blank)": values == names[i] for i in largest if counts[i] >= fewest}
    rest = ~np.any([~included, *levels.values()], axis=0)
    return levels | ({POOLED: rest} if rest.any() else {})


def by_range_or_name(cells: NDArray[Any]) -> Levels:
    """Among numbers, words such as ">89" keep their name."""
    numbers = pd.to_numeric(pd.Series(cells).str.replace(",", "."), errors="coerce").to_numpy(dtype=np.float64)
    known = np.isfinite(numbers)
    if len(set(cells)) <= 12 or known.mean() <= 0.8:
        return by_name(cells)
    ranges = by_range(np.where(known, numbers, np.median(numbers[known])))
    return {name: rows & known for name, rows in ranges.items()} | by_name(cells, among=~known)
