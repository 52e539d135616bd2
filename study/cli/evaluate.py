from pathlib import Path
from typing import Annotated

import typer

from study.cli.options import option
from study.cli.terminal.text import make_console


def evaluate(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="y, mean and std; or y and p_<class>.")],
    out: Annotated[
        Path | None, option("The report's folder; TABLE-report by default.", "--out", "-o", metavar="DIR")
    ] = None,
    task: Annotated[str | None, option("box, if the four targets are one.", "--task", metavar="TASK")] = None,
    objective: Annotated[str | None, option("The metric that picks the winner.", metavar="METRIC")] = None,
    unit: Annotated[str, option("The target's unit, for the axes.", metavar="TEXT")] = "",
    decimal: Annotated[str | None, option("The decimal mark, if the table leaves it open.", metavar=".|,")] = None,
) -> None:
    """Analyse the predictions of any other tool."""
    from analysis.report.files import write_report
    from study.cli.terminal.results import show_results
    from study.reporting.foreign import analyse_table

    comparison, console = analyse_table(table, task, objective, unit, decimal), make_console()
    show_results(comparison, console)
    console.print(f"Report: {write_report(comparison, out or Path(f'{table.stem}-report'))}", soft_wrap=True)
