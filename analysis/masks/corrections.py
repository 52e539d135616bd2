"""What validation rows add to the numbers that a mask gives: an honest expected Dice, and unbiased measures.

They are stored as one list: the shift of the expected Dice, and then four numbers for each structure and measure.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from analysis.predictions import Floats

UNCORRECTED = (1.0, 0.0, 1.0, 0.0)  # a measure's gain and offset, the stretch of its spread, and its noise
FEWEST_FOR_A_LINE, MOST_FOR_A_LINE = 20, 1000
LEAST_STD = 1e-9


def no_corrections(structures: int, measures: int) -> list[float]:
    return [0.0, *UNCORRECTED * (structures * measures)]


def expected_dice(soft_dice: Floats, shift: Floats | float) -> Floats:
    return expit(logit(soft_dice) + shift)


def fit_dice_shift(soft_dice: Floats, dice: Floats) -> float:
    """In log odds, so that the order of the cases stays. It makes the mean expected Dice the true one."""
    shifts = np.linspace(-6, 6, 1201)
    gaps = np.abs(expected_dice(soft_dice, shifts[:, None]).mean(axis=1) - dice.mean())
    return float(shifts[np.lexsort((np.abs(shifts), gaps.round(9)))[0]])


def corrected(measured: Floats, spread: Floats, corrections: Floats | Sequence[float]) -> tuple[Floats, Floats]:
    """The mean and the standard deviation, as (rows, structures, measures). What is not drawn still measures 0."""
    of_measures = np.atleast_2d(corrections)[:, 1:]
    gain, offset, stretch, noise = np.moveaxis(of_measures.reshape(len(of_measures), *measured.shape[1:], 4), -1, 0)
    mean = np.where(measured > 0, (gain * measured + offset).clip(0), 0)
    return mean, np.hypot(stretch * spread, noise).clip(LEAST_STD)


def fit_measure(measured: Floats, spread: Floats, true: Floats) -> list[float]:
    """The four numbers of one structure's measure. The line is Theil and Sen's, as a few outlines are far off."""
    from scipy.stats import theilslopes

    both, either = (measured > 0) & (true > 0), (measured > 0) | (true > 0)
    if not both.any():
        return [1.0, 0.0, 1.0, float(np.sqrt(np.mean((measured - true)[either] ** 2))) if either.any() else 0.0]
    said, truth = measured[both][:MOST_FOR_A_LINE], true[both][:MOST_FOR_A_LINE]
    gain, offset = float(np.median(truth / said)), 0.0
    if len(said) >= FEWEST_FOR_A_LINE and np.ptp(said):
        gain, offset = map(float, theilslopes(truth, said, method="joint")[:2])
    errors = (np.where(measured > 0, (gain * measured + offset).clip(0), 0) - true)[either]
    return [gain, offset, *_fit_spread(errors, spread[either])]


def _fit_spread(errors: Floats, spread: Floats) -> tuple[float, float]:
    """The stretch and the noise that have the least Gaussian NLL. Given their ratio, their size has a closed form."""
    ratios = np.geomspace(0.05, 50, 31) * (spread.mean() or 1.0)
    shapes = spread**2 + ratios[:, None] ** 2
    sizes = np.mean(errors**2 / shapes, axis=1).clip(LEAST_STD**2)
    best = np.argmin(np.log(sizes) + np.log(shapes).mean(axis=1))
    return float(np.sqrt(sizes[best])), float(np.sqrt(sizes[best]) * ratios[best])
