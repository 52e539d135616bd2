"""The table of results: a row per variant, with each test metric's mean and standard deviation over folds."""

from collections import defaultdict

import numpy as np
import pandas as pd

from analysis.classification import CONFIDENCES, aurc
from analysis.evidence import AXES, Entry, Evidence, Part
from analysis.metrics import Scored, sureness


def detection(test: Part, outliers: Part, confidence: str) -> dict[str, float]:
    """How well confidence tells test rows ("in") from out-of-distribution ones ("out"). Ties are respected."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    scores = np.concatenate([sureness(part.prediction, confidence) for part in (test, outliers)])
    ranks, inside = np.unique(scores, return_inverse=True)[1], np.arange(len(scores)) < len(test.cases)
    return {
        "auroc": float(roc_auc_score(inside, ranks)),
        "aupr_in": float(average_precision_score(inside, ranks)),
        "aupr_out": float(average_precision_score(~inside, -ranks)),
    }


def _details(evidence: Evidence, scored: Scored) -> dict[str, float]:
    if evidence.classifies:
        return {f"aurc_{name}": aurc(scored.errors, scored.prediction.confidence(name)) for name in CONFIDENCES}
    errors = np.sqrt(np.mean((scored.y - scored.prediction.mean) ** 2, axis=0))
    return {f"rmse[{name}]": error for name, error in zip(evidence.names, errors, strict=True) if len(errors) > 1}


def scores(evidence: Evidence, entry: Entry) -> dict[str, float]:
    """Each metric's mean over folds, and under <metric>_sd its sample standard deviation, NaN for one fold."""
    by_fold: dict[str, list[float]] = defaultdict(list, {name: [] for name in evidence.metrics})
    for fold, scored in entry.scored("test").items():
        values = {name: metric(scored) for name, metric in evidence.metrics.items()} | _details(evidence, scored)
        if "ood" in entry.folds[fold]:
            values |= detection(entry.folds[fold]["test"], entry.folds[fold]["ood"], entry.confidence)
        for name, value in values.items():
            by_fold[name].append(value)
    row = {}
    for name, each in by_fold.items():
        row[name] = float(np.mean(each)) if each else np.nan
        row[f"{name}_sd"] = float(np.std(each, ddof=1)) if len(each) > 1 else np.nan
    return row


def point_estimate(entry: Entry) -> str:
    """The id of the plain network with the same backbone, transfer and pre-training."""
    return "/".join([*list(entry.axes.values())[:3], "linear", "none", "none"])


def summarise(evidence: Evidence) -> pd.DataFrame:
    rows = [
        {
            "variant": entry.id,
            **{axis: entry.axes.get(axis, "") for axis in AXES},
            "state": entry.state,
            "folds": len(entry.parts("test")),
            "validation": evidence.validation_score(entry),
            **scores(evidence, entry),
            **({"confidence": entry.confidence} if evidence.classifies else {}),
            "training_seconds": entry.training_seconds,
            "seconds_per_image": entry.seconds_per_image,
        }
        for entry in evidence.entries
    ]
    table = pd.DataFrame(rows)
    if evidence.classifies and rows:
        by_id = dict(zip(table["variant"], table["aurc"], strict=True))
        table["aurc_normalised"] = table["aurc"] / [by_id.get(point_estimate(e)) or np.nan for e in evidence.entries]
    return table
