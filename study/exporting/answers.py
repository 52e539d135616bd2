"""Writes a predictor's answers as CSV, a batch at a time."""

import sys
import warnings
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from analysis.report.text_table import to_csv
from search_spaces.errors import InputError, count
from search_spaces.files import atomic_file
from study.exporting.predictor import ModelWarning, Predictor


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

    with atomic_file(out.absolute()) if out else nullcontext(sys.stdout.buffer) as file:
        for number, table in enumerate(predictor.predict_in_batches(*inputs, images=images)):
            file.write(to_csv(table, header=not number).encode(errors="backslashreplace"))
            reasons.update(reason.partition(":")[0] for reason in table["reason"])

    total, accepted = reasons.total(), reasons.pop("", 0)
    why = "; ".join(f"{reason}: {number:,}" for reason, number in reasons.most_common())
    return f"{notes}{count(total, 'image')}: {accepted:,} accepted, {total - accepted:,} referred" + (
        f" ({why})." if why else "."
    )
