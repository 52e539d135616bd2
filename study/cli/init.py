from pathlib import Path
from typing import Annotated

import typer

from search_spaces.errors import InputError
from search_spaces.files import write_atomically
from study.cli.options import option
from study.cli.terminal.text import make_console


def init(
    labels: Annotated[Path | None, typer.Argument(metavar="[LABELS]", help="A table, or a folder per class.")] = None,
    images: Annotated[Path | None, option("The folder or zip of images.", metavar="DIR")] = None,
    out: Annotated[Path, option("The spec to write.", "--out", "-o", metavar="FILE")] = Path("spec.yaml"),
    image: Annotated[str | None, option("The column of image ids.", metavar="COLUMN")] = None,
    target: Annotated[list[str] | None, option("A column to predict; repeat it for several.", metavar="COLUMN")] = None,
    task: Annotated[str | None, option("regression, box or classification.", "--task", metavar="TASK")] = None,
    group: Annotated[str | None, option("The patient column, or none.", metavar="COLUMN")] = None,
) -> None:
    """Write a commented spec for your own data."""
    from study.starter.guessing import Given, guess
    from study.starter.template import spec_text

    found, console = guess(labels, images, Given(image, target or [], task, group)), make_console()
    if out.exists():
        raise InputError(f"{out} exists already. Remove it, or name another file with --out.")
    write_atomically(out, spec_text(found, out.absolute().parent).encode())
    for key, why in found.why.items():
        value = found.data[key]
        console.print(f"{key}: {', '.join(value) if isinstance(value, list) else value} ({why})")
    if "group" not in found.data:
        found.warnings.append("No patient column was found. If one patient has several images, set data.group.")
    for warning in found.warnings:
        console.print(f"Note: {warning}", style="yellow")
    console.print(f"Wrote {out}. Next: study plan {out}", soft_wrap=True)
