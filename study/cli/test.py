from pathlib import Path
from typing import Annotated

import typer

from study.cli.options import AddressOption, MasksOption, MovedOption, PluginOption, RunArgument, option


def test(
    run: RunArgument,
    source: Annotated[
        Path | None, typer.Argument(metavar="[SET]", help="A table, an .npz, a folder for each class, or a spec.")
    ] = None,
    images: Annotated[Path | None, option("Where a table's images are, if not beside it.", metavar="DIR")] = None,
    masks: MasksOption = None,
    name: Annotated[
        str | None, option("For the report; the file's by default. ood means outliers.", "--name", metavar="NAME")
    ] = None,
    corrupt: Annotated[bool, option("Degrade the study's own test images in five steps.", "--corrupt")] = False,
    data: MovedOption = None,
    plugin: PluginOption = None,
    address: AddressOption = None,
) -> None:
    """Score every variant of a finished study on other labelled data, with no training."""
    from study.cluster.backend import on_ray
    from study.other_data.request import Request, score_sets
    from study.terminal.live import LiveView
    from study.terminal.results import report_run

    score_sets(
        run, Request(source, images, name, corrupt, data, plugin or (), masks or ()), LiveView(), on_ray(address)
    )
    report_run(run, only_other_data=True)
