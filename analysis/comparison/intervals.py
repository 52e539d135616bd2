"""95% intervals that allow for the test sample and for chance in training. docs/methods.md has the rule in words."""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy.special import betaincinv, chdtri, gammaincinv, ndtr, ndtri, stdtrit

from analysis.comparison.resampling import RESAMPLES, Resampled, Resampler, combined
from analysis.experiment import Experiment
from analysis.metrics.base import Metric
from analysis.predictions import Floats, Scored
from analysis.tasks.base import Task

LEVEL = 0.95
TAIL = (1 - LEVEL) / 2
UNSEEN_LOSS = 1.5  # times the worst group's. At 1, RMSE's interval held 92% of the time with heavy tails.
UNSEEN_AMONG_NONE = -math.log(TAIL)  # Poisson's upper limit for a count of 0
FEWEST_OWN_FREEDOM = 2  # Student's t at 1 is 12.7, which would leave two folds' interval saying nothing
FEWEST_FOR_SATTERTHWAITE = 3.5  # degrees of freedom. With fewer it fails, and each part takes its own t (Banerjee).
# The most by which pooling multiplies the degrees of freedom. At 2, families that share a parent broke the 5% rate.
POOLED_VARIANTS = 1.75


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclass(frozen=True)
class Variance:
    of_rows: float
    of_fits: float  # beyond what the rows explain
    between_folds: float  # of which `of_fits` is a part
    row_freedom: int
    fit_freedom: float = 0

    def half_width(self, factor: Callable[[float], float]) -> float:
        """`factor` gives the critical value for some degrees of freedom."""
        whole = self.of_rows + self.of_fits
        if not self.between_folds:
            return factor(self.row_freedom) * math.sqrt(whole)
        if self.fit_freedom < FEWEST_FOR_SATTERTHWAITE:
            of_rows_alone = max(whole - self.between_folds, 0)
            return math.sqrt(
                factor(self.row_freedom) ** 2 * of_rows_alone + factor(self.fit_freedom) ** 2 * self.between_folds
            )
        return factor(max(self._satterthwaite(), min(self.fit_freedom, self.row_freedom))) * math.sqrt(whole)

    def own_half_width(self) -> float:
        """For one variant's score, in which the rows have the larger part: Satterthwaite's rule with any folds."""
        whole = self.of_rows + self.of_fits
        if not self.between_folds:
            return t_factor(self.row_freedom) * math.sqrt(whole)
        fewest = min(max(self.fit_freedom, FEWEST_OWN_FREEDOM), self.row_freedom)
        return t_factor(max(self._satterthwaite(), fewest)) * math.sqrt(whole)

    def _satterthwaite(self) -> float:
        whole = self.of_rows + self.of_fits
        return whole**2 / (self.of_rows**2 / self.row_freedom + self.between_folds**2 / self.fit_freedom)


def fit_freedom(variants: int, folds: int) -> float:
    return min(max(variants - 1, 1), POOLED_VARIANTS) * (folds - 1)


def _variance(values: Floats) -> float:
    known = values[np.isfinite(values)]
    return float(known.var(ddof=1)) if len(known) > 1 else 0.0


def variance_of(score: Resampled, pooled: float = 0.0, variants: int = 2) -> Variance:
    """Of a mean over folds. `pooled` is the variance over folds that all `variants` together suggest for it."""
    folds, inflation = int(np.isfinite(score.by_fold).sum()), score.groups / (score.groups - 1)
    by_draw = score.by_draw[np.isfinite(score.by_draw).any(axis=1)]
    mean = by_draw.mean(axis=0)
    of_rows, row_freedom = inflation * _variance(mean), min(score.groups, len(mean)) - 1
    if folds < 2:
        return Variance(of_rows, 0.0, 0.0, row_freedom)
    # The folds also differ because each errs on rows of its own. The resamples hold that part already.
    in_both = (
        of_rows
        if len(by_draw) == 1
        else inflation * np.mean([_variance(draws - mean) for draws in by_draw]) / (folds - 1)
    )
    between = max(_variance(score.by_fold), pooled) / folds
    return Variance(of_rows, max(between - float(in_both), 0.0), between, row_freedom, fit_freedom(variants, folds))


