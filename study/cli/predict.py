import sys
from pathlib import Path
from typing import Annotated

import typer

from search_spaces.common.text import printable
from study.cli.options import DeviceOption, PluginOption, load_plugins, option


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `study export`.")],
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Images, folders, zips or tables.")],
    out: Annotated[Path | None, option("Standard output by default.", "--out", "-o", metavar="OUT.csv")] = None,
    images: Annotated[Path | None, option("Where a table's images are, if not beside it.", metavar="DIR")] = None,
    explain: Annotated[Path | None, option("A folder for each image's saliency maps.", metavar="DIR")] = None,
    masks: Annotated[Path | None, option("A folder for a segmentation's masks and doubt.", metavar="DIR")] = None,
    plugin: PluginOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Predict new images, with their uncertainty and referrals."""
    from study.serving.answers import write_answers

    load_plugins(plugin)
    print(printable(write_answers(model, inputs, images, out, device, explain, masks)), file=sys.stderr)
    if explain:
        print(printable(f"Saliency maps: {explain}"), file=sys.stderr)
    if masks:
        print(printable(f"Masks: {masks}"), file=sys.stderr)
