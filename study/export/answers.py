"""Writes a predictor's answers as CSV, a batch at a time."""

import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import IO

from analysis.tables import to_csv
from search_spaces.errors import InputError, count
from study.export.predictor import ModelWarning, Predictor
from study.store import write_atomically


def write_answers(model: Path, inputs: list[Path], images: Path | None, out: Path | None) -> str:
    """Returns the model's warnings, and a sentence that counts the referrals."""
    if out and out.resolve() in {path.resolve() for path in (model, *inputs)}:
        raise InputError(f"--out {out}: this is one of the inputs. Choose another name.")
    if out and out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".tsv", ".json"):
        raise InputError(f"--out {out}: the answers are written as CSV. Name a .csv file.")
    with warnings.catch_warnings(record=True, action="always", category=ModelWarning) as heard:
        predictor = Predictor(model)
    notes = "".join(f"Note: {each.message}.\n" for each in heard or () if each.category is ModelWarning)
    reasons: Counter[str] = Counter()

    def write(file: IO[bytes]) -> None:
        for number, table in enumerate(predictor.predict_in_batches(*inputs, images=images)):
            file.write(to_csv(table, header=not number).encode(errors="backslashreplace"))
            reasons.update(reason.partition(":")[0] for reason in table["reason"])

    write_atomically(out.absolute(), write) if out else write(sys.stdout.buffer)
    total, accepted = reasons.total(), reasons.pop("", 0)
    why = "; ".join(f"{reason}: {number:,}" for reason, number in reasons.most_common())
    return f"{notes}{count(total, 'image')}: {accepted:,} accepted, {total - accepted:,} referred" + (
        f" ({why})." if why else "."
    )