def t_factor(freedom: float, comparisons: int = 1) -> float:
    """Its level holds for that many intervals at once (Bonferroni)."""
    return float(stdtrit(freedom, 1 - (1 - LEVEL) / (2 * max(comparisons, 1))))


def range_factor(freedom: float, variants: int) -> float:
    """Tukey's: its level holds for all pairs of that many variants."""
    if variants < 3:
        return t_factor(freedom)
    # SciPy's studentized_range takes a sixth of a second a call, and a verdict makes one for each variant.
    ranges, below = _range_distribution(variants)
    scales = np.sqrt(chdtri(freedom, (np.arange(1000) + 0.5) / 1000) / freedom)
    candidates = np.geomspace(t_factor(freedom), t_factor(freedom, math.comb(variants, 2)), 200)

    def level(factor: float) -> float:
        return float(np.interp(math.sqrt(2) * factor * scales, ranges, below).mean())

    above = bisect.bisect(candidates.tolist(), LEVEL, key=level)
    nearest = candidates[max(above - 1, 0) : above + 1]
    return float(np.interp(LEVEL, [level(factor) for factor in nearest], nearest))


@cache
def _range_distribution(variants: int) -> tuple[Floats, Floats]:
    """The probability that the range of that many standard normal values is at most each of some widths."""
    ranges, top = np.linspace(0, 12, 601), np.linspace(-8, 8, 321)
    others_within = (ndtr(top) - ndtr(top - ranges[:, None])) ** (variants - 1)
    return ranges, variants * np.trapezoid(others_within * np.exp(-(top**2) / 2), top) / math.sqrt(2 * math.pi)


def own_interval(score: Resampled, metric: Metric, unseen_mistakes: float = 0, of_rows_alone: bool = False) -> Interval:
    """Of one variant's score, cut to the values that it can take.

    Resampling knows only the mistakes that it has seen, so with few or with rare large ones its interval is too short.
    Each kind of score gets room for one more. Any but a share also gets room for `unseen_mistakes`, each about 1 / n.
    """
    value, (least, most) = score.estimate, metric.bounds
    if math.isnan(value):
        return Interval(value, value, value)
    if score.groups < 2:
        return Interval(value, least, most)
    variance = variance_of(score)
    if of_rows_alone:
        variance = replace(variance, of_fits=0.0, between_folds=0.0)
    elif len(score.by_draw) < len(score.by_fold):  # each row is tested once, so only the folds' excess is in doubt
        variance = replace(variance, between_folds=variance.of_fits)
    half = variance.own_half_width()
    spread = half / ndtri(1 - TAIL)
    if score.support and score.support[0] > 0:
        return Interval(value, *_share_ends(min(max(value, 0.0), 1.0), spread**2, *score.support))
    low, high = value - half, value + half
    if score.losses:
        low, high = _loss_ends(value, spread, *score.losses, metric)
    if score.losses and not score.losses[0] and metric.unit is not None:
        # No loss was seen that could size another. Without the target's unit, such as in a count, 1 is a whole one.
        unseen_mistakes = unseen_mistakes or UNSEEN_AMONG_NONE
    room = metric.sign * unseen_mistakes / score.groups
    if room > 0:
        high = max(high, value + half + room)
    elif room < 0:
        low = min(low, value - half + room)
    return Interval(value, max(low - score.bias, least), min(high, most))


def _share_ends(share: float, variance: float, rows: float, groups: float) -> tuple[float, float]:
    """Each end adds one made-up group, all wrong or all right, and is a quantile of the Beta with those moments.

    With a row in each group, that is Clopper and Pearson's interval.
    """
    mean_square = groups * max(variance, share * (1 - share) / rows) + share**2  # of one group's share

    def end(made_up: int, level: float) -> float:
        mean = (groups * share + made_up) / (groups + 1)
        if mean in (0, 1):
            return mean
        spread = ((groups * mean_square + made_up) / (groups + 1) - mean**2) / (groups + 2)
        cases = max(mean * (1 - mean) / spread - 1, 1)
        return float(betaincinv(cases * mean, cases * (1 - mean), level))

    return min(end(0, TAIL), share), max(end(1, 1 - TAIL), share)


