"""What a reader returns: the rows of a data set, before any image is decoded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.records import Note
from study.data.images.files import ImageFile
from study.data.tables.table import Table


@dataclass(frozen=True)
class Listing:
    """`images` is where the files are, or an array with one entry a row.

    `image`, `target`, `group` and `split` name the columns to use where the spec names none.
    """

    table: Table
    images: Sequence[Path] | NDArray[Any]
    image: str | None = None
    target: Sequence[str] = ()
    group: str | None = None
    split: str | None = None
    classes: Sequence[str] = ()  # in their usual order
    files: Sequence[ImageFile] | None = None  # each row's, where the reader has found them itself
    offset: float = 0.0  # from stored pixel values to the units of data.window
    dropped: Mapping[str, int] = field(default_factory=dict)
    warnings: Sequence[Note] = ()
    questions: Sequence[str] = ()
    left_out: NDArray[np.bool_] | None = None  # rows that are not to be used, and have been counted
    masks: NDArray[np.bool_] | None = None  # rows that are only the masks of others
    ignored: frozenset[str] = frozenset()  # the locations of a segmentation's masks, if they lie among the images

    @property
    def holds_vectors(self) -> bool:
        return isinstance(self.images, np.ndarray) and self.images.ndim == 2
