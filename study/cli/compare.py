from pathlib import Path
from typing import Annotated

import typer

from study.cli.options import option


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN RUN...", help="Run folders, one for each data set.")],
    out: Annotated[Path, option("The folder for the page, tables and figure.", "--out", "-o", metavar="DIR")],
) -> None:
    """Set studies of several data sets side by side, and rank their variants."""
    from analysis.across.report import rank_table, write_across
    from analysis.report.writing import kept_file_text
    from study.reporting.across import read_runs
    from study.terminal.text import make_console, table

    across, console = read_runs(runs), make_console()
    page = write_across(across, out, lambda path: console.print(f"Note: {kept_file_text(path)}.", style="yellow"))
    ranks = rank_table(across)
    console.print(table(ranks.header, ranks.rows, ranks.left))
    console.print(ranks.caption, style="dim")
    console.print("", *across.sentences(), "", sep="\n")
    console.print(f"Report: {page}", soft_wrap=True)
