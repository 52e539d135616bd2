import shlex
from pathlib import Path
from typing import Annotated

import typer

from study.cli.options import DataOption, MirrorOption, OutOption, RedoOption, SetOption, SpecArgument, TrackOption


def submit(
    spec: SpecArgument,
    sbatch: Annotated[
        list[str] | None, typer.Argument(metavar="-- SBATCH_OPTIONS", help="Such as --time=4:00:00 --gres=gpu:1.")
    ] = None,
    out: OutOption = None,
    data: DataOption = None,
    changes: SetOption = None,
    mirror: MirrorOption = None,
    redo: RedoOption = None,
    track: TrackOption = None,
) -> None:
    """Run a study as a Slurm job, which goes back in the queue at its wall time until the study is done."""
    from search_spaces.loading import load_spec

    loaded = load_spec(spec, data, changes or ())
    from study.cluster.slurm.submission import Submission
    from study.cluster.trackers import Tracking
    from study.runner import default_folder, run_study
    from study.storage.remote import is_url
    from study.storage.run_folder import RunFolder
    from study.terminal.live import LiveView

    folder, view, unfinished = out or default_folder(loaded), LiveView(), []
    options = [f"--track={name}" for name in Tracking(track or ()).trackers]
    if mirror:
        options.append(f"--mirror={mirror if is_url(mirror) else Path(mirror).expanduser().absolute()}")
    submission = Submission(loaded.name, folder, sbatch or ())
    expected = submission.check()
    # All that a run does before it trains: the checks, the decoding, the weights and the run folder.
    run_study(loaded, spec, folder, view, lambda schedule, tick: unfinished.append(schedule), mirror, redo or ())
    run = shlex.quote(str(folder))
    if not unfinished:
        view.console.print(f"Nothing is left to train, so no job is needed. See `study report {run}`.", soft_wrap=True)
        return
    job = submission.submit(RunFolder(folder).manifest().spec, options)
    lines = [
        f"Submitted job {job}" + (f", {expected}." if expected else "."),
        f"  Progress: study status {run}",
        f"  Its log:  tail -F {shlex.quote(submission.log)}",
        f"  To stop:  scancel {job}. Submitting it again resumes the study.",
    ]
    view.console.print(*lines, sep="\n", soft_wrap=True)
