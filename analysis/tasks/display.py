"""The part of a task that the page shows: its texts, curves and cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from PIL import Image

from analysis.metrics.selective import selective_risk
from analysis.predictions import Booleans, Floats, Integers, Scored
from analysis.tasks.part import Columns, Part

COVERAGES = np.arange(1, 101) / 100


@dataclass(frozen=True)
class Figure:
    title: str
    x: str
    y: str
    note: str = ""


@dataclass(frozen=True)
class PageTexts:
    """What the page says for a task. Its scripts know no task."""

    terms: str  # under the table of scores, besides the glossary
    risk: Figure
    first_coverage: int  # where the slider starts, in percent
    calibration: Figure
    cases: Figure
    case_key: str  # under a case's picture
    subgroups: Mapping[str, tuple[str, str]]  # the heading and the unit of each of `subgroup_metrics`; "%" is a share
    explained: str = "Each part of the image was covered in turn. Each map is scaled to its own largest change."
    has_slices: bool = False  # whether that picture has a row for each slice of a scan


@dataclass(frozen=True)
class Line:
    name: str
    x: Any
    y: Any
    style: Literal["line", "points", "reference"] = "line"


@dataclass(frozen=True)
class Plot:
    """A figure with its data. None of that may be a single case's."""

    texts: Figure
    lines: Sequence[Line]
    y_range: tuple[float, float] | None = None


@dataclass(frozen=True)
class CasePlot:
    """Each test row as a point of error against uncertainty."""

    x: Floats
    y: Floats
    confidently_wrong: Integers  # rows, the worst first
    crosses: Booleans | None = None
    edge: float | None = None  # the slope of a line from the origin that a tenth of the points should lie above

    @classmethod
    def by_rank(cls, scored: Scored, y: Floats, crosses: bool) -> Self:
        """Against the rank in uncertainty, in percent. Cases that tie share a rank."""
        _, tie, sizes = np.unique(-scored.confidence, return_inverse=True, return_counts=True)
        order, wrong = np.argsort(tie, kind="stable"), scored.errors > 0
        rank = 100 * (np.cumsum(sizes) - sizes / 2)[tie] / len(tie)
        return cls(rank, y, order[wrong[order]], wrong if crosses else None)


class Display(Part):
    """This one serves any task whose errors lie between 0 and 1."""

    @property
    def page_texts(self) -> PageTexts:
        return PageTexts(
            terms="",
            risk=Figure("Risk against coverage", "Most confident cases kept (%)", "Error (%)"),
            first_coverage=80,
            calibration=Figure("Calibration", "", ""),
            cases=Figure("Error against uncertainty", "Rank in uncertainty (%), most confident first", "Error"),
            case_key="",
            subgroups={"error": ("Error", "%")},
        )

    def risk_curve(self, scored: Scored, oracle: bool = False) -> Floats:
        """The error on the most confident cases, at each of COVERAGES. The oracle ranks by the true error."""
        kept = np.ceil(COVERAGES * len(scored.y) - 1e-9).astype(int)
        return 100 * selective_risk(scored.errors, -scored.errors if oracle else scored.confidence)[kept - 1]

    def calibration_curves(self, folds: list[Scored]) -> Columns:
        return {}

    def plots(self, folds: list[Scored]) -> list[Plot]:
        """The figures that a journal asks for, of one variant."""
        return []

    def case_plot(self, scored: Scored) -> CasePlot:
        return CasePlot.by_rank(scored, scored.errors, crosses=False)

    def case_words(self, scored: Scored) -> tuple[list[str], list[str]]:
        """Each case's truth, and what the model said."""
        return [""] * len(scored.y), [f"an error of {error:.3g}" for error in scored.errors]

    def case_scores(self, scored: Scored) -> dict[str, Floats]:
        """Each case's scores between 0 and 1, by their names, where the error does not tell all."""
        return {}

    def case_findings(self, scored: Scored) -> Columns | None:
        """For the table of one case's findings."""
        return None

    def case_boxes(self, scored: Scored) -> dict[str, Floats]:
        """What is drawn over each case's picture, by CSS class."""
        return {}

    def case_overlays(self, scored: Scored, row: int, depths: Sequence[float] = ()) -> list[Image.Image]:
        """Transparent pictures of one case. Each is laid over a copy of its image."""
        return []