def _loss_ends(value: float, spread: float, mean: float, largest: float, metric: Metric) -> tuple[float, float]:
    """Fay and Feuer's (1997) gamma interval of the mean loss. Its upper end adds a group, worse than the worst."""
    variance = (2 * value * spread if metric.is_root else spread) ** 2
    if not (mean > 0 and variance > 0):
        return value, value

    def quantile(centre: float, around: float, level: float) -> float:
        return float(gammaincinv(centre**2 / around, level)) * around / centre

    unseen = UNSEEN_LOSS * largest
    changes = np.array([quantile(mean, variance, TAIL), quantile(mean + unseen, variance + unseen**2, 1 - TAIL)]) - mean
    ends = np.sqrt((value**2 + changes).clip(0)) if metric.is_root else value + metric.sign * changes
    return float(ends.min()), float(ends.max())


def intervals_of(
    task: Task, resampler: Resampler, folds: Sequence[Scored], metrics: Mapping[str, Metric], objective: str
) -> dict[str, Interval]:
    """The objective has more resamples, as in the verdict."""
    others = {name: metric for name, metric in metrics.items() if name != objective}
    scores = resampler.score(folds, others) | resampler.score(folds, {objective: metrics[objective]}, RESAMPLES)
    return {name: own_interval(scores[name], metric, task.unseen_mistakes) for name, metric in metrics.items()}


class BootstrapScores:
    """The variants that are done on all folds, and their scores on resamples of the test groups."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        done = [result for result in experiment.tested if result.state == "done"]
        self.folds = sorted({fold for result in done for fold in result.parts("test")})
        self.variants = {result.id: result for result in done if list(result.parts("test")) == self.folds}
        cases = experiment.test_cases
        self.resampler = Resampler(cases.groups if cases else np.empty(0), experiment.tested_in)
        self.groups = self.resampler.groups
        self._scores: dict[tuple[str, str], Resampled] = {}
        self._pooled: dict[str, float] = {}

    def scores(self, variant: str, metric: str) -> Resampled:
        if (variant, metric) not in self._scores:
            folds, metrics = (
                list(self.variants[variant].scored("test").values()),
                {metric: self.experiment.task.metrics[metric]},
            )
            self._scores[variant, metric] = self.resampler.score(folds, metrics, RESAMPLES)[metric]
        return self._scores[variant, metric]

    def own(self, variant: str, metric: str) -> Interval:
        task = self.experiment.task
        return own_interval(self.scores(variant, metric), task.metrics[metric], task.unseen_mistakes)

    def _fit_variance(self, metric: str) -> float:
        """Of one fit's score, pooled over the variants, without what a fold does to all alike."""
        if metric not in self._pooled:
            table = np.array([self.scores(variant, metric).by_fold for variant in self.variants])
            table = table[:, np.isfinite(table).all(axis=0)]
            freedom = (len(table) - 1) * (table.shape[1] - 1)
            centred = table - table.mean(axis=0)
            self._pooled[metric] = ((centred.T - centred.mean(axis=1)) ** 2).sum() / freedom if freedom > 0 else 0.0
        return self._pooled[metric]

    def contrast(self, weights: Mapping[str, float], metric: str) -> tuple[float, Variance]:
        """The sum of weight x score, for weights that sum to 0."""
        score = combined([(weight, self.scores(variant, metric)) for variant, weight in weights.items()])
        if self.groups < 2 or math.isnan(score.estimate):
            return score.estimate, Variance(math.inf, 0.0, 0.0, 1)
        pooled = self._fit_variance(metric) * sum(weight**2 for weight in weights.values())
        return score.estimate, variance_of(score, pooled, len(self.variants))

    def interval(self, weights: Mapping[str, float], metric: str, comparisons: int | None = None) -> Interval:
        """Of a contrast. The level holds for that many `comparisons` at once, or else for all pairs of variants."""
        estimate, variance = self.contrast(weights, metric)
        half = variance.half_width(
            partial(t_factor, comparisons=comparisons)
            if comparisons
            else partial(range_factor, variants=len(self.variants))
        )
        return Interval(estimate, estimate - half, estimate + half)

    @property
    def sample(self) -> str:
        return f"the draw of the {self.groups:,} test {'groups' if self.experiment.grouped else 'rows'}"

    @property
    def what_varies(self) -> str:
        if len(self.folds) < 2:
            return f"{self.sample}, but not for chance in training"
        return f"{self.sample} and for the spread of the {len(self.folds)} folds' fits"
