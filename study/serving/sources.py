"""The images that a predictor is given: files, folders, zips, a table, or an array."""

import itertools
import math
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from search_spaces.common.errors import InputError, some
from search_spaces.common.text import name_as_text
from search_spaces.values import Columns, listed
from study.data.cases import MAX_VIEWS, in_long_form
from study.data.images.files import ImageFile, lone_file
from study.data.images.index import Contents, ImageIndex
from study.data.inspection import Inspection
from study.data.measures import scales_in
from study.data.readers.arrays import channels_first
from study.data.tables import inputs
from study.data.tables.inputs import InputColumn
from study.data.tables.reading import TABLE_SUFFIXES, read_table
from study.data.tables.selection import Selection
from study.data.tables.table import Table, Texts, to_text

_IMAGE_COLUMNS = ("image", "file", "filename", "path", "id")


@dataclass(frozen=True)
class Item:
    """One input to predict, before it is decoded.

    `content` is a file or an array. It is None if `problem` says why there is nothing to predict.
    """

    name: str
    content: ImageFile | NDArray[Any] | None
    inputs: NDArray[np.float32]
    problem: str = ""
    cells: Mapping[str, Any] = field(default_factory=dict)  # its row of the table
    scale: float = math.nan  # the length of one of its pixels, from the table
    views: Sequence["Item"] = ()  # of a case, in the place of `content`


class LeftOutWarning(UserWarning):
    """Files under an input that were not predicted."""


class _RowByRow(Selection):
    """Keeps each row's first problem, as one bad row must not stop the others."""

    def __init__(self, table: Table, match_case: bool) -> None:
        super().__init__(table, Inspection(), match_case)
        self.problems = np.full(len(table), "", dtype=object)

    def refuse(
        self, rows: NDArray[np.bool_], what: str, shown: Texts | None, remedy: str, kind: str | None = None
    ) -> None:
        for row in np.flatnonzero(rows & (self.problems == "")):
            given = "" if shown is None else shown[row]
            self.problems[row] = what if kind == "blank_values" else f"{what}: '{given}'. {remedy}"


@dataclass(frozen=True)
class Sources:
    """Lists the items in a user's files, folders, tables and arrays, for a model that takes these columns."""

    columns: Sequence[InputColumn]
    image_column: Columns | None
    match_case: bool
    case_column: Columns | None = None
    scale_column: str | None = None
    volumes: bool = False
    has_sequences: bool = False  # its scans have several. If `image_column` lists columns, they name those.

    @property
    def needed(self) -> list[str]:
        """The columns that a table must have, besides one of the images."""
        views = self.image_column if isinstance(self.image_column, list) else []
        return [
            *(column.name for column in self.columns),
            *views,
            *listed(self.case_column),
            *listed(self.scale_column),
        ]

    @property
    def _sequence_columns(self) -> list[str]:
        return self.image_column if self.has_sequences and isinstance(self.image_column, list) else []

    def items(self, given: Sequence[Any], images: Any = None) -> tuple[list[str], Iterator[Item]]:
        """The names of the tables' columns, and an item for each image.

        `images` is where the rows of tables find theirs: a folder, a zip, or an array with one for each row.
        """
        if self.needed and not all(map(_is_table, given)):
            needed = some(self.needed, 10)
            raise InputError(f"this model also takes {needed}. Give a table with an image column and those columns.")
        columns: dict[str, None] = {}
        streams = []
        for source in given:
            if _is_table(source):
                names, items = self._of_table(source, images)
                columns |= dict.fromkeys(names)
            else:
                items = _plain(source, self.volumes, self.has_sequences)
            streams.append(items)
        return list(columns), itertools.chain(*streams)

    def _of_table(self, source: Any, images: Any) -> tuple[list[str], Iterator[Item]]:
        wanted = [*listed(self.image_column), *_IMAGE_COLUMNS]
        if isinstance(source, pd.DataFrame):
            table, folder = Table.of(dict(source.items()), "the table"), Path.cwd()
        else:
            table = read_table(Path(source), [*wanted, *self.needed])
            folder = Path(source).absolute().parent
        typed = dict(source.rename(columns=str).items()) if isinstance(source, pd.DataFrame) else table.columns
        rows = (dict(zip(typed, row, strict=True)) for row in zip(*typed.values(), strict=True))
        long = in_long_form(table, None if self._sequence_columns else self.image_column, self.case_column)
        items = self._rows(long.table, [*listed(long.image), *wanted], long.case, folder, images)
        cells = (row for row, views in zip(rows, np.bincount(long.rows), strict=True) for _ in range(views))
        items = (replace(item, cells=own) for item, own in zip(items, cells, strict=True))
        if long.case:
            items = _as_cases(items, long.table.names(long.case, self.match_case))
        return list(typed), items

    def _rows(self, table: Table, wanted: Sequence[str], case: str | None, folder: Path, images: Any) -> Iterator[Item]:
        selection = _RowByRow(table, self.match_case)
        encoded = inputs.encode(selection, self.columns)
        scales = scales_in(selection, self.scale_column) if self.scale_column else np.full(len(table), np.nan)
        if case:
            selection.names(case)
        if isinstance(images, np.ndarray):
            if len(images) != len(table):
                raise InputError(f"there are {len(images):,} images for the table's {len(table):,} rows.")
            for row, (pixels, problem) in enumerate(
                zip(channels_first(images, "images"), selection.problems, strict=True)
            ):
                yield Item(str(row), None if problem else pixels, encoded[row], problem, scale=scales[row])
            return
        column = next(filter(table.find, wanted), None)
        if column is None:
            raise InputError(
                f"{table.name}: no column names the images. Call it {' or '.join(dict.fromkeys(wanted[:2]))}."
            )
        index = None
        for row, name in enumerate(table[column]):
            path = Path(images or folder, name)
            if os.path.isfile(path) and not self._sequence_columns:
                files = [lone_file(str(path), name)]
            else:
                index = index or ImageIndex(
                    [Path(images or folder).absolute()], self.volumes, joins_sequences=self.has_sequences
                )
                files = index.find(name) if name.strip("./\\") else []
                if self._sequence_columns:
                    files = index.find_sequences({own: table[own][row] for own in self._sequence_columns})
            problem = selection.problems[row]
            if not problem and len(files) != 1:
                problem = "several images fit this id" if files else "no image with this id"
            yield Item(name, None if problem else files[0], encoded[row], problem, scale=scales[row])


