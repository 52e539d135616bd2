from pathlib import Path
from typing import Annotated

import typer

from search_spaces.common.errors import InputError
from study.cli.options import option
from study.terminal.text import make_console


def evaluate(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="y, mean and std; or y and p_<class>.")],
    out: Annotated[
        Path | None, option("The report's folder; TABLE-report by default.", "--out", "-o", metavar="DIR")
    ] = None,
    task: Annotated[str | None, option("box, if the four targets are one.", "--task", metavar="TASK")] = None,
    objective: Annotated[str | None, option("The metric that picks the winner.", metavar="METRIC")] = None,
    unit: Annotated[str, option("The target's unit, for the axes.", metavar="TEXT")] = "",
    decimal: Annotated[str | None, option("The decimal mark, if the table leaves it open.", metavar=".|,")] = None,
    positive: Annotated[str | None, option("The class that sensitivity speaks of.", metavar="CLASS")] = None,
    ordered: Annotated[str | None, option("The grades from the lowest, for quadratic kappa.", metavar="A,B,C")] = None,
    encoding: Annotated[str | None, option("Such as cp1251, if not UTF-8 or Windows-1252.", metavar="NAME")] = None,
    group: Annotated[
        str | None, option("The column of patients, if its name does not say so; or none.", metavar="COLUMN")
    ] = None,
    subgroups: Annotated[
        list[str] | None,
        option("Columns to break the scores down by; by default those that are plainly safe.", metavar="A,B"),
    ] = None,
    unknown: Annotated[str, option("Values of y that stand for a missing one.", metavar="999,-1")] = "",
    real: Annotated[str, option("Values of y that look like such codes, and are right.", metavar="999,-1")] = "",
) -> None:
    """Analyse the predictions of any other tool."""
    from analysis.report.writing import write_report
    from study.reporting.imported import analyse_table
    from study.terminal.results import show_results

    if out and (out / "run.json").exists():
        raise InputError(f"--out {out}: this is a run folder, which has a report of its own. Choose another.")
    listed = subgroups and [name.strip() for column in subgroups for name in column.split(",") if name.strip()]
    comparison = analyse_table(
        table,
        decimal,
        encoding,
        task_name=task,
        objective=objective,
        unit=unit,
        positive=positive,
        ordered=[name.strip() for name in ordered.split(",")] if ordered else False,
        group=group,
        subgroups=listed if subgroups else None,
        unknown=unknown.replace(",", " ").split(),
        real=real.replace(",", " ").split(),
    )
    page = write_report(comparison, out or Path(f"{table.stem}-report"), inputs=[table])
    console = make_console()
    console.print(f"Columns. {comparison.experiment.provenance['Columns']}\n")
    show_results(comparison, console)
    console.print(f"Report: {page}", soft_wrap=True)
