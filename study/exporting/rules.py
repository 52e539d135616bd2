"""What turns a prediction into an answer: the size of its interval or set, and whether to refer the case."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from analysis.predictions import Floats, Mask, Prediction
from study.exporting.fold_mixture import FoldMixture
from study.exporting.ood_detector import OodDetector, is_blank

BLANK, UNFAMILIAR, UNCERTAIN = "blank image", "unlike the training images", "too uncertain"


@dataclass(frozen=True)
class Outcome:
    """What the model makes of some images."""

    prediction: Prediction
    distance: Floats
    blank: Mask

    @classmethod
    def of(cls, mixture: FoldMixture, detector: OodDetector, images: NDArray[Any], inputs: NDArray[np.float32]) -> Self:
        prediction, features = mixture.predict(images, inputs)
        return cls(prediction, detector.distance(images, features), is_blank(images))


class Rules(BaseModel):
    level: float
    conformal: float  # the largest nonconformity that an interval or a set includes
    confidence_function: str
    max_distance: float
    min_confidence: float | None = Field(default=None, alias="min_sureness")  # None refers nothing for its uncertainty

    def familiar(self, outcome: Outcome) -> Mask:
        return (outcome.distance <= self.max_distance) & ~outcome.blank

    def reasons(self, outcome: Outcome) -> NDArray[np.str_]:
        """Why each case is referred, or an empty text. Whatever is not a number is referred."""
        least = -np.inf if self.min_confidence is None else self.min_confidence
        confident = outcome.prediction.confidence(self.confidence_function) >= least
        return np.select([outcome.blank, ~self.familiar(outcome), ~confident], [BLANK, UNFAMILIAR, UNCERTAIN], "")
