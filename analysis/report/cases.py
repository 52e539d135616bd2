"""Single test cases for the page: error against uncertainty and, only if images are given, who they are."""

from collections.abc import Callable

import numpy as np

from analysis.experiment import VariantResult
from analysis.tasks.base import Columns, Task

POINTS = 1500
GALLERY = 8

Pictures = Callable[[int], str]  # from a test row's position to the address of its image


def single_cases(task: Task, result: VariantResult, identified: bool) -> Columns:
    """Of the first fold. A large test set is sampled, the same rows for every variant, plus the galleries'."""
    fold, scored = next(iter(result.scored("test").items()))
    plot, confidence = task.case_plot(scored), scored.confidence
    varies = np.ptp(confidence) > 1e-9 * np.abs(confidence).max()
    uncertain = np.argsort(confidence, kind="stable")[: GALLERY if varies else 0]
    galleries = {"uncertain": uncertain, "wrong": plot.confidently_wrong[:GALLERY]}
    sample = np.random.default_rng(0).permutation(len(confidence))[:POINTS]
    rows = np.unique(np.concatenate([sample, *galleries.values()]))
    if not identified:  # even the order of the rows could be matched to the data
        rows = rows[np.lexsort((plot.y[rows], plot.x[rows]))]
    found = {"fold": fold, "of": len(confidence), "x": plot.x[rows], "y": plot.y[rows], "edge": plot.edge}
    found["wrong"] = None if plot.crosses is None else plot.crosses[rows]
    if not identified:
        return found
    return found | {
        "rows": rows,
        "lines": [task.case_lines(scored, row) for row in rows],
        "boxes": [task.case_boxes(scored, row) for row in rows],
        "galleries": {name: np.searchsorted(rows, chosen) for name, chosen in galleries.items()},
    }
