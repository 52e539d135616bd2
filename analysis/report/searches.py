"""What a variant's trials say about its settings."""

import json
import math
import warnings
from collections.abc import Sequence

import numpy as np

from analysis.records import Trial, best_trial
from search_spaces.catalogue import Settings

MIN_TRIALS = 5  # that ended with a score, for a warning to mean anything
FEWEST_FOR_IMPORTANCES = 20
EDGE = 0.05  # of a range, on its own scale


def _scored(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.state in ("complete", "pruned")]


def dimensions(trials: Sequence[Trial]) -> dict[str, Settings]:
    """Each searched setting's low, high and log, or its choices."""
    return {name: json.loads(text)["attributes"] for trial in trials for name, text in trial.distributions.items()}


def importances(trials: Sequence[Trial], sign: int) -> dict[str, float]:
    """Each setting's share in a random forest that predicts the trials' scores.

    A pruned trial counts with its best score, as it shows where not to look. In searches this short, Optuna's
    PED-ANOVA names the setting that matters little more than half of the time.
    """
    scored = _scored(trials)
    if len(scored) < FEWEST_FOR_IMPORTANCES or len(dimensions(trials)) < 2:
        return {}
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study()
    study.add_trials(trial.model_copy(update={"state": "complete"}).for_optuna(sign) for trial in scored)
    losses = np.array([trial.value for trial in study.trials], float)
    lower, upper = np.percentile(losses, [25, 75])
    losses = np.minimum(losses, upper + 3 * (upper - lower))  # Tukey's fence, so that no diverged trial decides
    forest = optuna.importance.MeanDecreaseImpurityImportanceEvaluator(n_trees=32, seed=0)
    with warnings.catch_warnings(action="ignore"):
        return optuna.importance.get_param_importances(study, evaluator=forest, target=lambda own: losses[own.number])


def edge_warnings(trials: Sequence[Trial], sign: int) -> list[str]:
    winner = best_trial(trials, sign)
    if len(_scored(trials)) < MIN_TRIALS or winner is None:
        return []
    best, remarks = winner.params, []
    for name, space in dimensions(trials).items():
        ends = space.get("choices") or [space["low"], space["high"]]
        has_middle = "choices" not in space or len(ends) > 2
        if name not in best or not has_middle or any(isinstance(end, str | bool | None) for end in ends):
            continue
        scale = math.log if space.get("log") else float
        place = (scale(best[name]) - scale(min(ends))) / ((scale(max(ends)) - scale(min(ends))) or math.nan)
        margin = 0 if "choices" in space else EDGE
        if place <= margin or place >= 1 - margin:
            side = "lower" if place < 0.5 else "upper"
            value = best[name] if isinstance(best[name], int) else f"{best[name]:.3g}"
            remarks.append(f"the best {name}, {value}, is at the {side} edge of {min(ends):.10g} to {max(ends):.10g}")
    return remarks
