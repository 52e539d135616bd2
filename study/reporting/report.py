"""Writes a run's report: the page, the tables, the methods and checklist, and the trials for optuna-dashboard."""

import base64
from collections.abc import Callable, Collection
from pathlib import Path

from analysis.comparison.comparison import Comparison
from analysis.report.cases import Pictures
from analysis.report.writing import warn_of_kept_file, write_report
from study.reporting.checklist import checklist
from study.reporting.held_out_images import HeldOutImages
from study.reporting.methods.text import methods_text
from study.reporting.optuna_journal import optuna_journal
from study.storage.reader import RunReader
from study.storage.shareable_spec import SPEC, spec_to_repeat


def write_run_report(
    reader: RunReader,
    comparison: Comparison,
    folder: Path,
    include_images: bool,
    data: Path | None = None,
    on_kept: Callable[[Path], None] = warn_of_kept_file,
    figures: bool = False,
) -> Path:
    pictures = _inline_pictures(HeldOutImages(reader, data)) if include_images else None

    def documents(tables: Collection[str]) -> dict[str, bytes]:
        files = {
            "methods.md": methods_text(reader, comparison).encode(),
            "checklist.md": checklist(reader, comparison, tables).encode(),
            "optuna.log": optuna_journal(reader.folder, comparison.experiment),
        }
        if folder.resolve() == reader.folder.path.resolve():  # its filters may name patients
            files[SPEC] = spec_to_repeat(reader.spec).encode()
        if figures:
            from analysis.report.figures import figure_files  # Matplotlib takes half a second to import

            files |= figure_files(comparison)
        return files

    return write_report(comparison, folder, pictures, documents=documents, on_kept=on_kept)


def _inline_pictures(images: HeldOutImages) -> Pictures:
    def address(position: int, setup: str) -> str:
        content, kind = images.encoded(position, setup)
        return f"data:{kind};base64,{base64.b64encode(content).decode()}"

    return Pictures(address, images.setups)
