"""The files of a report: the page, and the tables in each format."""

from pathlib import Path

from analysis.comparison.comparison import Comparison
from analysis.formats import file_stem
from analysis.report import page, tables
from analysis.report.cases import Pictures
from analysis.report.text_table import to_csv
from search_spaces.files import write_atomically


def write_report(comparison: Comparison, folder: Path, pictures: Pictures | None = None) -> Path:
    """Returns the page's path."""
    experiment = comparison.experiment
    printed = {"results": tables.results(comparison), "effects": tables.effects(comparison)}
    for metric in dict.fromkeys((experiment.headline, experiment.objective)):
        for backbone, grid in tables.grids(comparison, metric).items():
            printed[f"{metric}-{file_stem(backbone)}"] = grid
    files: dict[str, str] = {}
    for name, table in printed.items():
        files |= {f"{name}.csv": table.csv(), f"{name}.md": table.markdown(), f"{name}.tex": table.latex()}
    exact = {"summary": comparison.summary, "effects": comparison.effects, "subgroups": comparison.subgroups}
    files |= {f"{name}.csv": to_csv(table) for name, table in exact.items()}
    write_atomically(folder / "report.html", page.render(page.payload(comparison, pictures)).encode())
    for name, text in files.items():
        marked = name.endswith(".csv") and not text.isascii()  # the mark tells Excel that the file is UTF-8
        write_atomically(folder / "tables" / name, text.encode("utf-8-sig" if marked else "utf-8"))
    return folder / "report.html"
