"""Writes a run's report: the page, the tables, the methods and checklist, and the trials for optuna-dashboard."""

import base64
import io
import tempfile
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from PIL import Image

from analysis.comparison.comparison import Comparison
from analysis.experiment import Experiment
from analysis.report.cases import Pictures
from analysis.report.writing import warn_of_kept_file, write_report
from study.reporting.checklist import checklist
from study.reporting.methods.text import methods_text
from study.storage.reader import RunReader
from study.storage.relocation import data_of_run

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
) -> Path:
    pictures = Pictures(partial(_inline, held_out_images(reader, data))) if include_images else None

    def documents(tables: Collection[str]) -> dict[str, bytes]:
        return {
            "methods.md": methods_text(reader, comparison).encode(),
            "checklist.md": checklist(reader, comparison, tables).encode(),
            "optuna.log": _optuna_journal(comparison.experiment),
        }

    return write_report(comparison, folder, pictures, documents=documents, on_kept=on_kept)


def _inline(encoded: Callable[[int, int], tuple[bytes, str]], position: int) -> str:
    content, kind = encoded(position, THUMBNAIL)
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _optuna_journal(experiment: Experiment) -> bytes:
    """A copy for optuna-dashboard. Nothing reads it back, so whatever that tool writes cannot harm the run."""
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

    from study.engine.search import optuna_direction

    with tempfile.TemporaryDirectory() as scratch:
        path = str(Path(scratch, "optuna.log"))
        # Optuna's usual lock is a symbolic link, which Windows and some shared disks do not allow.
        storage = optuna.storages.JournalStorage(JournalFileBackend(path, JournalFileOpenLock(path)))
        for result in (result for result in experiment.variants if not result.blend):
            study = optuna.create_study(
                storage=storage, study_name=result.id, direction=optuna_direction(experiment.sign)
            )
            study.add_trials(
                trial.for_optuna() for trial in result.trials if trial.state not in ("running", "interrupted")
            )
        return Path(path).read_bytes()
