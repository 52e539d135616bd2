"""The examples of a study of cases, whose views are stored one by one, so that a long exam pads no other."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.data.scans import Scans

ABSENT = -1


@dataclass(frozen=True)
class CaseImages:
    """Reads like an array of (cases, tiles, channels, height, width), in which an absent view is black."""

    views: NDArray[Any]  # (views, channels, height, width), often a memory map
    places: NDArray[np.int64]  # (cases, tiles): each case's rows of `views`, and then ABSENT

    def __len__(self) -> int:
        return len(self.places)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.places.shape, *self.views.shape[1:]

    @property
    def nbytes(self) -> int:
        return self.views.nbytes

    @property
    def usual_shape(self) -> tuple[int, ...]:
        """Of one case with the mean number of views."""
        return -(-len(self.views) // len(self)), *self.views.shape[1:]

    def __getitem__(self, cases: Any) -> NDArray[Any]:
        return self._gathered(self.places[cases])

    def trimmed(self, cases: NDArray[np.int64]) -> NDArray[Any]:
        """With no more tiles than the longest of these cases has."""
        places = self.places[cases]
        return self._gathered(places[:, : (places != ABSENT).sum(axis=1).max()])

    def _gathered(self, places: NDArray[np.int64]) -> NDArray[Any]:
        examples = np.zeros((*places.shape, *self.views.shape[1:]), self.views.dtype)
        examples[places != ABSENT] = self.views[places[places != ABSENT]]
        return examples


Images = NDArray[Any] | CaseImages | Scans
