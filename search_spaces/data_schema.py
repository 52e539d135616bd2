"""The keys of a spec's `data`, and of the other sets of rows that it names."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_serializer,
    model_validator,
)

from search_spaces.augmentation import FOR_MASKS, FOR_SCANS, MODERATE, Augment
from search_spaces.common.patients import INDEPENDENT
from search_spaces.tasks import TASKS
from search_spaces.values import (
    Augmentation,
    Columns,
    Many,
    Size,
    Text,
    as_mapping,
    as_name,
    as_set_name,
    number_as_text,
)

FROM_DICOM = "dicom"  # as data.scale
AUTO = "auto"  # as data.spacing
VOXELS = "px"  # as the unit of volumes that state no spacing
MAX_SLICES = 256
MISSING_MASKS = "missing_masks"  # in data.drop or data.absent

_INHERITED = (
    "task",
    "image",
    "target",
    "group",
    "inputs",
    "subgroups",
    "match_case",
    "window",
    "drop",
    "rename",
    "decimal",
    "encoding",
    "separator",
    "unknown",
    "absent",
    "real",
    "orientation",
    "case",
    "slices",
    "spacing",
    "scale",
)


class Block(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Pattern(Block):
    """A part of each cell of a column, or else of each image's path: the first in brackets, or all that fits."""

    pattern: str
    column: Text | None = None

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"this is no regular expression ({error})") from None
        return pattern


def _as_group(value: Any) -> Any:
    if isinstance(value, dict | Pattern):
        return Pattern.model_validate(value)
    return INDEPENDENT if value is False or str(value).lower() == INDEPENDENT else number_as_text(value)


Group = Annotated[str | Pattern, BeforeValidator(_as_group)]
Unknown = Many[Annotated[Text, BeforeValidator(lambda value: "blank" if value in (None, "") else value)]]


def _as_spacing(value: Any) -> Any:
    sides = [value] * 3 if isinstance(value, int | float) else value
    if str(value).lower() == AUTO:
        return AUTO
    are_numbers = isinstance(sides, list | tuple) and all(type(side) in (int, float) for side in sides)
    if not (are_numbers and len(sides) == 3 and all(0 < side < math.inf for side in sides)):
        raise ValueError(f"give a voxel's width, height and depth in millimetres, as in [1, 1, 2.5], or {AUTO}")
    return sides


Spacing = Annotated[tuple[float, float, float] | Literal["auto"], BeforeValidator(_as_spacing)]


class CellCodes(Block):
    """What a spec says of its table's cells."""

    separator: str | None = None
    unknown: list[str] = []
    absent: list[str] = []
    real: list[str] = []


class Source(Block):
    """Where rows and images come from. A second data set, under `ood`, has these keys alone."""

    reader: str | None = None
    options: dict[str, Any] = {}
    labels: Many[Path] = []
    images: Many[Path] = []
    masks: Many[Path] = []  # one for each reader
    arrays: Path | None = None
    image: Columns | None = None
    sheet: Text | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    match_case: bool = False
    rename: dict[Text, Text] = {}
    where: dict[Text, Many[Text]] = {}
    drop: Many[Literal["missing_images", "unreadable_images", "blank_values", "repeated_ids", "missing_masks"]] = []
    limit: int | None = Field(default=None, ge=1)
    slices: int | None = Field(default=None, ge=1, le=MAX_SLICES)
    spacing: Spacing | None = None  # the files are whole volumes. A plan fills in AUTO where it finds that they are.
    window: tuple[float, float] | None = None
    orientation: Literal["sform", "qform"] | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.arrays and self.images:
            raise ValueError("give either arrays or images, not both")
        if self.masks and (self.arrays or not (self.images or self.labels)):
            raise ValueError("masks are matched to image files by name, so give images too")
        if self.window and self.window[0] >= self.window[1]:
            raise ValueError("window is [lowest, highest], and the first must be the smaller")
        return self

    @property
    def has_volumes(self) -> bool:
        return bool(self.slices or self.spacing)

    @property
    def paths(self) -> list[Path]:
        return [*self.labels, *self.images, *self.masks, *([self.arrays] if self.arrays else [])]

    def with_paths(self, change: Callable[[Path], Path]) -> Self:
        lists = {key: list(map(change, getattr(self, key))) for key in ("labels", "images", "masks")}
        return self.model_copy(update={**lists, "arrays": self.arrays and change(self.arrays)})


