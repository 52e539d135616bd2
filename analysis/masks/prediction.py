"""What a model says of some images' masks, and how that scores: a few numbers a case, and no map."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from analysis.masks.corrections import corrected, expected_dice
from analysis.masks.maps import Maps, MixedMaps
from analysis.masks.planes import Planes
from analysis.predictions import Floats, Prediction


class Scorer(Protocol):
    """See `Judge`."""

    def prediction(self, maps: Sequence[Maps], rows: Sequence[int]) -> Any: ...

    def error_products(self, maps: Sequence[Sequence[Maps]], rows: Sequence[int]) -> Floats: ...

    def telling_depth(self, row: int) -> float: ...

    def true_shares(self, row: int, like: Planes) -> Planes: ...


class Origin(NamedTuple):
    """What one case's scores were made from, by which models are mixed and cases drawn."""

    judge: Scorer
    maps: Maps
    row: int


@dataclass(frozen=True)
class MaskPrediction(Prediction):
    """Arrays are (rows, structures) unless they say otherwise. With several readers, a score is a mean over them.

    The four scores of overlap are NaN where neither the model nor a reader drew the structure.
    """

    confidence_functions = ("soft_dice", "agreement")

    share: Floats  # the mean probability over the model's frame
    confidence_by_structure: Floats  # the soft Dice
    confidence_soft_dice: Floats  # (rows,)
    confidence_agreement: Floats  # (rows,): the Dice between members
    drawn_share: Floats  # of the image
    outer_share: Floats  # (rows, structures, margins)
    measured: Floats  # (rows, structures, measures), before any correction
    spread: Floats  # the same shape
    corrections: Floats  # (rows, corrections)

    dice: Floats
    iou: Floats
    hd95: Floats
    nsd: Floats
    is_present: Floats  # 1 if any reader drew it, and NaN if none judged it
    lesions: Floats
    found: Floats
    invented: Floats
    missed: Floats  # (rows, structures, margins): the share of the truth outside the outer mask
    true_measures: Floats  # (rows, structures, measures)
    nll: Floats  # (rows,): of a pixel and a structure
    bins: Floats  # (rows, 3, bins): the share of the judged pixels, and their sums of probability and of truth
    readers_dice: Floats  # between two readers
    doubt_match: Floats  # (rows,): the correlation over the pixels of the model's variance with the readers'
    origins: NDArray[np.object_]  # (rows,)

    def errors(self, y: NDArray[Any] | None = None) -> Floats:
        """1 less the mean Dice of its structures. A case that is rightly left empty has none."""
        return np.nansum(1 - self.dice, axis=1) / np.isfinite(self.dice).sum(axis=1).clip(1)

    def confidence(self, function: str) -> Floats:
        return self.confidence_agreement if function == "agreement" else self.confidence_soft_dice

    @property
    def expected_dice(self) -> Floats:
        """(rows,)"""
        return expected_dice(self.confidence_soft_dice, self.corrections[:, 0])

    @property
    def expected_by_structure(self) -> Floats:
        return expected_dice(self.confidence_by_structure, self.corrections[:, :1])

    @property
    def measures(self) -> tuple[Floats, Floats]:
        """Their corrected means and standard deviations."""
        return corrected(self.measured, self.spread, self.corrections)

    def softened(self, factors: Sequence[float]) -> Self:
        """The factors are the corrections. They take the place of any earlier ones."""
        return replace(self, corrections=np.tile(factors, (len(self.dice), 1)))

    @classmethod
    def mixed(cls, predictions: Sequence[Self]) -> Self:
        """Mixes the maps, and scores them anew. The corrections are the mean of the models' own."""
        first = predictions[0]
        if all(one is first for one in predictions):
            return first
        judge, maps, rows = _by_case(predictions)
        mixture = judge.prediction([MixedMaps(tuple(parts)) for parts in maps], rows)
        return replace(mixture, corrections=np.mean([one.corrections for one in predictions], axis=0))

    @classmethod
    def mixture_losses(cls, predictions: Sequence[Self], y: NDArray[Any]) -> Callable[[Floats], Floats]:
        """The Brier score over the structure's size, which is a smooth relative of 1 - Dice."""
        judge, maps, rows = _by_case(predictions)
        products = judge.error_products(maps, rows)
        return lambda weights: np.einsum("mi,rij,mj->mr", weights, products, weights, optimize=True)


def _by_case(predictions: Sequence[MaskPrediction]) -> tuple[Scorer, list[list[Maps]], list[int]]:
    """For each case, every model's maps and its row of the truths."""
    first = predictions[0].origins
    maps = [[origin.maps for origin in case] for case in zip(*(one.origins for one in predictions), strict=True)]
    return first[0].judge, maps, [origin.row for origin in first]
