"""What turns a prediction into an answer: the size of its interval or set, and whether to refer the case."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from analysis.predictions import Floats, Mask, Prediction
from study.data.tables.inputs import InputColumn
from study.serving.fold_mixture import FoldMixture
from study.serving.image_statistics import is_blank, looks
from study.serving.ood_detector import OodDetector

BLANK, UNFAMILIAR, UNCERTAIN = "blank image", "unlike the training images", "too uncertain"
MAY_BE_POSITIVE = "may be positive"
FAR_INPUT = "an input unlike those in training"
SIZE_ROOM = 0.1
INPUT_MARGIN = 0.25  # of an input's range in training, on either side of it


@dataclass(frozen=True)
class Outcome:
    """What the model makes of some images."""

    prediction: Prediction
    distance: Floats
    blank: Mask
    inputs: NDArray[np.float32]
    of_first_fold: Prediction
    looks: Mapping[str, Floats]

    @classmethod
    def of(cls, mixture: FoldMixture, detector: OodDetector, images: NDArray[Any], inputs: NDArray[np.float32]) -> Self:
        by_fold, features = mixture.predict_by_fold(images, inputs)
        # No case of the study had more views.
        pixels = torch.tensor(images[:, :, : mixture.folds[0].network.config.shape[1]])
        return cls(
            mixture.mix(by_fold),
            detector(pixels, torch.from_numpy(features)).numpy(),
            is_blank(pixels).numpy(),
            inputs,
            by_fold[0],
            looks(pixels),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        join = parts[0].prediction.concatenate
        return cls(
            join([part.prediction for part in parts]),
            np.concatenate([part.distance for part in parts]),
            np.concatenate([part.blank for part in parts]),
            np.concatenate([part.inputs for part in parts]),
            of_first_fold=join([part.of_first_fold for part in parts]),
            looks={name: np.concatenate([part.looks[name] for part in parts]) for name in parts[0].looks},
        )


class InputRange(BaseModel):
    """The lowest and highest value of a numeric extra input, among the rows that were learned from."""

    name: str
    position: int  # among the encoded inputs
    low: float
    high: float

    @property
    def limits(self) -> tuple[float, float]:
        margin = INPUT_MARGIN * (self.high - self.low)
        return self.low - margin, self.high + margin

    def excludes(self, inputs: NDArray[np.float32]) -> Mask:
        return (inputs[:, self.position] < self.limits[0]) | (inputs[:, self.position] > self.limits[1])

    def reason(self, value: float) -> str:
        return f"{FAR_INPUT}: {self.name} is {value:g}, far outside {self.low:.4g} to {self.high:.4g}"


def input_ranges(columns: Sequence[InputColumn], learned: NDArray[Any]) -> list[InputRange]:
    ends = itertools.accumulate(column.width for column in columns)
    return [
        InputRange(name=column.name, position=end - 1, low=learned[:, end - 1].min(), high=learned[:, end - 1].max())
        for column, end in zip(columns, ends, strict=True)
        if not column.categories
    ]


def size_ranges(learned: NDArray[Any]) -> list[InputRange]:
    """Of a volume's sides, whose logarithms are the last three inputs. A fixed field of view gets some room."""
    return [
        InputRange(
            name=f"log {name} in mm",
            position=place,
            low=learned[:, place].min() - SIZE_ROOM,
            high=learned[:, place].max() + SIZE_ROOM,
        )
        for place, name in enumerate(("width", "height", "depth"), start=learned.shape[1] - 3)
    ]


class Rules(BaseModel, populate_by_name=True):
    level: float
    conformal: float | list[float]  # the largest nonconformity that an interval or a set includes; or one a class
    confidence_function: str
    max_distance: float
    min_confidence: float | None = Field(default=None, alias="min_sureness")  # None refers nothing for its uncertainty

    input_ranges: list[InputRange] = []
    positive: int | None = None
    suspicious_odds: float | None = None  # log odds of that class, from which a case is called positive or referred

    def overlooked(self, outcome: Outcome) -> Mask:
        """The cases that may be positive, although another class is likelier."""
        said: Any = outcome.prediction
        if self.suspicious_odds is None:
            return np.zeros(len(outcome.blank), bool)
        return (said.predicted != self.positive) & ~(said.log_odds(self.positive) < self.suspicious_odds)

    def familiar(self, outcome: Outcome) -> Mask:
        far = np.any([each.excludes(outcome.inputs) for each in self.input_ranges], axis=0)
        return (outcome.distance <= self.max_distance) & ~outcome.blank & ~far

    def reasons(self, outcome: Outcome) -> NDArray[np.object_]:
        """Why each case is referred, or an empty text. Whatever is not a number is referred."""
        least = -np.inf if self.min_confidence is None else self.min_confidence
        confident = outcome.prediction.confidence(self.confidence_function) >= least
        reasons = np.select(
            [outcome.blank, ~self.familiar(outcome), self.overlooked(outcome), ~confident],
            [BLANK, UNFAMILIAR, MAY_BE_POSITIVE, UNCERTAIN],
            "",
        ).astype(object)
        for each in self.input_ranges:
            for row in np.flatnonzero(each.excludes(outcome.inputs)):
                reasons[row] = each.reason(outcome.inputs[row, each.position])
        return reasons
