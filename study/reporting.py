"""Writes a run's report, its tables, and its trials in the form that optuna-dashboard opens."""

import base64
import io
import os
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from analysis.evaluation import Analysis
from study.relocation import data_of_run
from study.run_reader import RunReader

THUMBNAIL = 160  # pixels, at most, in a report's file


def held_out_images(reader: RunReader, data: Path | None = None) -> Callable[[int, int], tuple[bytes, str]]:
    """A function from a test row's position and a largest side to the image, as the model saw it, and its type."""
    images = data_of_run(reader.manifest, data).data.images

    def encoded(position: int, side: int) -> tuple[bytes, str]:
        pixels = images[reader.test_rows[position]]
        if pixels.shape[1:] == (1, 1):  # a feature vector has no picture
            image = Image.new("L", (1, 1), 200)
        else:
            image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
        image.thumbnail((side, side))
        kind, buffer = "png" if image.width <= 64 or side > THUMBNAIL else "jpeg", io.BytesIO()
        image.save(buffer, kind)
        return buffer.getvalue(), f"image/{kind}"

    return encoded


def write_report(
    reader: RunReader, analysis: Analysis, folder: Path, include_images: bool, data: Path | None = None
) -> Path:
    encoded = held_out_images(reader, data) if include_images else None

    def inline(position: int) -> str:
        content, kind = encoded(position, THUMBNAIL) if encoded else (b"", "")
        return f"data:{kind};base64,{base64.b64encode(content).decode()}"

    page = analysis.write(folder, inline if encoded else None)
    _write_optuna_journal(analysis, folder / "optuna.log")
    return page


def _write_optuna_journal(analysis: Analysis, path: Path) -> None:
    """A copy for optuna-dashboard. Nothing reads it back, so whatever that tool writes cannot harm the run."""
    import optuna
    from optuna.storages.journal import JournalFileBackend

    from study.engine.search import frozen_trial, optuna_direction

    evidence, partial = analysis.evidence, path.with_name(f".{path.name}.{os.getpid()}.part")
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(partial)))
    direction = optuna_direction(evidence.metrics[evidence.objective].sign)
    for entry in evidence.entries:
        ended = [trial for trial in entry.trials if trial["state"] in ("complete", "pruned", "failed")]
        optuna.create_study(storage=storage, study_name=entry.id, direction=direction).add_trials(
            map(frozen_trial, ended)
        )
    partial.replace(path)
