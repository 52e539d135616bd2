"""Predictions as one long table, a row per image (and target)."""

import numpy as np
import pandas as pd

from analysis.classification import CONFIDENCES
from analysis.evidence import Evidence

KEYS = ("variant", "fold", "split", "id", "group")
GAUSSIAN = ("mean", "std", "std_model")
SURENESS = tuple(f"confidence_{name}" for name in CONFIDENCES)
RESERVED = (*KEYS, "y", "target", "predicted", "confidence", *GAUSSIAN, *SURENESS)


def to_table(evidence: Evidence) -> pd.DataFrame:
    pieces = []
    names = np.array(evidence.names, dtype=object)
    for entry in evidence.entries:
        for fold, split, part in ((f, s, p) for f, parts in sorted(entry.folds.items()) for s, p in parts.items()):
            cases, prediction = part.cases, part.prediction
            about = {"id": cases.ids, "group": cases.groups}
            about |= {f"subgroup_{n}" if n in RESERVED or n[:2] == "p_" else n: v for n, v in cases.subgroups.items()}
            if evidence.classifies:
                values = {"y": None if cases.y is None else names[cases.y], "predicted": names[prediction.predicted]}
                values |= {name: getattr(prediction, name) for name in SURENESS}
            else:
                about = {name: np.repeat(column, len(names)) for name, column in about.items()}
                values = {"y": np.nan if cases.y is None else cases.y.ravel(), "target": np.tile(names, len(cases))}
                values |= {name: getattr(prediction, name).ravel() for name in GAUSSIAN}
            pieces.append(pd.DataFrame({"variant": entry.id, "fold": fold, "split": split} | about | values))
    own = ("predicted", *SURENESS) if evidence.classifies else ("target", *GAUSSIAN)
    return pd.concat(pieces, ignore_index=True) if pieces else pd.DataFrame(columns=[*KEYS, "y", *own])
