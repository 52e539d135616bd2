"""Which rows set an exported model's thresholds, and which score it."""

from dataclasses import dataclass

import numpy as np

from analysis.metrics.guarantees import one_row_a_group
from analysis.predictions import Integers
from search_spaces.common.errors import InputError
from study.data.dataset import Dataset
from study.data.splits import Split


@dataclass(frozen=True)
class CalibrationRows:
    source: Dataset  # the study's own data, or new data
    rows: Integers  # of `source`, one from each group
    scored: Integers  # of the study's own test rows


def choose_rows(data: Dataset, split: Split, fold: int | None, new: Dataset | None, seed: int) -> CalibrationRows:
    """For one fold's model, or with None for all folds combined."""
    if split.own_tests and fold is None:  # the combined model has learned from every row, and none can be spared
        if new is not None:
            return CalibrationRows(new, one_row_a_group(new.units, seed), split.test)
        return CalibrationRows(data, split.test[one_row_a_group(data.units[split.test], seed)], split.test)

    test = split.test if fold is None else split.test_of(fold)
    folds = split.folds if fold is None else [split.folds[fold]]
    # A copy of an image that the model has learned from is not drawn as new cases are.
    owners, digests = data.every_image
    learned = digests[np.isin(owners, np.concatenate([rows for parts in folds for rows in parts]))]
    fresh = ~np.isin(test, owners[np.isin(digests, learned)])
    if data.has_twin is not None:
        fresh &= ~data.has_twin[test]
    if new is not None:
        return CalibrationRows(new, one_row_a_group(new.units, seed), test[fresh] if fresh.any() else test)
    if not fresh.any():
        raise InputError("every test row is a copy of a training image. Give new data with --calibrate.")
    return CalibrationRows(data, test[fresh][one_row_a_group(data.units[test[fresh]], seed)], test[fresh])
