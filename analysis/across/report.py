"""The page, tables and figure that set several studies side by side."""

import base64
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import jinja2
import pandas as pd

from analysis.across.ranks import AcrossSets
from analysis.comparison.comparison import Comparison
from analysis.formats import listing, number, with_sd
from analysis.report import charts, page, tables
from analysis.report.folder import PAGE, ReportFolder
from analysis.report.text_table import TextTable
from analysis.report.writing import table_files, warn_of_kept_file
from search_spaces.common.errors import InputError
from search_spaces.common.outputs import OutputKind, check_output, head_of

TEMPLATE = page.ASSETS / "across.html"
LACKING = "not run"


def rank_table(across: AcrossSets) -> TextTable:
    rows = [
        [across.labels[variant], *(number(rank, 1).removesuffix(".0") for rank in ranks), number(mean, 2)]
        for variant, *ranks, mean in across.ranks.itertuples(index=False)
    ]
    by_run = {name: run.experiment.task.metrics[run.experiment.objective].label for name, run in across.runs.items()}
    scores = set(by_run.values())
    by = (
        scores.pop() if len(scores) == 1 else listing([f"{own} on {name}" for name, own in by_run.items()], len(by_run))
    )
    caption = f"Ranks by test {by}. The best is 1, and equal scores share their mean rank."
    return TextTable(caption, ["Variant", *across.runs, "Mean rank"], rows)


def _cell(run: Comparison, variant: str, metric: str) -> str:
    if variant not in run.resampled.variants:
        return next(("unfinished" for own in run.experiment.variants if own.id == variant), LACKING)
    row = run.summary.set_index("variant").loc[variant]
    return with_sd(row[metric], row[f"{metric}_sd"], tables.decimal_places(run)[metric])


def score_tables(across: AcrossSets) -> dict[str, TextTable]:
    """One for each metric, with a column for each run that has it. The objectives come first."""
    experiments = [run.experiment for run in across.runs.values()]
    names = [*(own.objective for own in experiments), *(name for own in experiments for name in own.task.metrics)]
    by_metric = {}
    for metric in dict.fromkeys(names):
        runs = {name: run for name, run in across.runs.items() if metric in run.experiment.task.metrics}
        tasks = [run.experiment.task for run in runs.values()]
        rows = [
            [across.labels[variant], *(_cell(run, variant, metric) for run in runs.values())]
            for variant in across.ranks["variant"]
        ]
        caption = f"Test {tasks[0].metrics[metric].label}."
        if any("±" in cell for row in rows for cell in row[1:]):
            caption += " Mean ± standard deviation over the folds' fits."
        units = ["", *(task.unit_of(task.metrics[metric]) for task in tasks)]
        by_metric[metric] = TextTable(caption, ["Variant", *runs], rows, 1, units)
    return by_metric


def every_score(across: AcrossSets) -> pd.DataFrame:
    scores = pd.concat({name: run.scores for name, run in across.runs.items()}, names=["run"])
    return scores.reset_index("run").drop(columns="split").reset_index(drop=True)


def _curves(across: AcrossSets) -> list[charts.Chart]:
    """Each run's QP or risk-coverage curves, under the names that all share."""
    by_run = {name: charts.risk(run) for name, run in across.runs.items()}
    return [
        replace(
            chart,
            texts=replace(chart.texts, title=name),
            series=[replace(series, name=across.labels[series.variant]) for series in chart.series],
        )
        for name, chart in by_run.items()
    ]


def _is_ours(path: Path) -> bool:
    start = TEMPLATE.read_bytes().partition(b"{{")[0]
    return start.startswith(head_of(path)[: len(start)])


def write_across(across: AcrossSets, folder: Path, on_kept: Callable[[Path], None] = warn_of_kept_file) -> Path:
    """Returns the page's path."""
    from analysis.report import figures

    if (folder / "run.json").exists():
        raise InputError(f"{folder}: this is a run folder, with a report of its own. Choose another folder.")
    check_output(folder / PAGE, OutputKind("a page from `study compare`", _is_ours))
    ranks, scores = rank_table(across), score_tables(across)
    contents = table_files({"ranks": ranks, **scores}, {"ranks": across.ranks, "scores": every_score(across)})
    with figures.own_style():
        grid = figures.panels(_curves(across), list(across.labels))
        contents |= figures.as_files({"risk": grid})
        picture = base64.b64encode(figures.encoded(grid, "svg")).decode()
    contents[PAGE] = (
        jinja2.Template(TEMPLATE.read_text("utf-8"), autoescape=True)
        .render(
            style=(page.ASSETS / "page.css").read_text("utf-8"),
            across=across,
            ranks=ranks,
            scores=scores.values(),
            picture=picture,
        )
        .encode()
    )
    return ReportFolder(folder).write(contents, [], on_kept)[PAGE]


class Across:
    """What `study.compare` returns."""

    def __init__(self, across: AcrossSets) -> None:
        self._across = across

    def __str__(self) -> str:
        return " ".join(self._across.sentences())

    def _repr_html_(self) -> str:
        return rank_table(self._across).html(str(self))

    def ranks(self) -> pd.DataFrame:
        """variant, its rank in each run by the test objective, and mean_rank. One that a run lacks has none."""
        return self._across.ranks.copy()

    def report(self, folder: str | os.PathLike[str]) -> Path:
        """Write report.html, tables/ and figures/ into a folder. Returns the page's path."""
        return write_across(self._across, Path(folder))
