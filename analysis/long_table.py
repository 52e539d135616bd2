"""Predictions as one long table, a row per image (and target)."""

import numpy as np
import pandas as pd

from analysis.columns import KEYS, RESERVED, is_of_a_shape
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
                    clashes = name in (*RESERVED, *values) or name.startswith("p_") or is_of_a_shape(name)
                    about[f"subgroup_{name}" if clashes else name] = column
                rows_a_case = len(next(iter(values.values()))) // len(cases)
                about = {name: np.repeat(column, rows_a_case) for name, column in about.items()}
                pieces.append(pd.DataFrame({"variant": result.id, "fold": fold, "split": split} | about | values))
    if pieces:
        return pd.concat(pieces, ignore_index=True)
    return pd.DataFrame(columns=[*KEYS, *task.tables.long_names])
