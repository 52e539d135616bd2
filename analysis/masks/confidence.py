"""How good a model expects its own masks to be. `trainables/estimates/masks.py` has the same in torch."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from analysis.masks.planes import Planes
from analysis.predictions import Floats


def soft_dice(log_odds: Planes) -> tuple[Floats, float]:
    """Of each structure, and of the case: 2 sum(p m) / sum(p + m), for the mask m (Borges et al., 2024).

    An empty mask is right if the structure is absent, which it is with about 1 less the highest probability. Otherwise
    it scores 0, so it counts in the case's mean by that probability.
    """
    sums = []
    for own in log_odds:
        probability, mask = expit(own.astype(np.float32, copy=False)), own > 0
        sums.append([probability.max(), probability[mask].sum(dtype=float), probability.sum(dtype=float), mask.sum()])
    highest, shared, total, drawn = np.array(sums, float).T
    is_drawn, overlap = drawn > 0, 2 * shared / (total + drawn + 1e-12)
    of_case = overlap.sum() / np.where(is_drawn, 1, highest).sum() if is_drawn.any() else 1 - highest.max()
    return np.where(is_drawn, overlap, 1 - highest), float(of_case)


def agreement_of_votes(votes: NDArray[np.number], members: int) -> float:
    """The Dice between two members' masks, pooled over all pairs. It is a mean over the structures that any draws."""
    counts = votes.reshape(len(votes), -1).astype(np.float64)
    pairs, sizes = (counts * (counts - 1)).sum(axis=1), (members - 1) * counts.sum(axis=1)
    return float(np.mean(pairs[sizes > 0] / sizes[sizes > 0])) if sizes.any() else 1.0
