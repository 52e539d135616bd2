"""The numbers behind the page's curves, for one variant. Each is a mean over folds, with their spread."""

from typing import Any

import numpy as np

from analysis import classification, regression
from analysis.evidence import Entry, Evidence
from analysis.metrics import Scored
from analysis.weighted import Floats

COVERAGES = np.arange(1, 101) / 100
LEVELS = np.r_[np.arange(0.05, 0.96, 0.05), 0.99]
BINS = 10  # of the reliability diagram
HISTOGRAM_EDGES = np.linspace(0, 1, 21)


def risk(scored: Scored, oracle: bool = False) -> Floats:
    """The error on the surest share of the cases, at each of COVERAGES. The oracle ranks by the true error."""
    errors = scored.errors
    if isinstance(scored.prediction, classification.ClassPrediction):
        kept = np.ceil(COVERAGES * len(errors) - 1e-9).astype(int)
        return classification.selective_risk(errors, -errors if oracle else scored.sureness)[kept - 1]
    y, mean, std = scored.gaussian
    return regression.quantile_performance(y, mean, np.abs(y - mean) if oracle else std, COVERAGES)


def _reliability(folds: list[Scored]) -> dict[str, Any]:
    probability = np.concatenate([scored.prediction.probability for scored in folds])
    right = 1 - np.concatenate([scored.errors for scored in folds])
    bins = classification.probability_bins(probability, BINS)
    rows = np.bincount(bins, minlength=BINS)
    shown = rows >= 3 * len(folds)
    x, y = (np.bincount(bins, values, BINS)[shown] / rows[shown] for values in (probability, right))
    counts = [np.histogram(probability[right == kind].clip(0, 1), HISTOGRAM_EDGES)[0] / len(folds) for kind in (1, 0)]
    return {"calibration": {"x": x, "y": y, "rows": rows[shown] / len(folds)}, "right": counts[0], "wrong": counts[1]}


def curves(evidence: Evidence, entry: Entry) -> dict[str, Any]:
    folds = list(entry.scored("test").values())
    risks = np.array([risk(scored) for scored in folds])
    found = {
        "risk": risks.mean(axis=0),
        "risk_sd": risks.std(axis=0, ddof=1) if len(folds) > 1 else None,
        "oracle": np.mean([risk(scored, oracle=True) for scored in folds], axis=0),
    }
    if evidence.classifies:
        return found | (_reliability(folds) if evidence.probabilities else {})
    observed = [np.mean([regression.covered(*scored.gaussian, level).mean() for scored in folds]) for level in LEVELS]
    return found | {"calibration": {"x": LEVELS, "y": observed}}
