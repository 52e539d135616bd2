import math
from pathlib import Path
from typing import Annotated

import typer

from search_spaces.common.errors import InputError
from search_spaces.common.files import remove_leftovers, write_atomically
from study.cli.options import MasksOption, option


def init(
    labels: Annotated[
        Path | None, typer.Argument(metavar="[LABELS]", help="A table, a folder per class, or one with a dataset.json.")
    ] = None,
    images: Annotated[Path | None, option("The folder or zip of images.", metavar="DIR")] = None,
    masks: MasksOption = None,
    out: Annotated[Path, option("The spec to write.", "--out", "-o", metavar="FILE")] = Path("spec.yaml"),
    image: Annotated[str | None, option("The column of image ids.", metavar="COLUMN")] = None,
    target: Annotated[list[str] | None, option("A column to predict; repeat it for several.", metavar="COLUMN")] = None,
    task: Annotated[
        str | None, option("regression, box, classification or multilabel.", "--task", metavar="TASK")
    ] = None,
    group: Annotated[str | None, option("The patient column, or none.", metavar="COLUMN")] = None,
    positive: Annotated[str | None, option("The class that sensitivity speaks of.", metavar="CLASS")] = None,
    inputs: Annotated[
        list[str] | None,
        option("A column that the model is given; repeat it, or say none.", "--input", metavar="COLUMN"),
    ] = None,
    scale: Annotated[str | None, option("The column of a pixel's length, dicom, or none.", metavar="COLUMN")] = None,
    ordered: Annotated[bool | None, option("Whether the classes are grades.", "--ordered/--no-ordered")] = None,
    minutes: Annotated[float, option("The time that the study takes.", metavar="N")] = 60,
    gpus: Annotated[
        int | None, option("Size it for a cluster with so many GPUs, and not for here.", metavar="N")
    ] = None,
) -> None:
    """Write a commented spec for your own data."""
    from study.starter.guess import Given
    from study.starter.guessing import guess

    if not 0 < minutes < math.inf:
        raise InputError(f"--minutes {minutes:g}: give a number above 0.")
    if gpus is not None and gpus < 1:
        raise InputError(f"--gpus {gpus}: give 1 or more, or leave it out to size the study for this machine.")
    if out.exists():
        raise InputError(f"{out} exists already. Remove it, or name another file with --out.")
    given = Given(image, target or [], task, group, positive, inputs or [], scale, ordered, masks or [])
    guessed = guess(labels, images, given)

    from study.starter.design import design
    from study.starter.summary import show_start
    from study.starter.template import spec_text
    from study.terminal.live import LiveView

    view = LiveView()
    study, console = design(guessed, minutes, gpus, view), view.console
    remove_leftovers(out.absolute().parent)
    write_atomically(out, spec_text(guessed, study, minutes, out.absolute().parent).encode())
    show_start(guessed, study, minutes, gpus, console)
    console.print(f"Wrote {out}. Next: study plan {out}", soft_wrap=True)
