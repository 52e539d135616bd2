import signal
from pathlib import Path
from typing import Annotated

import typer

from search_spaces.common.errors import StudyStopped
from study.cli.options import AddressOption, DataOption, SetOption, SpecArgument, option

INCOMPLETE = 1


def run(
    spec: SpecArgument,
    out: Annotated[Path | None, option("The run folder; runs/NAME by default.", "--out", "-o", metavar="RUN")] = None,
    data: DataOption = None,
    changes: SetOption = None,
    address: AddressOption = None,
    mirror: Annotated[
        str | None, option("Keep a copy at s3://..., or in a folder, and resume from it.", metavar="URL")
    ] = None,
    redo: Annotated[
        list[str] | None, option("Train this method again, with what builds on it, and keep the rest.", metavar="NAME")
    ] = None,
    track: Annotated[
        list[str] | None, option("Log each trial, inside the run folder.", metavar="tensorboard|mlflow")
    ] = None,
) -> None:
    """Run a study, or resume or extend it."""
    from search_spaces.loading import load_spec

    loaded = load_spec(spec, data, changes or ())  # a bad spec is refused before torch is imported
    from study.cluster.backend import on_ray
    from study.cluster.trackers import Tracking
    from study.runner import default_folder, run_study
    from study.terminal.live import LiveView
    from study.terminal.results import report_run

    for stop in (signal.SIGINT, signal.SIGTERM):  # a scheduler's stop is as orderly as Ctrl-C
        signal.signal(stop, signal.default_int_handler)
    folder = out or default_folder(loaded)
    backend = on_ray(address, Tracking(track or ()))
    behind = run_study(loaded, spec, folder, LiveView(), backend, mirror, redo or ())
    complete = report_run(folder)
    if behind:
        raise StudyStopped(f"{behind}. Some results are only in {folder}, so keep this machine")
    if not complete:
        raise typer.Exit(INCOMPLETE)
