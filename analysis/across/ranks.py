"""The variants' ranks on several data sets, and Friedman's test of them (Demsar, 2006)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from analysis.comparison.comparison import Comparison
from analysis.comparison.intervals import range_factor
from analysis.experiment import short_labels
from analysis.formats import listing
from analysis.records import rank_of

FEWEST_SETS, FEWEST_VARIANTS = 5, 3  # for Friedman's test, whose p-value is an approximation
MEAN_RANK = "mean_rank"


@dataclass(frozen=True)
class Friedman:
    statistic: float
    p: float
    critical_difference: float  # Nemenyi's, between two mean ranks, at 5% for all pairs together


@dataclass(frozen=True)
class AcrossSets:
    """`runs` has each study's comparison, by its name. `data` is the same for runs that have the same rows."""

    runs: Mapping[str, Comparison]
    data: Mapping[str, str]

    @cached_property
    def labels(self) -> dict[str, str]:
        """Of every variant that some run has, by id."""
        every = (result.id for own in self.runs.values() for result in own.experiment.variants)
        return short_labels(list(dict.fromkeys(every)))

    def _score(self, run: Comparison, variant: str) -> float:
        """The test objective, with the lower better. NaN if the variant has not finished there."""
        if variant not in run.resampled.variants:
            return math.nan
        experiment = run.experiment
        return rank_of(experiment.sign, run.summary.set_index("variant").at[variant, experiment.objective], None)[0]

    @cached_property
    def _scores(self) -> pd.DataFrame:
        by_run = {name: [self._score(run, variant) for variant in self.labels] for name, run in self.runs.items()}
        return pd.DataFrame(by_run, index=pd.Index(self.labels, name="variant"))

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Only variants that every run has are ranked, as a rank among fewer rivals would look better."""
        ranks = self._scores.dropna().rank().reindex(self._scores.index)
        ranks[MEAN_RANK] = ranks.mean(axis=1)
        return ranks.sort_values(MEAN_RANK, kind="stable").reset_index()

    @property
    def _ranked(self) -> pd.DataFrame:
        return self.ranks.dropna()

    @property
    def _has_distinct_data(self) -> bool:
        return len(set(self.data.values())) == len(self.runs)

    @cached_property
    def friedman(self) -> Friedman | None:
        from scipy.stats import friedmanchisquare

        ranks = self._ranked[list(self.runs)].to_numpy()
        variants, sets = ranks.shape
        if sets < FEWEST_SETS or variants < FEWEST_VARIANTS or not self._has_distinct_data:
            return None
        statistic, p = friedmanchisquare(*ranks) if np.ptp(ranks) else (0.0, 1.0)
        critical = range_factor(1e9, variants) * math.sqrt(variants * (variants + 1) / (6 * sets))
        return Friedman(float(statistic), float(p), critical)

    def sentences(self) -> list[str]:
        ranked = self._ranked
        if len(ranked) < 2:
            return ["Fewer than two variants have finished in every run, so ranks say nothing.", *self._lacking()]
        best = ranked[MEAN_RANK].min()
        leaders = [self.labels[variant] for variant in ranked["variant"][ranked[MEAN_RANK] == best]]
        opening = (
            f"Among {len(ranked)} variants on {len(self.runs)} data sets, {listing(leaders)} "
            f"{'has' if len(leaders) == 1 else 'have'} the best mean rank, {best:.2f}."
        )
        return [opening, self._test_in_words(), *self._lacking()]

    def _test_in_words(self) -> str:
        test, ranked = self.friedman, self._ranked
        if not self._has_distinct_data:
            return "Some runs have the same rows, so they are no independent data sets, and the ranks are not tested."
        if test is None:
            return (
                f"The ranks are not tested: Friedman's test takes {FEWEST_SETS} data sets and {FEWEST_VARIANTS} "
                "variants. Each run's own report tests its differences."
            )
        found = f"(chi-squared {test.statistic:.1f} with {len(ranked) - 1} degrees of freedom, p = {test.p:.2g})"
        if test.p >= 0.05:
            return f"Friedman's test does not show that the variants differ {found}."
        is_behind = ranked[MEAN_RANK] - ranked[MEAN_RANK].min() > test.critical_difference
        behind = listing([self.labels[variant] for variant in ranked["variant"][is_behind]]) or "none"
        return (
            f"Friedman's test shows that the variants differ {found}. Two mean ranks differ if they are over "
            f"{test.critical_difference:.2f} apart (Nemenyi). So far behind the best: {behind}."
        )

    def _lacking(self) -> list[str]:
        lacking = {name: own.index[own.isna()] for name, own in self._scores.items()}
        return [
            f"{name} lacks a finished {listing([self.labels[own] for own in variants], len(variants))}, so "
            f"{'that has' if len(variants) == 1 else 'those have'} no rank."
            for name, variants in lacking.items()
            if len(variants)
        ]
