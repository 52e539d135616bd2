"""A data set as the models get it, and what any other data must share with it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from analysis.masks.planes import telling_depth
from search_spaces.geometry import ArrayInputs, Geometry
from search_spaces.mask_coding import MaskCoding
from study.data.copies import Pictures
from study.data.groups import Patients
from study.data.images.contact import as_tiles, picture_of, slice_picture
from study.data.images.decoding import Decoding
from study.data.masks.store import Masks
from study.data.scans.files import ScanFiles
from study.data.tables.inputs import InputColumn
from study.data.tables.table import Texts
from study.data.tasks.base import Targets
from trainables.data.scans import cut
from trainables.data.views import CaseImages, Images

SPACING = ("pixel_depth", "pixel_height", "pixel_width")  # columns of a stored table of rows


@dataclass(frozen=True)
class Intake:
    """How a study's rows became its model's arguments. Any other data must go the same way."""

    geometry: Geometry
    decoding: Decoding
    columns: Sequence[InputColumn] = ()  # of the extra inputs
    masks: MaskCoding | None = None


@dataclass(frozen=True, repr=False)
class Dataset:
    """Rows in the table's order.

    `images` is a read-only memory map, (N, *geometry.shape). `targets` is (N, targets) in the user's units, with boxes
    as shares of the side and findings as 0, 1 or NaN; for classification it is (N,) indices into `names`. With
    `masks` it is each structure's share of the image.
    """

    ids: Texts
    images: Images
    digests: NDArray[np.uint64]
    intake: Intake
    inputs: ArrayInputs
    targets: NDArray[Any] = field(default_factory=lambda: np.empty(0))
    names: Sequence[str] = ()
    patients: Patients = field(default_factory=Patients)
    parts: Texts | None = None  # train, validation or test, where the data fixes them
    subgroups: Mapping[str, Texts] = field(default_factory=dict)
    view_digests: NDArray[np.uint64] | None = None  # of each image, if rows were gathered into cases
    view_cases: NDArray[np.intp] | None = None  # the case of each
    has_twin: NDArray[np.bool_] | None = None  # the test rows of a fixed split that have a copy on the other side
    masks: Masks | None = None
    scans: ScanFiles | None = None  # if the rows are whole volumes

    def __len__(self) -> int:
        return len(self.ids)

    def described(self) -> pd.DataFrame:
        """Each row's id, group and subgroups, and the size of its mask's pixels."""
        subgroups = {f"subgroup:{name}": levels for name, levels in self.subgroups.items()}
        twins = {} if self.has_twin is None else {"has_twin": self.has_twin}
        spacing = dict(zip(SPACING[::-1], self.masks.spacing.T[::-1], strict=False)) if self.masks else {}
        return pd.DataFrame({"id": self.ids, "group": self.units} | twins | spacing | subgroups)

    def named_inputs(self) -> dict[str, NDArray[np.float32]]:
        """What the model is given beside the pixels, as columns that are called input:NAME:PART."""
        names = [f"{column.name}:{part}" for column in self.intake.columns for part in range(column.width)]
        names += [f"size:{side}" for side in range(self.inputs.log_extent.shape[1])]
        names += ["scale:"] * self.inputs.pixel_length.shape[1]
        return {f"input:{name}": values for name, values in zip(names, self.inputs.joined().T, strict=True)}

    @property
    def groups(self) -> Texts | None:
        return self.patients.groups

    @property
    def pictures(self) -> Pictures:
        """Every image file, in the order of `every_image`. A volume's middle slice stands for it."""
        if isinstance(self.images, CaseImages):
            return Pictures(self.images.views, self.every_image[1])
        if self.scans:
            return Pictures(self.scans.middles, self.digests)
        middle: Any = self.images[:, self.geometry.tiles // 2] if self.geometry.is_volume else self.images
        return Pictures(middle, self.digests)

    def in_frame(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        """Those rows as one batch. Of scans that differ in shape it has the middle patch."""
        if not self.geometry.patching:
            return self.images[rows]
        scans, frame = (self.images[row] for row in rows), self.geometry.frame
        return np.stack([cut(scan, (np.array(scan.shape[1:]) - frame) // 2, frame) for scan in scans])

    def picture(self, row: int) -> Image.Image:
        """Of one row. A scan with masks shows the slice in which they are largest."""
        if not self.geometry.patching:
            return picture_of(as_tiles(self.images[row], self.geometry))
        depth = telling_depth(self.masks.truths[row]) if self.masks else 0.5
        return slice_picture(self.images[row], depth, self.geometry)

    @property
    def geometry(self) -> Geometry:
        return self.intake.geometry

    @property
    def every_image(self) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
        """For each image file: the row that it belongs to, and its digest."""
        if self.view_cases is None or self.view_digests is None:
            return np.arange(len(self)), self.digests
        return self.view_cases, self.view_digests

    @property
    def named_targets(self) -> Targets:
        return Targets(self.targets, self.names, self.masks)

    @property
    def units(self) -> Texts:
        """What is drawn independently: each row's group, or else its id."""
        return self.ids if self.groups is None else self.groups


def richest_inputs(setups: Iterable[Dataset]) -> dict[str, NDArray[np.float32]]:
    """Those of the setup that has the most, so that no variant knows more than the baseline without images."""
    return max((data.named_inputs() for data in setups), key=len)
