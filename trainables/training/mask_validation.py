"""A segmentation's scores on validation rows, a batch at a time and in the model's frame, or on fixed patches.

They choose epochs and settings. The variants are compared by the report's scores, at each file's own resolution.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from analysis.masks.planes import MOST_LOG_ODDS, STEPS_IN_A_NAT
from analysis.metrics.base import finite_mean, mean_of_defined
from analysis.metrics.selective import aurc
from analysis.predictions import Floats
from trainables.data.batches import Batches
from trainables.errors import NotFinite
from trainables.estimates.base import to_numpy
from trainables.models.fitted import FittedModel

TEMPERATURES = np.geomspace(0.5, 4, 25)
LEVELS = np.arange(-MOST_LOG_ODDS, MOST_LOG_ODDS + 1e-9, 1 / STEPS_IN_A_NAT)  # of the log odds
# Up to a probability of 0.95. They lie between the levels, so that a stored map is on the same side as its original.
LEAST_PEAKS = np.arange(1.5, 3 * STEPS_IN_A_NAT, 2) / STEPS_IN_A_NAT
CLEAR_GAIN = 2  # standard errors


def _dice(said: Tensor, shares: Tensor, readers: int) -> Tensor:
    """(rows, structures), NaN where nothing is drawn or there. Nested masks with those shares stand for the readers."""
    said, by_reader, is_scored = said & ~shares.isnan(), [], torch.zeros((), dtype=torch.bool)
    for reader in range(readers):
        true = shares > (reader + 0.5) / readers
        sizes = said.sum(2) + true.sum(2)
        by_reader.append(torch.where(sizes > 0, 2 * (said & true).sum(2) / sizes, 1.0))
        is_scored = (sizes > 0) | is_scored
    return torch.where(is_scored, torch.stack(by_reader).mean(0), torch.nan)


def _tallies(log_odds: Tensor, shares: Tensor) -> Tensor:
    """(2, structures, levels): the pixels at each level that are in the structure, and those that are not."""
    structures = log_odds.shape[1]
    offsets = len(LEVELS) * torch.arange(structures, device=log_odds.device)[:, None]
    places = (((log_odds + MOST_LOG_ODDS) * STEPS_IN_A_NAT).round().long() + offsets).flatten()
    tallies = log_odds.new_zeros(2, structures * len(LEVELS), dtype=torch.float64)
    weights = torch.stack([shares, 1 - shares]).nan_to_num().flatten(1).double()
    return tallies.index_add_(1, places, weights).view(2, structures, -1)


def _best_temperatures(tallies: Floats) -> tuple[Floats, float]:
    """Each structure's, and the mean NLL under them."""
    cooled = LEVELS[:, None] / TEMPERATURES
    nlls = tallies[0] @ np.logaddexp(0, -cooled) + tallies[1] @ np.logaddexp(0, cooled)
    best = np.where(tallies[0].sum(axis=1) > 0, nlls.argmin(axis=1), np.abs(TEMPERATURES - 1).argmin())
    return TEMPERATURES[best], float(nlls[np.arange(len(best)), best].sum() / max(tallies.sum(), 1))


class _Scores(NamedTuple):
    dice: Floats  # (rows, structures)
    if_empty: Floats  # the Dice of drawing nothing
    peaks: Floats  # the highest log odds
    ranking: Floats  # (rows,): the soft Dice
    tallies: Floats  # of all rows


def _scored(model: FittedModel, validation: Batches) -> _Scores:
    batches, tallies, readers = [], torch.zeros(()), model.network.config.readers
    for positions, estimate in zip(validation.positions_in_order(), model.estimates(validation), strict=True):
        log_odds, shares = vars(estimate)["log_odds"].flatten(2), validation.take(positions)[2].flatten(2)
        dices = (_dice(said, shares, readers) for said in (log_odds > 0, torch.zeros_like(log_odds, dtype=torch.bool)))
        batches.append((*dices, log_odds.amax(2), estimate.confidence("soft_dice")))
        tallies = _tallies(log_odds.nan_to_num(), shares) + tallies
    scores = _Scores(*(to_numpy(torch.cat(parts)) for parts in zip(*batches, strict=True)), to_numpy(tallies))  # type: ignore[call-arg]
    if np.isnan(scores.ranking).any():
        raise NotFinite("the predictions are not finite")
    return scores


def best_least_peaks(dice: Floats, if_empty: Floats, peaks: Floats) -> Floats:
    """For each structure, the peak under which drawing nothing scores best. It is 0 unless that is clearly better."""
    gains = (np.nan_to_num(if_empty, nan=1) - np.nan_to_num(dice, nan=1)) * (peaks <= LEAST_PEAKS[:, None, None])
    best = gains.mean(axis=1).argmax(axis=0)
    chosen = gains[best, :, np.arange(len(best))]
    is_clear = chosen.mean(axis=1) > CLEAR_GAIN * chosen.std(axis=1) / np.sqrt(len(dice))
    return np.where(is_clear, LEAST_PEAKS[best], 0.0)


def _errors(dice: Floats) -> Floats:
    return np.nan_to_num(mean_of_defined(1 - dice.T))


def case_errors(model: FittedModel, validation: Batches) -> Floats:
    """1 - Dice, of each row."""
    return _errors(_scored(model, validation).dice)


def validate_masks(model: FittedModel, validation: Batches) -> dict[str, float]:
    """The value of each objective. It gives the model its temperatures and its least peaks."""
    model.constants = []
    scores, patching = _scored(model, validation), model.network.config.geometry.patching
    temperatures, nll = _best_temperatures(scores.tallies)
    peaks = scores.peaks / temperatures
    least = best_least_peaks(scores.dice, scores.if_empty, peaks)
    if patching and patching.windows > 1:  # a patch's peak says little of its scan's
        least = np.zeros_like(least)
    model.constants = [*temperatures.tolist(), *least.tolist()]
    dice = np.where(peaks <= least, scores.if_empty, scores.dice)
    mean_dice = finite_mean(mean_of_defined(dice))
    return {"dice": 1.0 if np.isnan(mean_dice) else mean_dice, "aurc": aurc(_errors(dice), scores.ranking), "nll": nll}
