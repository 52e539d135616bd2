"""Intervals for weighted sums of variants' scores. They allow for the test sample and for the fit.

All folds predict the same test rows, so folds are never pooled as if they were more data. Test groups are
resampled, the same draw for every variant and fold, which gives the variance v_test of the mean over folds.
The K folds' own values give v_fit = s^2 / K. The half-width is sqrt(t_test^2 v_test + t_fit^2 v_fit), each t at its
own degrees of freedom (Banerjee's interval). Unlike Welch's, it keeps its level with as few as two folds.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from analysis.experiment import Experiment
from analysis.predictions import Floats

LEVEL = 0.95
RESAMPLES = 500
CHUNK_VALUES = 2**21


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


class BootstrapScores:
    """The variants that are done on all folds, and their scores on resamples of the test groups."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        done = [result for result in experiment.tested if result.state == "done"]
        self.folds = sorted({fold for result in done for fold in result.parts("test")})
        self.variants = {result.id: result for result in done if list(result.parts("test")) == self.folds}
        cases = experiment.test_cases
        self._group = np.unique(cases.groups if cases else [], return_inverse=True)[1]
        self.groups = len(set(self._group.tolist()))
        self._scores: dict[tuple[str, str], tuple[Floats, Floats]] = {}

    @cached_property
    def _draws(self) -> Floats:
        shares = np.full(self.groups, 1 / self.groups)
        return np.random.default_rng(0).multinomial(self.groups, shares, RESAMPLES).astype(np.int16)

    def scores(self, variant: str, metric: str) -> tuple[Floats, Floats]:
        """The score of each fold, and the mean over folds on each resample."""
        if (variant, metric) not in self._scores:
            function, folds = self.experiment.task.metrics[metric], list(self.variants[variant].scored("test").values())
            means = []
            for draws in np.array_split(self._draws, min(-(-RESAMPLES * len(self._group) // CHUNK_VALUES), RESAMPLES)):
                counts = draws[:, self._group].astype(np.float64)
                means.append(np.mean([function.resampled(scored, counts) for scored in folds], axis=0))
            self._scores[variant, metric] = np.array([function(scored) for scored in folds]), np.concatenate(means)
        return self._scores[variant, metric]

    def interval(self, weights: Mapping[str, float], metric: str, comparisons: int = 1) -> Interval:
        """For the sum of weight x score. The level holds for `comparisons` such intervals at once (Bonferroni)."""
        by_fold, by_draw = (
            np.sum([weight * self.scores(variant, metric)[part] for variant, weight in weights.items()], axis=0)
            for part in (0, 1)
        )
        tail, estimate = 1 - (1 - LEVEL) / (2 * max(comparisons, 1)), float(by_fold.mean())
        if self.groups < 2:
            return Interval(estimate, -np.inf, np.inf)
        test_variance = by_draw.var(ddof=1) * self.groups / (self.groups - 1)
        squared = stdtrit(min(self.groups, RESAMPLES) - 1, tail) ** 2 * test_variance
        if (folds := len(by_fold)) > 1:
            squared += stdtrit(folds - 1, tail) ** 2 * by_fold.var(ddof=1) / folds
        half = float(np.sqrt(squared))
        return Interval(estimate, estimate - half, estimate + half)

    @property
    def what_varies(self) -> str:
        sample = f"the draw of the {self.groups:,} test {'groups' if self.experiment.grouped else 'rows'}"
        if len(self.folds) < 2:
            return f"{sample}, but not for chance in training"
        return f"{sample} and for the spread of the {len(self.folds)} folds' fits"
