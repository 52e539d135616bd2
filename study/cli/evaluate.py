from pathlib import Path
from typing import Annotated

import typer

from search_spaces.common.errors import InputError
from study.cli.options import MasksOption, option
from study.terminal.text import make_console


def evaluate(
    given: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[TABLE]", help="y, mean and std; or y and p_<class>. With --masks, the cases."),
    ] = None,
    masks: MasksOption = None,
    predicted: Annotated[list[Path] | None, option("Other tools' masks, a folder for each.", metavar="DIR...")] = None,
    classes: Annotated[str, option("The structures of the masks' values.", metavar="1=A,2=B")] = "",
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
    unknown: Annotated[
        str, option("Values of y that stand for a missing one, or of masks for pixels not judged.", metavar="999,-1")
    ] = "",
    real: Annotated[str, option("Values of y that look like such codes, and are right.", metavar="999,-1")] = "",
) -> None:
    """Analyse the predictions of any other tool."""
    from analysis.report.writing import write_report
    from study.data.tables.reading import TABLE_SUFFIXES
    from study.reporting.imported import analyse_table
    from study.terminal.results import show_results

    if out and (out / "run.json").exists():
        raise InputError(f"--out {out}: this is a run folder, which has a report of its own. Choose another.")
    listed = subgroups and [name.strip() for column in subgroups for name in column.split(",") if name.strip()]
    unknown_values = unknown.replace(",", " ").split()
    tables = [path for path in given or () if not masks or path.suffix.lower() in TABLE_SUFFIXES]
    if len(tables) > 1 or not (tables or masks) or bool(masks) != bool(predicted):
        raise InputError("give one table of predictions, or --masks TRUE --predicted DIR...")
    if masks and predicted:
        from study.reporting.imported_masks import MaskRequest, analyse_masks

        folders = [*predicted, *(path for path in given or () if path not in tables)]  # an option takes one value
        table = tables[0] if tables else None
        named = _classes(classes)
        comparison = analyse_masks(MaskRequest(masks, folders, table, group, listed, named, unknown_values, objective))
    else:
        comparison = analyse_table(
            tables[0],
            decimal,
            encoding,
            task_name=task,
            objective=objective,
            unit=unit,
            positive=positive,
            ordered=[name.strip() for name in ordered.split(",")] if ordered else False,
            group=group,
            subgroups=listed if subgroups else None,
            unknown=unknown_values,
            real=real.replace(",", " ").split(),
        )
    page = write_report(comparison, out or Path(f"{(masks or tables)[0].absolute().stem}-report"), inputs=tables)
    console = make_console()
    for name in {"Columns", "Masks"} & set(comparison.experiment.provenance):
        console.print(f"{name}. {comparison.experiment.provenance[name]}\n")
    show_results(comparison, console)
    console.print(f"Report: {page}", soft_wrap=True)


def _classes(written: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in written.split(",") if pair.strip()]
    if not all(value.strip() and name.strip() for value, _, name in pairs):
        raise InputError(f"--classes {written}: write each value and its name, as in 1=liver,2=tumour.")
    return {value.strip(): name.strip() for value, _, name in pairs}
