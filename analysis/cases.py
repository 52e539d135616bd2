"""Single test cases for the page: error against uncertainty and, only if images are given, who they are."""

from collections.abc import Callable
from typing import Any

import numpy as np

from analysis.evidence import Entry, Evidence

POINTS = 1500
GALLERY = 8

Pictures = Callable[[int], str]  # from a test row's position to the address of its image


def cases(evidence: Evidence, entry: Entry, identified: bool) -> dict[str, Any]:
    """Of the entry's first fold. A large test set is sampled, the same rows for every entry, plus the galleries'."""
    fold, scored = next(iter(entry.scored("test").items()))
    errors, doubt = scored.errors, -scored.sureness
    if evidence.classifies:
        wrong = np.flatnonzero(errors > 0)
        wrong = wrong[np.argsort(doubt[wrong], kind="stable")]
        # Right or wrong alone would give two flat lines, so the plot shows the doubt in the true class.
        truth = scored.prediction.log_probabilities[np.arange(len(errors)), scored.y]
        y, x = -np.expm1(truth), 100 * (np.argsort(np.argsort(doubt, kind="stable")) + 0.5) / len(doubt)
    else:
        x, y = np.sqrt(doubt), np.sqrt(errors)
        wrong = np.argsort(-y / x, kind="stable")
        wrong = wrong[(x <= np.median(x) * (1 + 1e-9))[wrong] & (y > x)[wrong]]  # of the surer half, and off by more
    ranks = bool(np.ptp(doubt) > 1e-9 * np.abs(doubt).max())
    galleries = {"uncertain": np.argsort(-doubt, kind="stable")[: GALLERY * ranks], "wrong": wrong[:GALLERY]}
    sample = np.random.default_rng(0).permutation(len(errors))[:POINTS]
    rows = np.unique(np.concatenate([sample, *galleries.values()]))
    if not identified:  # even the order of the rows could be matched to the data
        rows = rows[np.lexsort((y[rows], x[rows]))]
    found = {
        "fold": fold,
        "of": len(errors),
        "x": x[rows],
        "y": y[rows],
        "wrong": errors[rows] > 0 if evidence.classifies else None,
    }
    if not identified:
        return found
    said = scored.prediction.predicted if evidence.classifies else scored.prediction.mean
    return found | {
        "rows": rows,
        "said": said[rows],
        "probability": scored.prediction.probability[rows] if evidence.classifies and evidence.probabilities else None,
        "galleries": {name: np.searchsorted(rows, chosen) for name, chosen in galleries.items()},
    }
