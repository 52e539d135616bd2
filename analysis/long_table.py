"""Predictions as one long table, a row per image (and target)."""

from dataclasses import fields
from typing import Any, cast

import numpy as np
import pandas as pd

from analysis.columns import KEYS, RESERVED
from analysis.experiment import Experiment


def to_table(experiment: Experiment) -> pd.DataFrame:
    task, pieces = experiment.task, []
    for result in experiment.variants:
        for fold, parts in sorted(result.folds.items()):
            for split, part in parts.items():
                if split in experiment.degraded.values():
                    continue
                cases, values = part.cases, task.tables.long_columns(part.cases.y, part.prediction)
                about = {"id": cases.ids, "group": cases.groups}
                for name, column in cases.subgroups.items():
                    about[f"subgroup_{name}" if name in RESERVED or name.startswith("p_") else name] = column
                about = {name: np.repeat(column, len(values["y"]) // len(cases)) for name, column in about.items()}
                pieces.append(pd.DataFrame({"variant": result.id, "fold": fold, "split": split} | about | values))
    if pieces:
        return pd.concat(pieces, ignore_index=True)
    arrays = (np.empty((0, len(task.names))) for _ in fields(cast(Any, task.prediction_type)))
    return pd.DataFrame(columns=[*KEYS, *task.tables.long_columns(None, task.prediction_type(*arrays))])
