import signal

import typer

from search_spaces.common.errors import StudyStopped
from study.cli.options import (
    AddressOption,
    DataOption,
    MirrorOption,
    OutOption,
    RedoOption,
    SetOption,
    SpecArgument,
    TrackOption,
)

INCOMPLETE = 1


def run(
    spec: SpecArgument,
    out: OutOption = None,
    data: DataOption = None,
    changes: SetOption = None,
    address: AddressOption = None,
    mirror: MirrorOption = None,
    redo: RedoOption = None,
    track: TrackOption = None,
) -> None:
    """Run a study, or resume or extend it."""
    from search_spaces.loading import load_spec

    loaded = load_spec(spec, data, changes or ())  # a bad spec is refused before torch is imported
    from study.cluster.slurm.requeue import heeding_the_wall_time

    with heeding_the_wall_time(print) as pause:
        for stop in (signal.SIGINT, signal.SIGTERM):  # a scheduler's stop is as orderly as Ctrl-C
            signal.signal(stop, signal.default_int_handler)
        from study.cluster.backend import on_ray
        from study.cluster.trackers import Tracking
        from study.runner import default_folder, run_study
        from study.terminal.live import LiveView
        from study.terminal.results import report_run

        folder, backend = out or default_folder(loaded), on_ray(address, Tracking(track or ()), pause)
        behind = run_study(loaded, spec, folder, LiveView(), backend, mirror, redo or ())
        complete = report_run(folder)
    if behind:
        raise StudyStopped(f"{behind}. Some results are only in {folder}, so keep this machine")
    if not complete:
        raise typer.Exit(INCOMPLETE)
