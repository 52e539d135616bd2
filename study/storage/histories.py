"""What each fit of a variant logged, epoch by epoch."""

from collections.abc import Iterator

import pandas as pd

from analysis.records import HISTORY_COLUMNS, EpochRow, Trial
from study.storage.records import VariantProgress
from study.storage.run_folder import RunFolder


def epochs_of(folder: RunFolder, trial: Trial) -> list[EpochRow]:
    history = folder.stages[trial.stage].history if trial.stage and trial.stage in folder.stages else None
    return history.rows() if history else trial.epochs


def history_table(folder: RunFolder, variant: VariantProgress) -> pd.DataFrame:
    table = pd.DataFrame(_rows(folder, variant))
    return table.reindex(columns=list(dict.fromkeys([*HISTORY_COLUMNS, *table]))).astype(
        {name: int if name in ("trial", "fold") else float for name in [*HISTORY_COLUMNS, *table]}
    )


def _rows(folder: RunFolder, variant: VariantProgress) -> Iterator[EpochRow]:
    """Every trial on the fold where it was searched, and then the best one on the other folds."""
    searches = {0: variant.search, **variant.later_searches}
    for fold, search in searches.items():
        for trial in folder.trials(search):
            yield from ({"trial": trial.number, "fold": fold, **row} for row in epochs_of(folder, trial))
    for fold, keys in variant.folds.items():
        history = folder.stages[keys.model].history
        if history and variant.best and fold not in searches:
            yield from ({"trial": variant.best.number, "fold": fold, **row} for row in history.rows())