class Outliers(Source):
    classes: Many[Text] = []

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.classes) == bool(self.reader or self.labels or self.images or self.arrays):
            raise ValueError("give either classes to hold out, or a second data set (images, arrays or reader)")
        return self


class External(Source):
    """A labelled test set from elsewhere. It inherits the keys that it does not give: see `Data.elsewhere`."""

    target: Many[Text] = []
    classes: Annotated[dict[Text, Text], BeforeValidator(as_mapping)] = {}  # from its own classes to the study's
    separator: str | None = Field(default=None, min_length=1)
    unknown: Unknown = []
    absent: Unknown = []
    real: Many[Text] = []
    split: Text | None = None
    group: Group | None = None
    case: Columns | None = None
    scale: Text | None = None
    subgroups: Many[Text] = []

    @model_validator(mode="after")
    def _has_images(self) -> Self:
        if not (self.reader or self.arrays or self.images or self.labels):
            raise ValueError("say where the set is: labels and images, or arrays")
        return self

    @model_serializer(mode="wrap")
    def _as_written(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """A default that was written out would no longer be inherited."""
        return {key: value for key, value in dump(self).items() if key in self.model_fields_set}


class Setup(Block):
    """Changes to `data` that keep its validation and test rows. None leaves a key as it is."""

    size: Size | None = None
    resize: Literal["stretch", "pad"] | None = None
    channels: Literal[1, 3] | None = None
    window: tuple[float, float] | None = None
    inputs: Many[Text] | None = None
    augment: Augmentation | None = None
    train_share: Annotated[float, Field(gt=0, le=1)] | None = None  # of each fold's training groups


class Data(Source):
    task: Annotated[Literal[tuple(TASKS)], BeforeValidator(as_name)]  # type: ignore[valid-type]
    target: Many[Text] = []
    unit: Text = ""
    positive: Text | None = None
    classes: Annotated[dict[Text, Text], BeforeValidator(as_mapping)] = {}  # from a class in the data to its name
    ordered: bool = False
    size: Size | None = None
    resize: Literal["stretch", "pad"] = "stretch"
    channels: Literal[1, 3] | None = None
    augment: Augmentation = Augment()
    split: Text | None = None
    group: Group | None = None
    separator: str | None = Field(default=None, min_length=1)  # between the findings in one column
    unknown: Unknown = []  # the cells that leave a finding open, or that stand for a missing number
    absent: Unknown = []  # the cells that say that a finding is not there
    real: Many[Text] = []  # numbers, or their columns, that only look like codes or slips
    case: Columns | None = None
    scale: Text | None = None
    measure: Many[Literal["area", "diameter", "circumference", "volume"]] = []
    inputs: Many[Text] = []
    subgroups: Many[Text] = []
    ood: Outliers | None = None
    external: dict[Annotated[Text, AfterValidator(as_set_name)], External] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.reader or self.arrays or self.images):
            raise ValueError("say where the images are: images (a folder or a zip) or arrays")
        if self.ood and self.ood.classes and not TASKS[self.task].has_classes:
            raise ValueError("ood.classes needs task: classification. Name a second data set instead")
        keys = ("case", "slices", "spacing", "scale", "separator", "absent", "masks", "measure")
        given = [key for key in keys if getattr(self, key)]
        if self.has_cases and not (self.case or self.masks):  # beside masks, the columns may yet name sequences
            given.append("case")
        for key in (key for key in given if key not in TASKS[self.task].own_keys):
            raise ValueError(
                f"{key} needs task: {' or '.join(name for name, task in TASKS.items() if key in task.own_keys)}"
            )
        together = [key for key in given if key in ("case", "slices", "spacing", "scale")]
        if len(together) > 1:
            raise ValueError(f"{' and '.join(together)} cannot be used together")
        if self.has_volumes and self.arrays:
            raise ValueError(f"{together[0]} needs files of volumes, not arrays")
        if self.spacing and (isinstance(self.size, tuple) or self.channels or self.resize != "stretch"):
            raise ValueError("a whole volume takes one number as its size, and neither channels nor resize")
        if self.spacing and self.masks and self.unit not in ("", "mm", VOXELS):
            raise ValueError(f"masks of volumes are measured in mm, or with unit: {VOXELS} in their own voxels")
        if self.spacing and set(self.measure) - {"volume", "diameter"}:
            raise ValueError("a structure in a volume has a volume and a diameter. Take the others out of measure")
        return self

    @model_validator(mode="after")
    def _masks_are_the_target(self) -> Self:
        if not TASKS[self.task].has_masks:
            return self
        if not self.masks:
            raise ValueError("say where the masks are: masks (a folder, a zip or a COCO file)")
        for key in ("target", "inputs", "positive", "ordered"):
            if getattr(self, key):
                raise ValueError(f"{key} has no meaning for masks. Remove it")
        if set(self.absent) - {MISSING_MASKS}:
            raise ValueError(f"for masks, absent can only be {MISSING_MASKS}")
        if self.absent and MISSING_MASKS in self.drop:
            raise ValueError(f"{MISSING_MASKS} is in both absent and drop. Keep one")
        if len(set(self.measure)) < len(self.measure):
            raise ValueError("measure names one twice")
        return self

    @property
    def length_unit(self) -> str:
        """Of a mask's distances and measures."""
        if self.spacing:
            return self.unit or "mm"
        if not self.scale:
            return "px"
        return self.unit or ("mm" if self.scale == FROM_DICOM else "units")

    @property
    def is_length(self) -> bool:
        """Whether the target is learned in pixels, and converted by the scale. A mask's only enters its scores."""
        return bool(self.scale) and not self.masks

    @property
    def group_column(self) -> str | None:
        if self.group == INDEPENDENT:
            return None
        return self.group.column if isinstance(self.group, Pattern) else self.group

    @property
    def has_cases(self) -> bool:
        """Several columns of whole volumes are the sequences of one scan instead."""
        return bool(self.case) or (isinstance(self.image, list) and not self.spacing)

    @property
    def codes(self) -> "CellCodes":
        return CellCodes(separator=self.separator, unknown=self.unknown, absent=self.absent, real=self.real)

    @property
    def scale_column(self) -> str | None:
        return None if self.scale == FROM_DICOM else self.scale

    @property
    def set_names(self) -> list[str]:
        """Of the held-out sets that it names."""
        return ["ood", *self.external] if self.ood else list(self.external)

    def elsewhere(self, block: External) -> "Data":
        """Another data set that is read as this one is, but for what the block says."""
        inherited = {key: getattr(self, key) for key in _INHERITED}
        beside = {"images": [block.labels[0].parent]} if block.labels and not (block.images or block.arrays) else {}
        own = {key: getattr(block, key) for key in block.model_fields_set}
        return Data.model_validate(inherited | own | beside)

    @property
    def searches_augmentation(self) -> bool:
        return self.augment == "auto" and TASKS[self.task].augmentation_may_spoil

    @property
    def fixed_augmentation(self) -> Augment:
        """What every trial and every pre-training gets."""
        if isinstance(self.augment, Augment):
            return self.augment
        return Augment() if self.searches_augmentation else self.usual_augmentation

    @property
    def usual_augmentation(self) -> Augment:
        """What `auto` stands for."""
        if self.spacing:
            return FOR_SCANS
        return FOR_MASKS if self.masks else MODERATE
