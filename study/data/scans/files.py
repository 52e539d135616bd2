"""What a first reading has shown of a data set's whole volumes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.predictions import Floats
from study.data.images.decoding import Decoding, ScanFormat
from study.data.images.files import ImageFile
from study.data.volumes.grid import NUMBERS, Grid

MIDDLE_SIDE = 64  # of the picture that the first reading gives


def first_reading(orientation: str | None, like: Decoding | None = None) -> Decoding:
    sequences = like.scan.sequences if like and like.scan else ()
    return Decoding(MIDDLE_SIDE, MIDDLE_SIDE, orientation=orientation, scan=ScanFormat(sequences=sequences))


@dataclass(frozen=True)
class ScanFiles:
    files: Sequence[ImageFile]
    numbers: Floats  # each one's `ScanFile.to_numbers`
    middles: NDArray[Any]  # (rows, 1, height, width): a picture of each

    @property
    def grids(self) -> list[Grid]:
        return [Grid.from_numbers(own) for own in self.numbers]

    @property
    def channels(self) -> NDArray[np.int64]:
        return (self.numbers[:, NUMBERS:] >= 0).sum(axis=1)

    @property
    def are_ct(self) -> NDArray[np.bool_]:
        """(rows, channels)"""
        return self.numbers[:, NUMBERS : NUMBERS + self.channels.max()] > 0