def _as_cases(items: Iterable[Item], names: Texts) -> Iterator[Item]:
    """In the order of their first rows. A case keeps the cells on which its rows agree."""
    cases: dict[str, list[Item]] = defaultdict(list)
    for item, name in zip(items, names, strict=True):
        cases[name].append(item)
    for name, views in cases.items():
        problem = next((f"{view.problem} ({view.name})" for view in views if view.problem), "")
        if len(views) > MAX_VIEWS:
            problem = f"too many images: the limit is {MAX_VIEWS}"
        elif not problem and any(not np.array_equal(view.inputs, views[0].inputs) for view in views):
            problem = "its rows disagree on an input"
        shared = {
            key: cell for key, cell in views[0].cells.items() if len({to_text(view.cells[key]) for view in views}) == 1
        }
        yield Item(name, None, views[0].inputs, problem, shared, views=() if problem else views)


def _is_table(source: Any) -> bool:
    return isinstance(source, pd.DataFrame) or (
        not isinstance(source, np.ndarray) and Path(source).suffix.lower() in TABLE_SUFFIXES
    )


def _plain(source: Any, volumes: bool, has_sequences: bool) -> Iterator[Item]:
    nothing = np.empty(0, np.float32)
    if not isinstance(source, np.ndarray) and Path(source).suffix.lower() == ".npy":
        try:
            source = np.load(source, mmap_mode="r", allow_pickle=False)
        except (OSError, ValueError) as error:
            raise InputError(f"{source}: this is no plain numeric array ({error}).") from None
    if isinstance(source, np.ndarray):
        yield from (Item(str(row), pixels, nothing) for row, pixels in enumerate(channels_first(source, "images")))
        return
    path = Path(source)
    if not (
        path.is_dir()
        or any(candidate.suffix.lower() == ".zip" for candidate in (path, *path.parents) if candidate.is_file())
    ):
        yield Item(name_as_text(str(source)), lone_file(str(path), path.name), nothing)
        return
    contents = Contents([path])
    files = contents.images(volumes, has_sequences)
    if not files:
        raise InputError(f"{source}: there are no images in it.")
    for note in contents.notes:
        warnings.warn(f"{name_as_text(str(source))}: {note}", LeftOutWarning, stacklevel=2)
    for file in files:
        yield Item(file.location if file.slices else name_as_text(str(path / file.name)), file, nothing)
