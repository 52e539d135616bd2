"""What turns a prediction into an answer: the size of its interval or set, and whether to refer the case."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

from search_spaces.geometry import EXTENT_SIDES, ArrayInputs
from study.data.tables.inputs import InputColumn
from study.serving.fold_mixture import FoldMixture
from study.serving.image_statistics import as_images, is_blank
from study.serving.ood_detector import OodDetector, aspects
from trainables.data.batches import TensorInputs, joined
from trainables.estimates.base import Estimate, constant

UNCERTAIN, MAY_BE_POSITIVE = "too uncertain", "may be positive"
UNFAMILIAR, BLANK, FAR_INPUT = "unlike the training images", "blank image", "an input unlike those in training"
# A reason is given as its place in this list. Where several hold, the last is given.
REASONS = ("", UNCERTAIN, MAY_BE_POSITIVE, UNFAMILIAR, BLANK, FAR_INPUT)
SIZE_ROOM = 0.1  # in the logarithm of a volume's side, as a fixed field of view has no range
INPUT_MARGIN = 0.25  # of an input's range in training, on either side of it


@dataclass(frozen=True)
class Outcome:
    """What the model makes of some examples, before any rule is applied."""

    estimate: Estimate
    of_first_fold: Estimate
    distance: Tensor  # from the training images
    blank: Tensor
    inputs: Tensor  # all parts side by side

    @classmethod
    def of(cls, mixture: FoldMixture, detector: OodDetector, examples: Tensor, inputs: TensorInputs) -> Self:
        mixed, geometry = mixture(examples, inputs), mixture.config.geometry
        if geometry.is_vector:
            blank = torch.zeros_like(mixed.features[:, 0], dtype=torch.bool)
        else:
            blank = is_blank(as_images(geometry, examples))
        distance = detector(aspects(geometry, examples, mixed.features, detector.sees_absent_views))
        return cls(mixed.estimate, mixed.of_first_fold, distance, blank, joined(inputs))

    def without_maps(self) -> Self:
        return replace(self, estimate=self.estimate.without_maps(), of_first_fold=self.of_first_fold.without_maps())

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        join = batches[0].estimate.joined
        return cls(
            join([batch.estimate for batch in batches]),
            join([batch.of_first_fold for batch in batches]),
            torch.cat([batch.distance for batch in batches]),
            torch.cat([batch.blank for batch in batches]),
            torch.cat([batch.inputs for batch in batches]),
        )


class InputRange(BaseModel):
    """The range of a numeric extra input among the rows that were learned from. It is rounded, to be no patient's."""

    name: str
    position: int  # in `Outcome.inputs`
    low: float
    high: float
    is_scale: bool = False  # so that a tenth is as far off as ten times

    @property
    def step(self) -> float:
        return round_step(self.low, self.high)

    @property
    def limits(self) -> tuple[float, float]:
        if self.is_scale:
            room = max((self.high / self.low) ** INPUT_MARGIN, 1 + INPUT_MARGIN)
            return self.low / room, self.high * room
        margin = INPUT_MARGIN * (self.high - self.low)
        return self.low - margin, self.high + margin

    def excludes(self, inputs: Tensor) -> Tensor:
        values = inputs[:, self.position]
        low, high = constant(self.limits, values)
        return (values < low) | (values > high)

    def reason(self, value: float) -> str:
        name = "the scale, as the length of one of the model's pixels," if self.is_scale else self.name
        return f"{FAR_INPUT}: {name} is {value:g}, far outside {self.low:.4g} to {self.high:.4g}"


def round_step(low: float, high: float) -> float:
    """1, 2 or 5 times a power of ten, of which 10 to 25 span the range."""
    most = ((high - low) or abs(high) or 1) / 10
    power = 10.0 ** math.floor(math.log10(most))
    return max(factor * power for factor in (1, 2, 5) if factor * power <= 1.001 * most)


def input_ranges(columns: Sequence[InputColumn], learned: ArrayInputs) -> list[InputRange]:
    """Of each numeric column, and of a volume's sides or a length's scale."""

    def range_of(name: str, position: int, values: NDArray[Any], room: float = 0.0) -> InputRange:
        low, high = float(values.min()) - room, float(values.max()) + room
        step = round_step(low, high)
        return InputRange(
            name=name, position=position, low=math.floor(low / step) * step, high=math.ceil(high / step) * step
        )

    ranges = []
    for column, end in zip(columns, itertools.accumulate(column.width for column in columns), strict=True):
        if not column.categories:
            ranges.append(range_of(column.name, end - 1, learned.columns[:, end - 1]))
    for place, values in enumerate(learned.log_extent.T):
        ranges.append(range_of(f"log {EXTENT_SIDES[place]} in mm", learned.columns.shape[1] + place, values, SIZE_ROOM))
    for lengths in learned.pixel_length.T:
        low, high = (float(f"{end:.2g}") for end in (lengths.min(), lengths.max()))
        ranges.append(InputRange(name="scale", position=learned.columns.shape[1], low=low, high=high, is_scale=True))
    return ranges


class Rules(BaseModel):
    """A model's thresholds. Each test is written so that whatever is not a number is referred."""

    level: float
    conformal: float | list[float]  # the largest nonconformity that an interval or a set includes; or a list
    confidence_function: str
    max_distance: float
    min_confidence: float | None = None  # None refers nothing for its uncertainty
    input_ranges: list[InputRange] = []
    positive: int | None = None
    suspicious_odds: float | None = None  # log odds of that class, from which a case is called positive or referred

    def _uncertain(self, outcome: Outcome) -> Tensor:
        least = -math.inf if self.min_confidence is None else self.min_confidence
        confidence = outcome.estimate.confidence(self.confidence_function)
        return ~(confidence >= constant(least, confidence))

    def overlooked(self, outcome: Outcome) -> Tensor:
        """The cases that may be positive, although another class is likelier."""
        if self.positive is None or self.suspicious_odds is None:
            return torch.zeros_like(outcome.blank)
        return outcome.estimate.may_be(self.positive, self.suspicious_odds)

    def _distant(self, outcome: Outcome) -> Tensor:
        return ~(outcome.distance <= constant(self.max_distance, outcome.distance))

    def _has_far_input(self, outcome: Outcome) -> Tensor:
        far = outcome.inputs.isnan().any(1) if outcome.inputs.shape[1] else torch.zeros_like(outcome.blank)
        for known in self.input_ranges:
            far = far | known.excludes(outcome.inputs)
        return far

    def familiar(self, outcome: Outcome) -> Tensor:
        return ~(self._distant(outcome) | outcome.blank | self._has_far_input(outcome))

    def reasons(self, outcome: Outcome) -> Tensor:
        """Why each case is referred, as a place in REASONS. It is 0 for a case that is accepted."""
        holds = {
            UNCERTAIN: self._uncertain(outcome),
            MAY_BE_POSITIVE: self.overlooked(outcome),
            UNFAMILIAR: self._distant(outcome),
            BLANK: outcome.blank,
            FAR_INPUT: self._has_far_input(outcome),
        }
        reasons = torch.zeros_like(outcome.blank, dtype=torch.long)
        for reason, applies in holds.items():
            reasons = reasons.masked_fill(applies, REASONS.index(reason))
        return reasons

    def in_words(self, reasons: Tensor, outcome: Outcome) -> list[str]:
        """The texts of `reasons`. That of a far input names it."""
        texts = [REASONS[place] for place in reasons.tolist()]
        for known in self.input_ranges:
            for row in known.excludes(outcome.inputs).nonzero().flatten().tolist():
                texts[row] = known.reason(float(outcome.inputs[row, known.position]))
        return texts
