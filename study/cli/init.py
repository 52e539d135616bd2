import math
from pathlib import Path
from typing import Annotated

import typer

from search_spaces.common.errors import InputError, count, some
from search_spaces.common.files import remove_leftovers, write_atomically
from study.cli.options import option
from study.terminal.text import make_console


def init(
    labels: Annotated[Path | None, typer.Argument(metavar="[LABELS]", help="A table, or a folder per class.")] = None,
    images: Annotated[Path | None, option("The folder or zip of images.", metavar="DIR")] = None,
    out: Annotated[Path, option("The spec to write.", "--out", "-o", metavar="FILE")] = Path("spec.yaml"),
    image: Annotated[str | None, option("The column of image ids.", metavar="COLUMN")] = None,
    target: Annotated[list[str] | None, option("A column to predict; repeat it for several.", metavar="COLUMN")] = None,
    task: Annotated[
        str | None, option("regression, box, classification or multilabel.", "--task", metavar="TASK")
    ] = None,
    group: Annotated[str | None, option("The patient column, or none.", metavar="COLUMN")] = None,
    positive: Annotated[str | None, option("The class that sensitivity speaks of.", metavar="CLASS")] = None,
    minutes: Annotated[
        float | None, option("The time that the study may take here; about 60 by default.", metavar="N")
    ] = None,
) -> None:
    """Write a commented spec for your own data."""
    from analysis.formats import duration
    from study.starter import sizing
    from study.starter.guess import Given
    from study.starter.guessing import guess
    from study.starter.ladder import DOWNLOADS
    from study.starter.template import spec_text

    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"--minutes {minutes:g}: give a number above 0.")
    guessed, console = guess(labels, images, Given(image, target or [], task, group, positive)), make_console()
    if out.exists():
        raise InputError(f"{out} exists already. Remove it, or name another file with --out.")
    study, seconds = sizing.choose(guessed, minutes or sizing.USUAL_MINUTES)
    remove_leftovers(out.absolute().parent)
    write_atomically(out, spec_text(guessed, study, minutes, out.absolute().parent).encode())
    for key, why in guessed.why.items():
        value = guessed.data[key]
        if isinstance(value, list | dict):
            value = ", ".join(value.values() if isinstance(value, dict) else value)
        console.print(f"{key}: {value} ({why})")
    size = f"{min(study.size, guessed.side)} px, " if guessed.side else ""
    console.print(
        f"Study: {size}{count(study.trials, 'trial')} a variant, {count(study.folds, 'fold')}; roughly "
        f"{duration(seconds)} here. --minutes N makes it smaller or larger."
    )
    if study.pretrained:
        names = " and ".join(DOWNLOADS[name] for name in study.pretrained)
        console.print(f"`study plan` or `study run` will download the weights {names} from huggingface.co, once.")
    if guessed.possible_inputs:
        guessed.warnings.append(
            f"The model could also be given {some(guessed.possible_inputs, 8)}. Switch on data.inputs for those that "
            "are known before the label is."
        )
    if seconds > 60 * (minutes or math.inf):
        guessed.warnings.append("Even the smallest study takes longer than --minutes. data.limit uses fewer rows.")
    if "group" not in guessed.data:
        guessed.warnings.append(
            "No column of patients was found. `study plan` says whether the headers or the paths show them. If not, "
            "and one patient has several images, set data.group."
        )
    for warning in guessed.warnings:
        console.print(f"Note: {warning}", style="yellow")
    console.print(f"Wrote {out}. Next: study plan {out}", soft_wrap=True)
