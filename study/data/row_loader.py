"""From a reader's listing to the rows that can be used, and their decoded images."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.predictions import Booleans, Integers
from search_spaces.common import cells
from search_spaces.common.cells import PART_NAMES
from search_spaces.common.errors import InputError, count, raise_all, some
from search_spaces.data_schema import Source
from search_spaces.values import Columns
from study.data import cache
from study.data.cases import in_long_form
from study.data.images.decoding import Decoding
from study.data.images.files import ID_EXTENSIONS, ITK, PAIRS, ImageFile, without_extension
from study.data.images.index import ImageIndex
from study.data.inspection import Inspection
from study.data.readers.listing import Listing
from study.data.readers.table import named_columns
from study.data.scans.files import ScanFiles
from study.data.survey import FileValues
from study.data.tables.selection import Selection
from study.data.tables.table import Table, Texts, texts


def id_order(ids: Texts) -> NDArray[np.int64]:
    """Rows sorted by id. Random draws start from it, so that sorting the table another way changes nothing."""
    keys = [without_extension(name, ID_EXTENSIONS).casefold() for name in ids]
    return np.array(sorted(range(len(keys)), key=lambda row: (keys[row], ids[row])), dtype=np.int64)


def rows_where(table: Table, column: str, values: list[str]) -> Booleans:
    """The rows that have one of these values in that column."""
    wanted = set(map(cells.name_key, values))
    return np.array([cells.name_key(cell) in wanted for cell in table[column]], dtype=bool)


def _parts_of(files: Iterable[ImageFile]) -> set[str]:
    """The locations of the files, or of their sequences."""
    return {own.location for file in files for own in dict(file.sequences).values() or [file]}


class RowLoader:
    """Filters a listing's rows, finds their files and decodes them, for a study's data and for held-out sets alike."""

    def __init__(self, source: Source, listing: Listing, inspection: Inspection, case: Columns | None = None) -> None:
        self.source, self.inspection = source, inspection
        inspection.warnings += listing.warnings
        for question in listing.questions:
            inspection.ask(question)
        for reason, rows in listing.dropped.items():
            inspection.drop(reason, rows)
        for name in named_columns(source):
            with inspection.gathering():
                listing.table[name]
        image = source.image or listing.image
        if image is None:
            columns = some(list(listing.table.columns))
            inspection.problems.append(f"data.image: name the column of image ids: {columns}.")
        raise_all("data", inspection.problems)
        if listing.masks is not None and not inspection.settled:
            inspection.drop("masks of other images", int(listing.masks.sum()))
            listing = replace(
                listing, left_out=listing.masks | (False if listing.left_out is None else listing.left_out)
            )
        sequences = image if source.spacing and isinstance(image, list) else []
        table, image, self.case_column, origins = in_long_form(
            listing.table, sequences[0] if sequences else image, case
        )
        left_out = None if listing.left_out is None else listing.left_out[origins]
        self.listing = listing = replace(listing, table=table, left_out=left_out)
        kept = self._selected_by_where()
        self.positions, self.table = np.flatnonzero(kept), listing.table.take(kept)
        self.selection = Selection(self.table, inspection, source.match_case)
        self.ids = self.table[str(image)]
        self.files = None
        if listing.files is not None:
            self.files = [[listing.files[row]] for row in self.positions.tolist()]
        elif not isinstance(listing.images, np.ndarray):
            self.files = self._match(listing.table[str(image)][~kept], sequences)
        self._refuse_repeats()

    @cached_property
    def _index(self) -> ImageIndex:
        assert not isinstance(self.listing.images, np.ndarray)
        return ImageIndex(self.listing.images, self.source.has_volumes, self.listing.ignored, bool(self.source.spacing))

    def every_image(self) -> list[ImageFile]:
        """Under data.images. Where rows name single sequences, their scans take the place of those files."""
        if not self.source.has_volumes:
            return [file for file in self._index.files if file.is_image()]
        of_rows = {own[0].location: own[0] for own in self.files or [] if own}
        taken = _parts_of(of_rows.values())
        return [*of_rows.values(), *(file for file in self._index.files if not _parts_of([file]) & taken)]

    def _selected_by_where(self) -> Booleans:
        table = self.listing.table
        eligible = np.ones(len(table), dtype=bool) if self.listing.left_out is None else ~self.listing.left_out
        kept = eligible.copy()
        for column, values in self.source.where.items():
            present = set(map(cells.name_key, table[column]))
            absent = set(map(cells.name_key, values)) - present
            if absent:
                raise InputError(f"data.where: no row has {column} = {min(absent)}. It has {some(sorted(present))}.")
            kept &= rows_where(table, column, values)
        self.inspection.drop("outside data.where", int((eligible & ~kept).sum()))
        return kept

    def _match(self, filtered_ids: Texts, sequences: Sequence[str]) -> list[list[ImageFile]]:
        """`sequences` are the columns that name a scan's files, if it has several."""
        index = self._index
        files = [index.find(name) if name else [] for name in self.ids]
        if sequences:
            rows = zip(*(self.table[column] for column in sequences), strict=True)
            files = [index.find_sequences(dict(zip(sequences, names, strict=True))) for names in rows]
        if self.inspection.settled:  # a finished run had one file for each id, and its release may not have read all
            files = [[file for file in own if not file.name.lower().endswith((*ITK, *PAIRS))] or own for own in files]
        filtered_out = [index.find(name) for name in filtered_ids if name]
        distinct = {id(matching): matching for matching in files + filtered_out}  # a repeated id may fit very many
        named = _parts_of(file for matching in distinct.values() for file in matching)
        unnamed = [file.name for file in index.files if not _parts_of([file]) & named and file.is_image()]
        if unnamed:
            self.inspection.warn(f"{count(len(unnamed), 'image file')} left out (named by no row)", f"{some(unnamed)}.")
        matches = np.array([len(matching) for matching in files], dtype=np.int64)
        missing = matches == 0
        if missing.any():
            hint = index.hint(self.ids[missing][0])
            self.selection.refuse(missing, "no image", self.ids, hint, "missing_images")
        shown = texts(" or ".join(file.name for file in matches[:3]) for matches in files)
        remedy = "Point data.images at one folder (images.zip/folder works too), or put the folder in the id."
        self.selection.refuse(matches > 1, "an id that fits several files", shown, remedy)
        return files

    def _refuse_repeats(self) -> None:
        same = list(self.ids)
        if self.files is not None and self.listing.files is None:
            same = [files[0].location if files else name for files, name in zip(self.files, same, strict=True)]
        times = Counter(same)
        repeated = np.array([bool(name) and times[name] > 1 for name in same], dtype=bool)
        self.selection.refuse(repeated, "a repeated id", self.ids, "Keep one row for each image.", "repeated_ids")

    def decode(
        self,
        decoding: Decoding,
        seed: int,
        progress: cache.OnProgress | None,
        cases: Texts | None = None,
        only: Texts | None = None,
    ) -> tuple[NDArray[np.int64], cache.DecodedRows]:
        """The rows that remain, and their images. A limit keeps `cases` whole, and counts them.

        `only` has the ids of a finished run, whose release may have read other files than today's does.
        """
        good = self.selection.good
        if only is not None:
            good &= pd.Series(self.ids if cases is None else cases).isin(only).to_numpy()
        elif self.source.limit and cases is not None:
            kept = np.random.default_rng([seed, 1]).permutation(np.unique(cases[good]))[: self.source.limit]
            self.inspection.drop("beyond data.limit", int((good & ~np.isin(cases, kept)).sum()))
            good &= np.isin(cases, kept)
        elif self.source.limit and self.source.limit < good.sum():
            order = id_order(self.ids)
            beyond = np.random.default_rng([seed, 1]).permutation(order[good[order]])[self.source.limit :]
            good[beyond] = False
            self.inspection.drop("beyond data.limit", len(beyond))
        while True:
            rows = np.flatnonzero(good)
            if not len(rows):
                raise_all("data", [*self.inspection.problems, "no usable row is left."])
            if self.files is None:
                decoded = cache.from_array(np.asarray(self.listing.images), self.positions[rows], decoding)
            else:
                decoded = cache.from_files([self.files[row][0] for row in rows], decoding, progress)
            reasons = texts([""] * len(good))
            for position, reason in decoded.errors.items():
                reasons[rows[position]] = f"{self.ids[rows[position]]}: {reason}"
            self.selection.refuse(reasons != "", "an unreadable image", reasons, "Replace them.", "unreadable_images")
            if not decoded.errors or (self.inspection.problems and good.any()):
                # With problems the study stops, and the rest of the checks need only sizes and digests.
                self._check_contrast(rows[decoded.flat], len(rows), decoding)
                return rows[good[rows]], decoded.only(good[rows])

    def scan_files(self, rows: Integers, decoded: cache.DecodedRows) -> ScanFiles | None:
        if not (self.source.spacing and self.files):
            return None
        return ScanFiles([self.files[row][0] for row in rows], decoded.scans, decoded.images)

    def survey(self, volumes: bool, among: Booleans | bool = True) -> list[FileValues]:
        """What the files of the usable rows hold."""
        rows = np.flatnonzero(self.selection.good & among).tolist()
        return cache.surveyed([self.files[row][0] for row in rows], volumes) if self.files and rows else []

    def _check_contrast(self, flat_rows: Integers, rows: int, decoding: Decoding) -> None:
        flat, what = np.isin(np.arange(len(self.ids)), flat_rows), "whose image is nearly all of one colour"
        window = decoding.window or decoding.measured_window
        if window and len(flat_rows) > max(rows / 2, 2):
            remedy = "The window of {:g} to {:g} misses their values. Give another in data.window.".format(*window)
            return self.selection.ask(flat, what, self.ids, remedy)
        cause = "They may be blank. Or a DICOM file's own window, or one extreme pixel, hides them: set data.window"
        if window:
            cause = "They may be blank, or lie outside the window, which data.window sets"
        self.selection.warn(flat, what, self.ids, f"{cause}. `study plan --preview` shows images.")

    @property
    def paths(self) -> Texts:
        """Each row's file below data.images, or else its id."""
        return texts(
            files[0].name if files else name
            for files, name in zip(self.files or [[]] * len(self.ids), self.ids, strict=True)
        )

    def parts(self, column: str | None) -> Texts | None:
        if column is None:
            return None
        names = self.selection.names(column)
        parts = texts(PART_NAMES.get(name.casefold(), "") for name in names)
        unknown = (parts == "") & ~self.table.blanks(column)
        self.selection.refuse(unknown, f"an unknown part in '{column}'", names, "Write train, validation or test.")
        return parts
