"""The hook for a task in a study's data: how its targets are read, split, checked and shown."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray
from PIL import Image

from analysis.predictions import Integers
from search_spaces.data_schema import CellCodes, Data
from search_spaces.mask_coding import MaskCoding
from study.data.images.decoding import Decoding
from study.data.images.files import ImageFile
from study.data.inspection import Inspection
from study.data.masks.store import Masks
from study.data.tables.selection import Selection
from study.data.tables.table import Table, Texts
from study.data.volumes.grid import Grid


@dataclass(frozen=True)
class Targets:
    values: NDArray[Any]  # (rows, targets) floats, or (rows,) indices into the names
    names: Sequence[str]  # of the targets, or of the classes
    masks: Masks | None = None


@dataclass(frozen=True)
class RowFiles:
    """For a task whose targets are files too."""

    data: Data
    of_rows: Sequence[Sequence[ImageFile]]  # the images that fit each row's id
    every_image: Callable[[], Sequence[ImageFile]]  # under data.images, whether a row names it or not
    like: MaskCoding | None  # of the study, for its own data or a held-out set


class Task(ABC):
    starter_outputs: ClassVar[tuple[str, ...]] = ("linear",)  # that `study init` writes; see `outputs_of`
    starter_ensembles: ClassVar[tuple[str, ...]] = ()  # the first two, or given time all
    has_unit: ClassVar[bool] = False
    has_classes: ClassVar[bool] = False

    def reading(self, codes: CellCodes) -> "Task":
        """With what the spec says of its cells."""
        return self

    def with_files(self, files: RowFiles, inspection: Inspection) -> "Task":
        """With the images of the rows that it is about to read."""
        return self

    def with_grids(self, grids: Sequence[Grid]) -> "Task":
        """With those of the rows that it is about to finish, if they are whole volumes."""
        return self

    def as_written(self, table: Table, columns: Sequence[str], asked: bool) -> dict[str, Any] | None:
        """For `study init`: more keys of `data`, if the columns plainly are this task's or it was `asked` for."""
        return None

    def truths(self, table: Table, columns: Sequence[str], names: Sequence[str]) -> dict[str, Any]:
        """Columns of truths for `study evaluate`, where the table's own cannot serve as they are."""
        return {}

    def columns_by_name(self, table: Table) -> list[str]:
        """The target columns, if their names alone show them."""
        return []

    def refuse_unnamed(self, table: Table, asked: bool) -> None:  # noqa: B027
        """Stop `study init` from guessing a column where this task is plainly meant. `asked` if the user named it."""

    def check_columns(self, columns: Sequence[str]) -> None:  # noqa: B027
        """Refuse a number of columns that cannot be this task's."""

    def array_labels(self, labels: NDArray[Any], classes: Sequence[str], source: str) -> NDArray[Any]:
        """An array's (rows, width) labels, as the columns that a table would have."""
        return labels

    def array_columns(self, width: int, classes: Sequence[str], source: str) -> list[str]:
        """The names of those columns."""
        return ["label"] if width == 1 else [f"label_{column}" for column in range(width)]

    @abstractmethod
    def read(self, selection: Selection, columns: Sequence[str], classes: Sequence[str]) -> Targets:
        """The whole table's, so that all problems show. `classes` is their usual order, if they have one."""

    @abstractmethod
    def finish(
        self, read: Targets, selection: Selection, rows: Integers, sizes: Integers, decoding: Decoding
    ) -> Targets:
        """Those of the `rows` that remain, as the model gets them. `sizes` are their images' own."""

    @abstractmethod
    def matched(self, new: Targets, names: Sequence[str], match_case: bool) -> NDArray[Any]:
        """Another data set's targets, in the terms of a study that has these names."""

    def check_matched(self, new: Targets, names: Sequence[str], inspection: Inspection) -> None:  # noqa: B027
        """Says what `matched` leaves out."""

    @abstractmethod
    def strata(self, values: NDArray[Any]) -> Integers:
        """What the splits keep in proportion."""

    def check_counts(self, targets: Targets, groups: Texts | None, folds: int | None, inspection: Inspection) -> None:  # noqa: B027
        """Whether there is enough of everything. `folds` is None if the data fixes the split."""

    def missing_from(self, targets: Targets, rows: Integers) -> list[str]:
        """The classes that these rows lack."""
        return []

    @abstractmethod
    def describe(self, targets: Targets) -> str: ...

    @abstractmethod
    def annotate(self, picture: Image.Image, target: NDArray[Any], names: Sequence[str]) -> str:
        """Draw one image's target on it, or return it as a caption."""
