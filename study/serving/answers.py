"""Writes a predictor's answers as CSV, a batch at a time."""

import codecs
import shutil
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from analysis.report.text_table import to_csv
from search_spaces.common.errors import InputError, count
from search_spaces.common.outputs import OutputKind, check_output, head_of, output_file
from search_spaces.common.text import printable
from study.serving.drift_alarm import DriftWarning
from study.serving.mask_files import NoSegWarning
from study.serving.predictor import ModelWarning, Predictor
from study.serving.sources import LeftOutWarning


def _holds_answers(path: Path) -> bool:
    header = head_of(path).removeprefix(codecs.BOM_UTF8).partition(b"\n")[0]
    return header.startswith(b"image,") and b",refer,reason" in header


ANSWERS = OutputKind("a table from `study predict`", _holds_answers, private=True)


def write_answers(
    model: Path,
    inputs: list[Path],
    images: Path | None,
    out: Path | None,
    device: str = "auto",
    explain: Path | None = None,
    masks: Path | None = None,
) -> str:
    """Returns the warnings, and a sentence that counts the referrals."""
    if out:
        check_output(out, ANSWERS, [model, *inputs])
        if out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".tsv", ".json"):
            raise InputError(f"--out {out}: the answers are written as CSV. Name a .csv file.")
    for option, folder in {"--explain": explain, "--masks": masks}.items():
        if folder and any(folder.resolve().is_relative_to(path.resolve()) for path in inputs if path.is_dir()):
            raise InputError(f"{option} {folder}: the maps would lie among the images to predict. Name another folder.")
    reasons: Counter[str] = Counter()

    def texts() -> Iterator[str]:
        batches = Predictor(model, device).predict_in_batches(*inputs, images=images, explain=explain, masks=masks)
        for number, table in enumerate(batches):
            reasons.update(reason.partition(":")[0] for reason in table["reason"])
            yield to_csv(table, header=not number)

    with warnings.catch_warnings(record=True, action="always") as heard:
        if out:
            _write(texts(), out)
        elif sys.stdout.isatty():
            sys.stdout.writelines(map(printable, texts()))
        else:
            sys.stdout.buffer.writelines(text.encode() for text in texts())
    lines = [f"Warning: {warning.message}" for warning in heard or () if warning.category is DriftWarning]
    for warning in heard or ():
        if warning.category in (ModelWarning, LeftOutWarning, NoSegWarning):
            lines.append(f"Note: {str(warning.message).rstrip('.')}.")
    return "\n".join([*lines, _counted(reasons)])


def _counted(reasons: Counter[str]) -> str:
    total, accepted = reasons.total(), reasons[""]
    sentence = f"{count(total, 'image')}: {accepted:,} accepted, {total - accepted:,} referred"
    why = "; ".join(f"{reason}: {number:,}" for reason, number in reasons.most_common() if reason)
    return f"{sentence} ({why})." if why else f"{sentence}."


def _write(texts: Iterator[str], out: Path) -> None:
    """Only the last row can tell whether the file needs the byte-order mark that shows Excel its encoding."""
    with output_file(out, ANSWERS) as file, tempfile.SpooledTemporaryFile(2**26) as rows:
        plain = True
        for text in texts:
            plain &= text.isascii()
            rows.write(text.encode())
        rows.seek(0)
        file.write(b"" if plain else codecs.BOM_UTF8)
        shutil.copyfileobj(rows, file)
