import time
from collections import Counter
from pathlib import Path

from search_spaces.common.errors import count
from study.cli.options import RunOrMirror
from study.terminal.text import make_console


def status(run: RunOrMirror) -> None:
    """Show a study's progress and failures, also while it runs."""
    from study.storage.mirror import readable

    with readable(run, predictions=False) as path:
        _show(path)


def _show(run: Path) -> None:
    from analysis.formats import duration
    from study.cluster.slurm.submission import in_the_queue
    from study.storage.run_folder import RunFolder
    from study.terminal.progress import progress_table

    folder, console = RunFolder(run), make_console()
    spec, progress, running = folder.manifest().spec, folder.progress(), folder.is_running()
    job, is_queued = in_the_queue(folder.path)
    is_waiting = is_queued and progress.state(running) == "stopped"
    console.print(f"{spec.name}: {'waiting for its job' if is_waiting else progress.in_words(running)}")
    if job:
        console.print(job, soft_wrap=True)
    claim = folder.mirror_claim()
    if claim:
        console.print(f"This mirror was last written {duration(max(time.time() - claim.time, 0))} ago.")
    if progress.variants:
        console.print(
            progress_table(progress if running else progress.at_rest(), spec, stopped=not (running or is_waiting))
        )
    for variant in progress.variants:
        trials = folder.trials(variant.search) if variant.trials.get("failed") else []
        for reason, number in Counter(trial.reason for trial in trials if trial.state == "failed").most_common(5):
            console.print(f"{variant.label}: {count(number, 'trial')} failed: {reason}", style="red")
        for note in variant.notes:
            console.print(f"{variant.label}: {note}", style="yellow")
