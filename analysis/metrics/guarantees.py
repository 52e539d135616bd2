"""Split-conformal thresholds, and thresholds for referral whose risk is bounded. Neither assumes a good model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from analysis.predictions import Floats, Mask

CANDIDATES = 20


def halve(groups: NDArray[Any], seed: int, share: float = 0.5) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Rows to calibrate on, one at random from each of a random half of the groups; and the other groups' rows.

    Rows of one patient are not independent, so a guarantee may count each patient only once.
    """
    rng, group = np.random.default_rng([seed, 3]), np.unique(groups, return_inverse=True)[1]
    chosen = rng.permutation(group.max() + 1)[: math.ceil(share * (group.max() + 1))]
    shuffled = rng.permutation(len(group))
    one_each = shuffled[np.unique(group[shuffled], return_index=True)[1]]
    return np.sort(one_each[chosen]), np.flatnonzero(~np.isin(group, chosen))


def conformal_threshold(scores: Floats, level: float) -> float:
    """The ceil((n + 1) level)-th smallest score. A new exchangeable row's is at most that with probability `level`."""
    rank = math.ceil((len(scores) + 1) * level - 1e-9)
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else math.inf


def candidate_thresholds(confidence: Floats) -> Floats:
    """From rows other than the calibration rows: the thresholds that accept 100%, 95%, ... 5% of those."""
    inner = np.quantile(confidence, np.arange(1, CANDIDATES) / CANDIDATES, method="lower")
    return np.r_[-np.inf, np.unique(inner[inner > confidence.min()])]


@dataclass(frozen=True)
class TradeOff:
    """For each threshold, the most lenient first: the rows it accepts, their mistakes, and the bound on its risk."""

    thresholds: Floats
    accepted: NDArray[np.int64]
    wrong: NDArray[np.int64]
    bounds: Floats
    rows: int

    def choose(self, risk: float) -> int | None:
        """The most lenient threshold whose bound is at most `risk`."""
        passing = np.flatnonzero(self.bounds <= risk)
        return int(passing[0]) if len(passing) else None


def trade_off(thresholds: Floats, confidence: Floats, wrong: Mask, level: float, familiar: Any = True) -> TradeOff:
    """Clopper-Pearson upper bounds that all hold at once at this `level` (Bonferroni), so any may be picked."""
    accepts = (confidence >= thresholds[:, None]) & familiar
    accepted, errors = accepts.sum(axis=1), (accepts & wrong).sum(axis=1)
    upper = betaincinv(errors + 1, np.maximum(accepted - errors, 1), 1 - (1 - level) / len(thresholds))
    return TradeOff(thresholds, accepted, errors, np.where(errors < accepted, upper, 1.0), len(confidence))
