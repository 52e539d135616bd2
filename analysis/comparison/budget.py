"""What the searches' budget bought, and whether the winner depends on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from analysis.comparison.intervals import BootstrapScores
from analysis.comparison.summary import point_estimate
from analysis.experiment import Experiment, VariantResult
from analysis.predictions import Floats
from analysis.records import Trial


@dataclass(frozen=True)
class SearchCurve:
    """After each trial: the best validation score of a complete one so far, and the seconds of all so far."""

    best: Floats  # NaN before the first
    seconds: Floats

    @classmethod
    def of(cls, result: VariantResult, sign: int) -> "SearchCurve":
        """Where each fold has a search of its own, it is their mean."""
        searches = [_ended(trials) for trials in (result.trials, *result.later_searches.values())]
        searches = [trials[: min(map(len, searches))] for trials in searches]
        values = [[own.value if own.state == "complete" else math.nan for own in trials] for trials in searches]
        seconds = [[own.seconds for own in trials] for trials in searches]
        best = sign * np.fmin.accumulate(sign * np.array(values, float), axis=1)
        return cls(best.mean(axis=0), np.cumsum(seconds, axis=1).mean(axis=0))


def _ended(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.state not in ("running", "interrupted")]


def _late_gain(result: VariantResult, sign: int, trials: int) -> float:
    """By how much the trials after the first so many bettered its search's score."""
    best = SearchCurve.of(result, sign).best
    if len(best) <= trials:
        return 0.0
    gain = sign * (best[trials - 1] - best[-1])
    return math.inf if math.isnan(gain) else float(gain)


def _score_at(experiment: Experiment, result: VariantResult, trials: int) -> float:
    """Its validation score after so many trials, lower being better. An estimate, as only the best had all folds."""
    is_ensemble = result.axes.get("ensemble", "none") != "none"
    parents = [own for own in experiment.variants if is_ensemble and own.id == point_estimate(result)]
    late_gains = sum(_late_gain(own, experiment.sign, trials) for own in (result, *parents))
    return experiment.validation_rank(result)[0] + late_gains


def half_budget_sentence(resampled: BootstrapScores) -> str:
    """Empty if there was no search, or no rival."""
    experiment = resampled.experiment
    searched = sorted((own for own in resampled.variants.values() if own.trials), key=experiment.validation_rank)
    budget = max((len(_ended(result.trials)) for result in searched), default=0)
    if len(searched) < 2 or budget < 2:
        return ""
    half = budget // 2
    now, then = searched[0], min(searched, key=lambda result: _score_at(experiment, result, half))
    whose = "the winner" if len(searched) == len(resampled.variants) else "the best variant besides the blend"
    opening = f"With half the budget ({half} of {budget} trials), the searches' scores suggest that {whose} would"
    if then is now:
        return f"{opening} still be {now.label}."
    return f"{opening} be {then.label}, and not {now.label}. More trials may change it again."
