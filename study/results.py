"""The results of a study, as the Python API returns them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis import long_table
from analysis.evaluation import Evaluation
from analysis.experiment import variant_named
from search_spaces.common.errors import InputError, suggest
from study.reporting.report import write_run_report
from study.storage.histories import history_table
from study.storage.reader import RunReader


class Results(Evaluation):
    """A study's results, as `study.run` and `study.load` return them."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._reader = RunReader(path)
        super().__init__(self._reader.experiment())

    def __repr__(self) -> str:
        return f"Results({str(self.path)!r})"

    @property
    def path(self) -> Path:
        return self._reader.folder.path

    @property
    def complete(self) -> bool:
        """Whether every variant has finished all its folds."""
        return self._reader.progress.complete

    @property
    def classes(self) -> list[str]:
        """The class names, or an empty list if the task is not classification."""
        return self._reader.task.classes

    def trials(self) -> pd.DataFrame:
        """A row per trial: variant, number, state, value (on validation rows), seconds, settings and reason."""
        columns = ["variant", "number", "state", "value", "seconds", "settings", "reason"]
        results = self._comparison.experiment.variants
        searches = [
            (result.id, fold, trials)
            for result in results
            for fold, trials in {0: result.trials, **result.later_searches}.items()
        ]
        rows = [
            {"variant": variant, "fold": fold, **dict(trial)} for variant, fold, trials in searches for trial in trials
        ]
        columns += ["fold"] if self._reader.spec.protocol.crossed else []
        return pd.DataFrame(rows, columns=columns).astype({"value": float})

    def history(self, variant: str) -> pd.DataFrame:
        """A row per trial, fold and epoch: the training loss, the validation score, and what the output logged.

        `variant` is a name or an id. An ensemble has no epochs of its own, and so no rows.
        """
        variants = self._reader.progress.variants
        chosen = variant_named(variant, {own.id: own.label for own in variants}, str(self.path))
        return history_table(self._reader.folder, next(own for own in variants if own.id == chosen))

    def predictions(self) -> pd.DataFrame:
        """A row per variant, fold, split and image, and for regression and boxes per target too."""
        return long_table.to_table(self._comparison.experiment)

    def log_probabilities(self, variant: str, fold: int, split: str) -> NDArray[np.float64]:
        """(rows, classes): the rows in the order of `predictions()`, and the classes in that of `classes`."""
        experiment = self._comparison.experiment
        results = {result.id: result for result in experiment.variants}
        if not self.classes:
            raise InputError(f"{self.path}: only a classification study has class probabilities.")
        if variant not in results:
            raise InputError(f"{self.path}: there is no variant '{variant}'. {suggest(variant, results)}")
        part = results[variant].parts(split).get(fold)
        if part is None:
            raise InputError(f"{self.path}: {variant} has no predictions for fold {fold} and the split '{split}'.")
        return part.prediction.log_probabilities.copy()

    def report(self, folder: str | os.PathLike[str] | None = None, *, include_images: bool = False) -> Path:
        """Write report.html, tables/ and figures/, by default into the run folder. Returns the page's path."""
        return write_run_report(self._reader, self._comparison, Path(folder or self.path), include_images, figures=True)


def reported(path: str | os.PathLike[str]) -> Results:
    """With the report brought up to date, as after a command."""
    results = Results(path)
    write_run_report(results._reader, results._comparison, results.path, include_images=False)
    return results
