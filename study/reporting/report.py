"""Writes a run's report: the page, the tables, the methods and checklist, and the trials for optuna-dashboard."""

import base64
import io
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from PIL import Image

from analysis.comparison.comparison import Comparison
from analysis.report.cases import Pictures
from analysis.report.writing import warn_of_kept_file, write_report
from study.reporting.checklist import checklist
from study.reporting.methods.text import methods_text
from study.reporting.optuna_journal import optuna_journal
from study.storage.reader import RunReader
from study.storage.relocation import data_of_run
from study.storage.shareable_spec import SPEC, spec_to_repeat

THUMBNAIL = 160  # pixels, at most, in a report's file


def held_out_images(reader: RunReader, data: Path | None = None) -> Callable[[int, int], tuple[bytes, str]]:
    """A function from a test row's position and a largest side to the image, as the model saw it, and its type."""
    rows = data_of_run(reader.folder, data)

    def encoded(position: int, side: int) -> tuple[bytes, str]:
        if rows.geometry.is_vector:  # which has no picture
            image = Image.new("L", (1, 1), 200)
        else:
            image = rows.picture(reader.test_rows[position])
        image.thumbnail((side, side))
        kind, buffer = "png" if image.width <= 64 or side > THUMBNAIL else "jpeg", io.BytesIO()
        image.save(buffer, kind)
        return buffer.getvalue(), f"image/{kind}"

    return encoded


def write_run_report(
    reader: RunReader,
    comparison: Comparison,
    folder: Path,
    include_images: bool,
    data: Path | None = None,
    on_kept: Callable[[Path], None] = warn_of_kept_file,
    figures: bool = False,
) -> Path:
    pictures = Pictures(partial(_inline, held_out_images(reader, data))) if include_images else None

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


def _inline(encoded: Callable[[int, int], tuple[bytes, str]], position: int) -> str:
    content, kind = encoded(position, THUMBNAIL)
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
