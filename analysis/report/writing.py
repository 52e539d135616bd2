"""The files of a report: the page, and the tables in each format."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from analysis.comparison.comparison import Comparison
from analysis.formats import file_stem
from analysis.report import page, paper_tables, shift, tables
from analysis.report.cases import Pictures
from analysis.report.text_table import csv_bytes, to_csv
from search_spaces.common.outputs import OutputKind, check_output, head_of, is_another_file, output_file

# Tables that a later report may lack, when the winner has changed or a set was removed.
_OCCASIONAL = (*(f"winner-{name}" for name in paper_tables.TITLES), *shift.TABLES, "corruptions")


class KeptFileWarning(UserWarning):
    """A document of the report was not written, as the user has a file of that name."""


def kept_file_text(path: Path) -> str:
    return f"{path} is your own file, so it was not written anew"


def warn_of_kept_file(path: Path) -> None:
    warnings.warn(kept_file_text(path), KeptFileWarning, stacklevel=3)


def _is_page(path: Path) -> bool:
    """One that was cut short counts too."""
    start = (page.ASSETS / "page.html").read_bytes().partition(b"{%")[0]
    return start.startswith(head_of(path)[: len(start)])


def write_report(
    comparison: Comparison,
    folder: Path,
    pictures: Pictures | None = None,
    inputs: Sequence[Path] = (),
    documents: Callable[[Collection[str]], Mapping[str, str]] = lambda tables: {},
    on_kept: Callable[[Path], None] = warn_of_kept_file,
) -> Path:
    """Returns the page's path. Nothing is written if a file that is not a report's would be replaced.

    `documents` gives further files and their texts, from the names of the tables. Each is known by its first line,
    and gives way to a user's own file, of which `on_kept` is told.
    """
    experiment = comparison.experiment
    printed = {"results": tables.results(comparison), "effects": tables.effects(comparison)}
    printed |= paper_tables.for_files(comparison) | shift.tables(comparison)
    for metric in dict.fromkeys((experiment.headline, experiment.objective)):
        for backbone, grid in tables.grids(comparison, metric).items():
            printed[f"{metric}-{file_stem(backbone)}"] = grid
    files: dict[str, str] = {}
    for name, table in printed.items():
        files |= {f"{name}.csv": table.csv(), f"{name}.md": table.markdown(), f"{name}.tex": table.latex()}
    exact = {
        "summary": comparison.summary,
        "scores": comparison.every_score,
        "effects": comparison.effects,
        "subgroups": comparison.subgroups,
    }
    if experiment.degraded:
        exact["corruptions"] = comparison.shift.degradation
    files |= {f"{name}.csv": to_csv(table) for name, table in exact.items()}
    contents = {
        folder / "tables" / name: csv_bytes(text) if name.endswith(".csv") else text.encode()
        for name, text in files.items()
    }
    texts = {folder / name: text.encode() for name, text in documents(printed).items()}
    report = folder / "report.html"
    known = report.exists() or (folder / "run.json").exists()

    def begins_alike(path: Path) -> bool:
        return head_of(path).partition(b"\n")[0] == contents[path].partition(b"\n")[0]

    kinds = {report: OutputKind("a report", _is_page, private=bool(pictures))}
    kinds |= dict.fromkeys(contents, OutputKind("a report's table", lambda path: known or begins_alike(path)))
    contents |= texts
    for path in texts:
        document = OutputKind("part of a report", begins_alike)
        if is_another_file(path, document):
            on_kept(path)
        else:
            kinds[path] = document
    contents[report] = page.render(page.payload(comparison, pictures)).encode()
    for path, kind in kinds.items():
        check_output(path, kind, inputs)
    for path, kind in kinds.items():
        with output_file(path, kind) as file:
            file.write(contents[path])
    if known:
        occasional = {folder / f"tables/{name}.{suffix}" for name in _OCCASIONAL for suffix in ("csv", "md", "tex")}
        for path in occasional - set(contents):
            path.unlink(missing_ok=True)
    return report
