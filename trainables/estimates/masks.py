"""A probability for each pixel and structure, and the Dice that the model expects of its masks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from analysis.masks import planes
from analysis.masks.planes import MOST_LOG_ODDS, Planes
from analysis.predictions import Floats, Prediction
from trainables.estimates.base import Estimate, constant, to_numpy

SUMMED_CELLS = 2**20  # at once, as a scan's maps would not fit in memory in float64


def mean_and_agreement(members: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """From chunks of (members, rows, structures, ...) log odds: those of their mean probability, and for
    each row `analysis.masks.confidence.agreement_of_votes`."""
    present = absent = votes = torch.zeros(())
    count = 0
    for chunk in members:
        bounded = chunk.clamp(-MOST_LOG_ODDS, MOST_LOG_ODDS)
        odds = bounded.exp()  # ONNX's sigmoid loses the digits of small probabilities
        present, absent = (odds / (1 + odds)).sum(0) + present, (1 / (1 + odds)).sum(0) + absent
        votes, count = (chunk > 0).float().sum(0) + votes, count + len(chunk)
    votes = votes.flatten(2).double()
    pairs, sizes = (votes * (votes - 1)).sum(2), (count - 1) * votes.sum(2)
    drawn = (sizes > 0).sum(1)
    agreement = torch.where(drawn > 0, (pairs / sizes.clamp(min=1)).sum(1) / drawn.clamp(min=1), 1.0)
    return (present / absent).log(), agreement


def _by_structure(values: Tensor, maps: Tensor) -> Tensor:
    """Shaped to broadcast over them."""
    return values.view(-1, *[1] * (maps.ndim - 2))


def _lowering(log_odds: Tensor, least_peak: Tensor) -> Tensor:
    """(rows, structures), as in `analysis.masks.planes.without_weak_peaks`."""
    peak = log_odds.flatten(2).amax(2)
    return torch.where((peak > 0) & (peak <= least_peak), peak + planes.BELOW_HALF, 0.0)


def _sums(log_odds: Tensor) -> Tensor:
    """(4, rows, structures): the probability's sum and its sum inside the mask, the mask's size, and the peak."""
    probability, masks = 1 / (1 + (-log_odds.double()).exp()), (log_odds > 0).double()
    return torch.stack([probability.sum(2), (probability * masks).sum(2), masks.sum(2), probability.amax(2)])


def _shifted(dice: Tensor, shift: Tensor) -> Tensor:
    """In log odds."""
    raised = dice * shift.exp()
    return raised / (raised + 1 - dice)


@dataclass(frozen=True)
class UnscoredMasks(Prediction):
    """`MaskEstimate` in NumPy. Only the true masks can make a `MaskPrediction` of it."""

    log_odds: Planes
    share: Floats
    confidence_soft_dice: Floats
    confidence_agreement: Floats
    least_peak: Floats

    def errors(self, y: NDArray[Any]) -> Floats:
        raise NotImplementedError("masks are scored by a Judge")

    def confidence(self, function: str) -> Floats:
        return getattr(self, f"confidence_{function}")

    def softened(self, factors: Sequence[float]) -> Self:
        return self


@dataclass(frozen=True)
class MaskEstimate(Estimate):
    """Its structures may overlap. `analysis.masks.confidence` defines the soft Dice."""

    log_odds: Tensor  # (rows, structures, ...), in float32, as they are stored and mixed. See `said`.
    least_peak: Tensor  # (rows, structures): the log odds that a structure must pass somewhere, to be drawn at all
    share: Tensor  # (rows, structures): the mean probability
    structure_dice: Tensor  # (rows, structures): soft
    soft_dice: Tensor  # (rows,)
    agreement: Tensor  # (rows,)
    dice_shift: Tensor  # (rows,): from the soft Dice to the expected one, in log odds

    meanings: ClassVar = {
        "log_odds": "(rows, structures, height, width): of each pixel of the frame",
        "mask": "(rows, structures, height, width): the prediction",
        "outer": "(rows, structures, height, width): the outer mask, which holds `level` of a structure on average",
        "doubt": "(rows, height, width): the entropy in bits of the structure that is least sure",
        "expected_dice": "(rows,): of the case",
        "structure_dice": "(rows, structures): the Dice that is expected of each",
        "confidence": "(rows,): ranks the cases, and is no probability",
    }

    @classmethod
    def of_maps(cls, log_odds: Tensor, agreement: Tensor, dice_shift: Tensor, least_peak: Tensor) -> Self:
        log_odds = log_odds.clamp(-MOST_LOG_ODDS, MOST_LOG_ODDS)
        cells, lowering = log_odds.flatten(2), _lowering(log_odds, least_peak)[:, :, None]
        parts = torch.stack([_sums(part - lowering) for part in cells.split(SUMMED_CELLS, dim=2)])
        (total, inside, drawn), highest = parts[:, :3].sum(0), parts[:, 3].amax(0)
        overlap = 2 * inside / (total + drawn)
        of_drawn_case = overlap.sum(1) / torch.where(drawn > 0, 1.0, highest).sum(1)
        of_case = torch.where(drawn.sum(1) > 0, of_drawn_case, 1 - highest.amax(1))
        by_structure = torch.where(drawn > 0, overlap, 1 - highest)
        return cls(log_odds, least_peak, total / cells.shape[2], by_structure, of_case, agreement, dice_shift)

    @classmethod
    def mixed(cls, estimates: Sequence[Self]) -> Self:
        log_odds, between = mean_and_agreement(own.log_odds[None] for own in estimates)
        within, shift, least_peak = (
            torch.stack([getattr(own, name) for own in estimates]).mean(0)
            for name in ("agreement", "dice_shift", "least_peak")
        )
        return cls.of_maps(log_odds, (between + within - 1).clamp(min=0), shift, least_peak)

    def with_constants(self, constants: Sequence[float]) -> Self:
        """The constants are each structure's temperature, and then each one's least peak."""
        temperatures, least_peaks = constant(constants, self.log_odds).view(2, -1)
        cooled = self.log_odds / _by_structure(temperatures, self.log_odds)
        return self.of_maps(cooled, self.agreement, self.dice_shift, torch.zeros_like(self.least_peak) + least_peaks)

    def softened(self, factors: Sequence[float]) -> Self:
        """The factors are `analysis.masks.corrections`, of which only the first needs no file's grid."""
        return replace(self, dice_shift=torch.zeros_like(self.dice_shift) + constant(factors[0], self.dice_shift))

    def point(self) -> Tensor:
        return self.log_odds

    def confidence(self, function: str) -> Tensor:
        return self.agreement if function == "agreement" else self.soft_dice

    @property
    def said(self) -> Tensor:
        """The log odds that are answered and scored."""
        lowering = _lowering(self.log_odds, self.least_peak)
        return self.log_odds - lowering[(..., *[None] * (self.log_odds.ndim - 2))]

    def _drawn(self, log_odds: Tensor) -> Tensor:
        return log_odds > 0

    def answer(self, conformal: float | Sequence[float], confidence_function: str) -> dict[str, Tensor]:
        """`conformal` begins with each structure's margin."""
        margins = constant(np.atleast_1d(conformal)[: self.log_odds.shape[1]].tolist(), self.log_odds)
        log_odds = self.said
        masks, distance = self._drawn(log_odds), log_odds.abs().amin(1)
        odds = (-distance).exp()
        return {
            "log_odds": log_odds,
            "mask": masks,
            "outer": masks | (log_odds > -_by_structure(margins, log_odds)),
            "doubt": (odds.log1p() + distance * odds / (1 + odds)) / math.log(2),
            "expected_dice": _shifted(self.soft_dice, self.dice_shift),
            "structure_dice": _shifted(self.structure_dice, self.dice_shift[:, None]),
            "confidence": self.confidence(confidence_function),
        }

    def stored_maps(self) -> Sequence[NDArray[Any]]:
        return [np.stack([planes.to_bytes(np.nan_to_num(own)) for own in row]) for row in self.log_odds.cpu().numpy()]

    def without_maps(self) -> Self:
        return replace(self, log_odds=self.log_odds.new_zeros(*self.share.shape, 0, 0))

    def to_prediction(self) -> UnscoredMasks:
        numbers = map(to_numpy, (self.share, self.soft_dice, self.agreement, self.least_peak))
        return UnscoredMasks((self.said if self.log_odds.numel() else self.log_odds).detach().cpu().numpy(), *numbers)

    @classmethod
    def of_prediction(cls, prediction: Any) -> Self:
        """From a `MaskPrediction`, which has no maps."""
        confidences = ("confidence_by_structure", "confidence_soft_dice", "confidence_agreement")
        numbers = [prediction.share, *(getattr(prediction, name) for name in confidences), prediction.corrections[:, 0]]
        return cls(
            torch.zeros(*prediction.share.shape, 0, 0), torch.zeros(prediction.share.shape), *map(torch.tensor, numbers)
        )


class ExclusiveMaskEstimate(MaskEstimate):
    """A pixel is in one structure at most, as in `analysis.masks.planes.drawn`."""

    def _drawn(self, log_odds: Tensor) -> Tensor:
        structures = _by_structure(torch.arange(log_odds.shape[1], device=log_odds.device), log_odds)
        is_likeliest = structures == log_odds.argmax(1, keepdim=True)
        return is_likeliest & (log_odds.sigmoid().sum(1, keepdim=True) > 0.5)
