"""Single test cases for the page: error against uncertainty and, only if images are given, who they are."""

import base64
import io
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
from PIL import Image

from analysis.experiment import VariantResult
from analysis.formats import decimals
from analysis.tasks.base import Task
from analysis.tasks.part import Columns

POINTS = 1500  # that are sampled for the plot, the same for every variant
EXTREMES = 25  # of the largest errors and doubts, which are always plotted
GALLERY = 8


@dataclass(frozen=True)
class Pictures:
    """Addresses, from a test row's position and a setup's name."""

    image: Callable[[int, str], str]
    setups: Collection[str] = ()  # that have images of their own
    live: bool = False  # they come from a server, so every case has one and a saliency map

    def setup_of(self, result: VariantResult) -> str:
        setup = result.axes.get("setup", "")
        return setup if setup in self.setups else ""


def single_cases(task: Task, result: VariantResult, identified: bool) -> Columns:
    """All test cases of the first fold. `plotted` and the galleries hold positions among them."""
    fold, scored = next(iter(result.scored("test").items()))
    plot, confidence = task.display.case_plot(scored), scored.confidence
    varies = np.ptp(confidence) > 1e-9 * np.abs(confidence).max()
    worst = np.argsort(-plot.y, kind="stable")
    ranked = {
        "errors": worst,
        "uncertain": np.argsort(confidence, kind="stable")[: None if varies else 0],
        "wrong": plot.confidently_wrong[: None if varies else 0],
    }
    sample = np.random.default_rng(0).permutation(len(confidence))[:POINTS]
    extremes = [order[:EXTREMES] for order in ranked.values()]
    plotted = np.isin(np.arange(len(confidence)), np.concatenate([sample, *extremes]))
    # Without ids, even the order of the rows could be matched to the data.
    order = np.arange(len(confidence)) if identified else np.lexsort((plot.y, plot.x))
    # Most errors of a good classifier are next to 0, and need no figures of their own.
    error_places = min(decimals(plot.y), decimals([plot.y.max()]) + 1)
    described = {
        "fold": fold,
        "x": plot.x[order],
        "y": plot.y[order],
        "places": {"x": decimals(plot.x), "y": error_places},
        "edge": plot.edge,
        "wrong": None if plot.crosses is None else plot.crosses[order],
        "plotted": np.flatnonzero(plotted[order]),
    }
    if not identified:
        return described
    truth, said = task.display.case_words(scored)
    galleries = {name: rows[:GALLERY] for name, rows in ranked.items()}
    shown = {int(row) for rows in galleries.values() for row in rows}
    overlays = {row: list(map(_inline, task.display.case_overlays(scored, row))) for row in sorted(shown)}
    drawn = {"boxes": task.display.case_boxes(scored), "overlays": {row: own for row, own in overlays.items() if own}}
    details = {"scores": task.display.case_scores(scored), "findings": task.display.case_findings(scored)}
    return described | drawn | details | {"truth": truth, "said": said, "worst": worst, "galleries": galleries}


def _inline(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
