"""The files of a report: the page, and the tables in each format."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd

from analysis.comparison.comparison import Comparison
from analysis.formats import file_stem
from analysis.report import method_tables, page, paper_tables, shift, tables
from analysis.report.cases import Pictures
from analysis.report.folder import PAGE, ReportFolder, beside
from analysis.report.text_table import TextTable, csv_bytes, to_csv
from search_spaces.common.outputs import OutputKind, check_output, head_of

# Tables that a later report may lack, when the winner has changed or a set was removed.
_OCCASIONAL = (*(f"winner-{name}" for name in paper_tables.TABLES), *shift.TABLES, "corruptions")


class KeptFileWarning(UserWarning):
    """A file of the report went beside the user's own, or edited, file of that name."""


def kept_file_text(path: Path) -> str:
    return f"{path} is your own or has your edits, so it is kept, and the new one is {beside(path).name}"


def warn_of_kept_file(path: Path) -> None:
    warnings.warn(kept_file_text(path), KeptFileWarning, stacklevel=3)


def _is_page(path: Path) -> bool:
    """One that was cut short counts too."""
    start = (page.ASSETS / "page.html").read_bytes().partition(b"{%")[0]
    return start.startswith(head_of(path)[: len(start)])


def table_files(printed: Mapping[str, TextTable], exact: Mapping[str, pd.DataFrame]) -> dict[str, bytes]:
    """By their paths. An exact table takes the place of the printed one's CSV file."""
    files: dict[str, str] = {}
    for name, table in printed.items():
        files |= {f"{name}.csv": table.csv(), f"{name}.md": table.markdown(), f"{name}.tex": table.latex()}
    files |= {f"{name}.csv": to_csv(table) for name, table in exact.items()}
    return {
        f"tables/{name}": csv_bytes(text) if name.endswith(".csv") else text.encode() for name, text in files.items()
    }


def write_report(
    comparison: Comparison,
    folder: Path,
    pictures: Pictures | None = None,
    inputs: Sequence[Path] = (),
    documents: Callable[[Collection[str]], Mapping[str, bytes]] = lambda tables: {},
    on_kept: Callable[[Path], None] = warn_of_kept_file,
) -> Path:
    """Returns the page's path. Nothing is written if an input, or a page that is no report, would be replaced.

    `documents` gives further files and their contents, from the names of the tables. `on_kept` is told of each file
    that has the user's edits.
    """
    experiment = comparison.experiment
    printed = {"results": tables.results(comparison), "effects": tables.effects(comparison)}
    printed |= paper_tables.for_files(comparison) | method_tables.for_files(comparison) | shift.tables(comparison)
    for metric in dict.fromkeys((experiment.headline, experiment.objective)):
        for backbone, grid in tables.grids(comparison, metric).items():
            printed[f"{metric}-{file_stem(backbone)}"] = grid
    exact = {
        "summary": comparison.summary,
        "scores": comparison.every_score,
        "effects": comparison.effects,
        "subgroups": comparison.subgroups,
    }
    if final := comparison.final():
        tested = {split: comparison.final(split) for split in experiment.test_sets}
        scores = [own.comparison.scores.assign(split=split) for split, own in tested.items() if own]
        exact["final-scores"] = pd.concat([table[table["variant"] == final.result.id] for table in scores])
    optional = {
        "subgroup-scores": comparison.subgroup_scores,
        "reference": comparison.against_reference,
        "pairs": comparison.pairs,
    }
    exact |= {name: table for name, table in optional.items() if len(table)}
    if experiment.degraded:
        exact["corruptions"] = comparison.shift.degradation
    contents = table_files(printed, exact)
    contents |= documents(printed)
    contents[PAGE] = page.render(page.payload(comparison, pictures)).encode()
    check_output(folder / PAGE, OutputKind("a report", _is_page))
    for name in contents:
        check_output(folder / name, OutputKind("part of a report", lambda _: True), inputs)
    report = ReportFolder(folder)
    if not report.ledger and (folder / PAGE).is_file():
        report.adopt([*contents, *(f"tables/{name}.{end}" for name in _OCCASIONAL for end in ("csv", "md", "tex"))])
    return report.write(contents, [PAGE] if pictures else [], on_kept)[PAGE]
