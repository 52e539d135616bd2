"""optuna.log: a copy of the trials for optuna-dashboard. Nothing reads it back, so that tool cannot harm the run."""

import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from analysis.experiment import Experiment
from analysis.records import Trial
from study.storage.histories import epochs_of
from study.storage.run_folder import RunFolder


def optuna_journal(folder: RunFolder, experiment: Experiment) -> bytes:
    """A study for each search. A step is an epoch."""
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

    from study.engine.search import optuna_direction

    with tempfile.TemporaryDirectory() as scratch:
        path = str(Path(scratch, "optuna.log"))
        # Optuna's usual lock is a symbolic link, which Windows and some shared disks do not allow.
        storage = optuna.storages.JournalStorage(JournalFileBackend(path, JournalFileOpenLock(path)))
        for result in (result for result in experiment.variants if not result.blend):
            later = {f"{result.id}, fold {fold}": trials for fold, trials in result.later_searches.items()}
            for name, trials in {result.id: result.trials, **later}.items():
                study = optuna.create_study(
                    storage=storage, study_name=name, direction=optuna_direction(experiment.sign)
                )
                ended = (trial for trial in trials if trial.state not in ("running", "interrupted"))
                study.add_trials(_as_it_ran(folder, trial) for trial in ended)
        return Path(path).read_bytes()


def _as_it_ran(folder: RunFolder, trial: Trial) -> Any:
    """A trial that did not record when it ended is dated by the run's manifest."""
    frozen, rows = trial.for_optuna(), epochs_of(folder, trial)
    scores = {row["epoch"] or 0: row["score"] for row in rows if row["score"] is not None}
    frozen.intermediate_values = {int(epoch): score for epoch, score in scores.items() if epoch % 1 == 0}
    frozen.datetime_complete = datetime.fromtimestamp(trial.ended or (folder.path / "run.json").stat().st_mtime)
    frozen.datetime_start = frozen.datetime_complete - timedelta(seconds=trial.seconds)
    return frozen
