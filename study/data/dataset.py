"""A data set as the models get it, and what any other data must share with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from search_spaces.common.errors import InputError
from study.data.images.decoding import Decoding
from study.data.tables.inputs import InputColumn
from study.data.tables.table import Texts
from study.data.tasks.base import Targets


@dataclass(frozen=True)
class Frame:
    """How a study's rows became its model's arguments. Any other data must go the same way."""

    decoding: Decoding
    inputs: Sequence[InputColumn]
    views: int = 0  # the most images of one case, if rows are gathered into cases
    scaled: bool = False  # the target is a length, and the last input that of a pixel

    @property
    def row_kind(self) -> str:
        return "case" if self.views else "volume" if self.decoding.slices else "image"

    def require_shape(self, images: NDArray[Any]) -> None:
        shape = (self.decoding.channels, self.decoding.height * (self.decoding.slices or 1), self.decoding.width)
        if images.shape[1:] != shape:
            raise InputError(f"its rows have the shape {images.shape[1:]}, not {shape}.")


@dataclass(frozen=True, repr=False)
class Dataset:
    """Rows in the table's order.

    `images` is a read-only memory map, (N, C, H, W). A case's views or a volume's slices lie one under the other in it,
    as tiles. `targets` is (N, targets) in the user's units, with boxes as shares of the side and findings as 0, 1 or
    NaN; for classification it is (N,) indices into `names`.
    """

    ids: Texts
    images: NDArray[Any]
    digests: NDArray[np.uint64]
    decoding: Decoding
    inputs: NDArray[np.float32]
    targets: NDArray[Any] = field(default_factory=lambda: np.empty(0))
    names: Sequence[str] = ()
    groups: Texts | None = None
    parts: Texts | None = None  # train, validation or test, where the data fixes them
    input_columns: Sequence[InputColumn] = ()
    subgroups: Mapping[str, Texts] = field(default_factory=dict)
    scaled: bool = False
    view_digests: NDArray[np.uint64] | None = None  # of each image, if rows were gathered into cases
    view_cases: NDArray[np.intp] | None = None  # the case of each

    def __len__(self) -> int:
        return len(self.ids)

    def described(self) -> pd.DataFrame:
        """Each row's id, group and subgroups."""
        return pd.DataFrame(
            {"id": self.ids, "group": self.units} | {f"subgroup:{name}": each for name, each in self.subgroups.items()}
        )

    @property
    def frame(self) -> Frame:
        return Frame(self.decoding, self.input_columns, 0 if self.view_cases is None else self.tiles, self.scaled)

    @property
    def tiles(self) -> int:
        return self.images.shape[2] // self.decoding.height

    @property
    def every_image(self) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
        """The row that each belongs to, and its digest."""
        if self.view_cases is None or self.view_digests is None:
            return np.arange(len(self)), self.digests
        return self.view_cases, self.view_digests

    @property
    def named_targets(self) -> Targets:
        return Targets(self.targets, self.names)

    @property
    def units(self) -> Texts:
        """What is drawn independently: each row's group, or else its id."""
        return self.ids if self.groups is None else self.groups
