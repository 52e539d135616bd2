"""A report's main figures as PDF and PNG files. They are drawn by Matplotlib, so they need no browser."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from analysis.comparison.comparison import Comparison
from analysis.report import charts, tables
from analysis.report.charts import COLOURS, Chart
from search_spaces.common.text import printable

PANEL_INCHES, DPI = (3.6, 2.9), 200
MOST_COLUMNS = 3
MOST_RANKED = 40
DASHES = ("-", "--", ":")
_STYLE = {
    "text.parse_math": False,  # a name may hold a dollar sign
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#edf0f3",
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "svg.hashsalt": "uq-study",
}
_UNDATED: dict[str, Any] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


@contextmanager
def own_style() -> Iterator[None]:
    """Whatever the caller's settings are. It must hold while a figure is made and saved."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield


def encoded(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=DPI, metadata=_UNDATED[kind])
    return content.getvalue()


def as_files(figures: Mapping[str, Figure]) -> dict[str, bytes]:
    return {f"figures/{name}.{kind}": encoded(own, kind) for name, own in figures.items() for kind in ("pdf", "png")}


def _look(place: int) -> dict[str, Any]:
    return {"color": COLOURS[place % len(COLOURS)], "linestyle": DASHES[place // 8 % len(DASHES)]}


def _draw(axes: Axes, chart: Chart, variants: Sequence[str]) -> dict[str, tuple[Any, str]]:
    """Returns each variant's line and name."""
    drawn = {}
    for series in chart.series[: len(COLOURS)]:
        look: dict[str, Any] = _look(variants.index(series.variant)) | {"linewidth": 1.4, "markersize": 3}
        if series.low is not None and series.high is not None:
            axes.vlines(series.x, series.low, series.high, color=look["color"], linewidth=0.9)
        steps = "steps-post" if chart.style == "steps" else "default"
        (line,) = axes.plot(series.x, series.y, drawstyle=steps, marker="" if chart.style == "lines" else "o", **look)
        drawn[series.variant] = line, series.name
    if chart.diagonal:
        axes.plot([0, 100], [0, 100], color="grey", linestyle="--", linewidth=0.8, zorder=1)
    if chart.log_x:
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter("{x:g}")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    best = f", the best {len(COLOURS)} of {len(chart.series)}" if len(chart.series) > len(COLOURS) else ""
    axes.set(
        title=printable(chart.texts.title + best), xlabel=printable(chart.texts.x), ylabel=printable(chart.texts.y)
    )
    return drawn


def panels(shown: Sequence[Chart], variants: Sequence[str]) -> Figure:
    """Side by side, above one legend. A variant's place in `variants` gives its colour."""
    columns = min(len(shown), MOST_COLUMNS)
    rows, width = math.ceil(len(shown) / columns), max(PANEL_INCHES[0] * columns, 4.6)
    figure, drawn = Figure(layout="constrained"), dict[str, tuple[Any, str]]()
    for place, chart in enumerate(shown):
        drawn |= _draw(figure.add_subplot(rows, columns, place + 1), chart, variants)
    names = [printable(name) for _, name in drawn.values()]
    across = max(min(int(width / (0.65 + 0.07 * max(map(len, names)))), len(names)), 1)
    figure.legend([line for line, _ in drawn.values()], names, loc="outside lower center", frameon=False, ncols=across)
    figure.set_size_inches(width, PANEL_INCHES[1] * rows + 0.2 * math.ceil(len(names) / across))
    return figure


def _ranking(comparison: Comparison, variants: Sequence[str]) -> Figure:
    experiment, finished = comparison.experiment, comparison.resampled.variants
    shown = [variant for variant in tables.ranked(comparison)["variant"] if variant in finished][:MOST_RANKED]
    names = [printable(finished[variant].label) for variant in shown]
    figure = Figure((3.8 + 0.07 * max(map(len, names)), 1.1 + 0.24 * len(shown)), layout="constrained")
    axes = figure.add_subplot()
    for place, variant in enumerate(shown):
        score, colour = comparison.resampled.own(variant, experiment.objective), _look(variants.index(variant))["color"]
        axes.hlines(place, score.low, score.high, color=colour)
        axes.plot(score.estimate, place, "o", color=colour, markersize=4.5)
    axes.set_yticks(np.arange(len(shown)), names)
    score_name = experiment.task.label_with_unit(experiment.task.metrics[experiment.objective])
    axes.set(xlabel=printable(f"Test {score_name}, with 95% intervals"), ylim=(len(shown) - 0.5, -0.5))
    axes.set_title("In the order of validation")
    return figure


def figure_files(comparison: Comparison) -> dict[str, bytes]:
    """By their paths in the report's folder."""
    variants = [result.id for result in comparison.experiment.variants]
    by_name = {
        "risk": [charts.risk(comparison)],
        "calibration": [charts.calibration(comparison)],
        "budget": charts.budget(comparison),
        "learning-curves": charts.learning_curves(comparison),
    }
    with own_style():
        figures = {name: panels(own, variants) for name, own in by_name.items() if own and own[0].series}
        if comparison.resampled.variants:
            figures["ranking"] = _ranking(comparison, variants)
        return as_files(figures)
