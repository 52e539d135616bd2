"""Scores on resamples of the test groups. Every variant and fold gets the same draws."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.metrics.base import Metric, finite_mean
from analysis.predictions import Booleans, Floats, Integers, Scored

RESAMPLES = 500  # for the scores that decide
FEWER_RESAMPLES = 200  # for all others
CHUNK_VALUES = 2**21


@dataclass(frozen=True)
class Resampled:
    """One score. Where each row is tested once, `by_draw` has one row: that of all folds' predictions together."""

    estimate: float
    by_fold: Floats
    by_draw: Floats  # (folds, resamples)
    groups: int
    support: tuple[float, float] | None = None  # of a share: the rows that it is a share of, and their groups
    bias: float = 0.0  # by which chance alone may have raised it
    losses: tuple[float, float] | None = None  # their mean, and the largest part of that which one group has


def combined(terms: Sequence[tuple[float, Resampled]]) -> Resampled:
    """A sum of weight x score."""
    estimate, by_fold, by_draw = (
        sum(weight * getattr(term, part) for weight, term in terms) for part in ("estimate", "by_fold", "by_draw")
    )
    return Resampled(float(estimate), np.asarray(by_fold), np.asarray(by_draw), terms[0][1].groups)


@lru_cache(maxsize=4)
def _draws(groups: int) -> NDArray[np.int16]:
    """(groups, resamples): how often each was drawn."""
    rng = np.random.default_rng(0)
    return np.stack(
        [np.bincount(rng.integers(groups, size=groups), minlength=groups).astype(np.int16) for _ in range(RESAMPLES)],
        axis=1,
    )


class Resampler:
    """`tested_in` gives each row's fold, if each row is tested once."""

    def __init__(self, groups: NDArray[Any], tested_in: Integers | None = None) -> None:
        names, self._group = np.unique(groups, return_inverse=True)
        self.groups, self._tested_in = len(names), tested_in

    def within(self, rows: Booleans) -> "Resampler":
        return Resampler(self._group[rows], None if self._tested_in is None else self._tested_in[rows])

    def _tally(self, weights: Floats | Booleans) -> Floats:
        """Groups of unequal weight are worth fewer (Kish)."""
        by_group = np.bincount(self._group, weights)
        total = by_group.sum()
        return np.array([total, min(total**2 / max(by_group @ by_group, 1e-300), total)])

    def _mean_and_largest(self, losses: Floats) -> Floats:
        by_group = np.bincount(self._group, losses.reshape(len(losses), -1).mean(axis=1)) / len(losses)
        return np.array([by_group.sum(), by_group.max()])

    def _beside_the_draws(self, folds: Sequence[Scored], metric: Metric) -> dict[str, Any]:
        """The fields of `Resampled` that only some kinds of score have."""
        known: dict[str, Any] = {}
        if metric.support:
            known["support"] = tuple(np.mean([metric.support(scored, self._tally) for scored in folds], axis=0))
        if metric.losses:
            known["losses"] = tuple(
                np.mean([self._mean_and_largest(metric.losses(scored)) for scored in folds], axis=0)
            )
        if metric.floor:
            known["bias"] = metric.floor(folds[0]) * math.sqrt(len(self._group) / self.groups)
        return known

    def score(
        self, folds: Sequence[Scored], metrics: Mapping[str, Metric], resamples: int = FEWER_RESAMPLES
    ) -> dict[str, Resampled]:
        def on(counts: Floats) -> Floats:
            """(metrics, folds, len(counts))."""
            return np.array(
                [[metric.resampled(scored, counts) for metric in metrics.values()] for scored in folds]
            ).swapaxes(0, 1)

        rows = len(self._group)
        chunks = np.array_split(
            _draws(self.groups)[:, :resamples], min(math.ceil(resamples * rows / CHUNK_VALUES), resamples), axis=1
        )
        by_draw = np.concatenate([on(chunk[self._group].astype(np.float64).T) for chunk in chunks], axis=2)
        whole = by_fold = on(np.ones((1, rows)))[..., 0]
        if self._tested_in is not None:
            by_fold = on(1.0 * (self._tested_in == np.unique(self._tested_in)[:, None]))[:, 0]
        return {
            name: Resampled(
                finite_mean(whole[place]),
                by_fold[place],
                by_draw[place],
                self.groups,
                **self._beside_the_draws(folds, metric),
            )
            for place, (name, metric) in enumerate(metrics.items())
        }
