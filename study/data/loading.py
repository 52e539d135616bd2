"""A checked, decoded data set."""

from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from analysis.predictions import Floats, Integers
from search_spaces.common import cells
from search_spaces.common.cells import PART_NAMES
from search_spaces.common.errors import InputError, count, raise_all, some
from search_spaces.schema import FROM_DICOM, Data, Source, Spec
from study.data import cache
from study.data.cases import as_cases
from study.data.dataset import Dataset, Frame
from study.data.groups import read_groups
from study.data.images.decoding import Decoding, array_range
from study.data.images.index import ID_EXTENSIONS, ImageFile, ImageIndex, without_extension
from study.data.inspection import Findings
from study.data.measures import DISTORTION, measured_inputs, pixel_sides, scales_in
from study.data.readers import read_listing
from study.data.readers.listing import Listing
from study.data.readers.table import named_columns
from study.data.suspicions import warn_of_misused_columns, warn_of_wild_numbers
from study.data.tables import inputs
from study.data.tables.selection import Selection
from study.data.tables.table import Texts, texts
from study.data.tasks import TASKS
from trainables.extension import plugins

DEFAULT_SIZE = 64
OUTSIDE_WHERE = "outside data.where"


def id_order(ids: Texts) -> NDArray[np.int64]:
    """Rows sorted by id. Random draws start from it, so that sorting the table another way changes nothing."""
    keys = [without_extension(name, ID_EXTENSIONS).casefold() for name in ids]  # released splits depend on that list
    return np.array(sorted(range(len(keys)), key=lambda row: (keys[row], ids[row])), dtype=np.int64)


class _Loader:
    """The steps that a study's data and a second data set share."""

    def __init__(self, source: Source, listing: Listing, findings: Findings, volumes: bool) -> None:
        self.source, self.listing, self.findings = source, listing, findings
        findings.warnings += listing.warnings
        for reason, rows in listing.dropped.items():
            findings.drop(reason, rows)
        for name in named_columns(source):
            with findings.gathering():
                listing.table[name]
        image = source.image or listing.image
        if image is None:
            findings.problems.append(f"data.image: name the column of image ids: {some(list(listing.table.columns))}.")
        raise_all("data", findings.problems)
        kept = np.ones(len(listing.table), dtype=bool)
        for column, values in source.where.items():
            wanted = {cells.name_key(value) for value in values}
            present = [cells.name_key(cell) for cell in listing.table[column]]
            if absent := wanted - set(present):
                raise InputError(
                    f"data.where: no row has {column} = {min(absent)}. It has {some(sorted(set(present)))}."
                )
            kept &= [cell in wanted for cell in present]
        findings.drop(OUTSIDE_WHERE, int((~kept).sum()))
        self.positions, self.table = np.flatnonzero(kept), listing.table.take(kept)
        self.selection = Selection(self.table, findings, source.match_case)
        self.ids = self.table[str(image)]
        self.files = None
        if listing.files is not None:
            self.files = [[listing.files[row]] for row in self.positions.tolist()]
        elif not isinstance(listing.images, np.ndarray):
            self.files = self._match(ImageIndex(listing.images, volumes), listing.table[str(image)][~kept])
        self._refuse_repeats()

    def _match(self, index: ImageIndex, filtered_ids: Texts) -> list[list[ImageFile]]:
        files = [index.find(name) if name else [] for name in self.ids]
        named = {id(file) for each in (*files, *map(index.find, filter(None, filtered_ids))) for file in each}
        if unnamed := [file.name for file in index.files if id(file) not in named and file.is_image()]:
            self.findings.warn(f"{count(len(unnamed), 'image file')} left out (named by no row)", f"{some(unnamed)}.")
        matches = np.array([len(each) for each in files], dtype=np.int64)
        if (missing := matches == 0).any():
            hint = index.hint(self.ids[missing][0])
            self.selection.refuse(missing, "no image", self.ids, hint, "missing_images")
        shown = texts(" or ".join(file.name for file in each[:3]) for each in files)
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
        self, decoding: Decoding, seed: int, progress: cache.OnProgress | None, cases: Texts | None = None
    ) -> tuple[NDArray[np.int64], cache.DecodedRows]:
        """The rows that remain, and their images. A limit keeps `cases` whole, and counts them."""
        good = self.selection.good
        if self.source.limit and cases is not None:
            kept = np.random.default_rng([seed, 1]).permutation(np.unique(cases[good]))[: self.source.limit]
            self.findings.drop("beyond data.limit", int((good & ~np.isin(cases, kept)).sum()))
            good &= np.isin(cases, kept)
        elif self.source.limit and self.source.limit < good.sum():
            order = id_order(self.ids)
            beyond = np.random.default_rng([seed, 1]).permutation(order[good[order]])[self.source.limit :]
            good[beyond] = False
            self.findings.drop("beyond data.limit", len(beyond))
        while True:
            rows = np.flatnonzero(good)
            if not len(rows):
                raise_all("data", [*self.findings.problems, "no usable row is left."])
            if self.files is None:
                decoded = cache.from_array(np.asarray(self.listing.images), self.positions[rows], decoding)
            else:
                decoded = cache.from_files([self.files[row][0] for row in rows], decoding, progress)
            reasons = texts([""] * len(good))
            for position, reason in decoded.errors.items():
                reasons[rows[position]] = f"{self.ids[rows[position]]}: {reason}"
            self.selection.refuse(reasons != "", "an unreadable image", reasons, "Replace them.", "unreadable_images")
            if not decoded.errors or (self.findings.problems and good.any()):
                # With problems the study stops, and the rest of the checks need only sizes and digests.
                readable = good[rows]
                self._warn_of_flat_images(rows[decoded.flat], decoding)
                return rows[readable], replace(
                    decoded,
                    sizes=decoded.sizes[readable],
                    digests=decoded.digests[readable],
                    extents=decoded.extents[readable],
                )

    def _warn_of_flat_images(self, rows: Integers, decoding: Decoding) -> None:
        cause = "They may be blank. Or a DICOM file's own window, or one extreme pixel, hides them: set data.window"
        if decoding.window:
            cause = "data.window may miss their values"
        flat = np.isin(np.arange(len(self.ids)), rows)
        self.selection.warn(
            flat, "whose image is nearly all of one colour", self.ids, f"{cause}. `study plan --preview` shows images."
        )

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


def _range(listing: Listing) -> tuple[float, float] | None:
    return array_range(listing.images) if isinstance(listing.images, np.ndarray) else None


def load(
    data: Data, seed: int, findings: Findings, progress: cache.OnProgress | None = None, like: Frame | None = None
) -> Dataset:
    """The usable rows. The caller must stop if `findings` then holds problems.

    `like` is that of a study for which this is further data.
    """
    listing = read_listing(data)
    loader = _Loader(data, listing, findings, bool(data.slices))
    selection, table = loader.selection, loader.table
    if not (columns := data.target or listing.target):
        raise InputError(f"data.target: name the column to predict: {some(list(table.columns), 12)}.")
    if leaked := {table.find(name) for name in data.inputs} & {table.find(name) for name in columns}:
        raise InputError(f"data.inputs: '{leaked.pop()}' is also a target. Take it out of inputs.")
    task = TASKS[data.task].reading(data.separator, data.unknown)
    task.check_columns(columns)
    targets = task.read(selection, columns, listing.classes)
    group = data.group or listing.group
    groups = read_groups(selection, group, loader.paths) if group else None
    cases = selection.names(data.case) if data.case else None
    scales = scales_in(selection, data.scale_column) if data.scale_column else None
    parts = loader.parts(data.split or listing.split)
    input_columns = like.inputs if like else [inputs.describe(selection, name) for name in data.inputs]
    encoded = inputs.encode(selection, input_columns)
    warn_of_misused_columns(data, table, columns, group, groups, findings)
    own = listing.images.shape[2:] or (1, 1) if isinstance(listing.images, np.ndarray) else (DEFAULT_SIZE,) * 2
    height, width = np.broadcast_to(data.size, 2).tolist() if data.size and own != (1, 1) else own
    decoding = Decoding(height, width, data.resize, data.channels, data.window, listing.offset, _range(listing))
    if like:
        own_units = bool(listing.offset) or data.window not in (None, like.decoding.window)
        decoding = replace(
            like.decoding,
            window=data.window or like.decoding.window,
            offset=listing.offset if own_units else like.decoding.offset,
        )
    elif decoding.array_range not in (None, (0, 1), (0, 255)) and not decoding.window:
        shown = "{:g} to {:g}".format(*decoding.array_range or ())
        findings.warn(f"The array's whole range, {shown}, is spread from black to white. data.window sets it")
    decoding = replace(decoding, slices=data.slices or 0, reads_spacing=data.scale == FROM_DICOM)
    rows, decoded = loader.decode(decoding, seed, progress, cases)
    sides = None
    if data.scale:
        sides = pixel_sides(
            decoding, decoded.sizes, decoded.extents, None if scales is None else scales[rows], data.unit
        )
        _check_pixel_sides(selection, rows, sides)
    if like and not findings.problems:
        like.require_shape(decoded.images)
    finished = task.finish(targets, selection, rows, decoded.sizes, decoding)
    for column in input_columns:
        if not column.categories:
            warn_of_wild_numbers(selection, column.name, table.numbers(column.name), rows)
    found = Dataset(
        ids=loader.ids[rows],
        scaled=bool(data.scale),
        images=decoded.images,
        digests=decoded.digests,
        decoding=replace(decoding, channels=decoded.images.shape[1]),
        inputs=np.c_[encoded[rows], measured_inputs(decoding, decoded.extents, sides)].astype(np.float32),
        targets=finished.values,
        names=finished.names,
        groups=None if groups is None else groups[rows],
        parts=None if parts is None else parts[rows],
        input_columns=input_columns,
        subgroups={name: table.names(name, data.match_case)[rows] for name in data.subgroups},
    )
    return found if cases is None else as_cases(found, decoded, cases[rows], like.views if like else 0, findings)


def _check_pixel_sides(selection: Selection, rows: Integers, sides: Floats) -> None:
    if np.isnan(sides).all() and not selection.findings.problems:
        raise InputError("data.scale: arrays state no pixel spacing. Name a column that has it.")
    distorted = np.zeros(len(selection.table), bool)
    distorted[rows] = sides.max(axis=1) > DISTORTION * sides.min(axis=1)
    selection.warn(
        distorted,
        "whose image is stretched, so that a length depends on its direction",
        None,
        "Set data.resize to pad.",
    )


def of_spec(spec: Spec, source: str = "spec") -> Dataset:
    """The spec's rows, with no split. Raises one error that lists all that is wrong with them."""
    plugins.load(spec.plugins)
    findings = Findings(spec.data.drop)
    found = load(spec.data, spec.protocol.seed, findings)
    raise_all(source, findings.problems)
    return found


def load_second(source: Source, first: Frame, seed: int, findings: Findings) -> Dataset:
    """Another data set in the frame of the first: its official test part if it has one, and no targets."""
    listing = read_listing(source.model_copy(update={"slices": first.decoding.slices or None}))
    loader = _Loader(source, listing, findings, bool(first.decoding.slices))
    if (parts := loader.parts(listing.split)) is not None and "test" in parts:
        loader.selection.good &= parts == "test"
    encoded = np.full((len(loader.table), sum(column.width for column in first.inputs)), np.nan, dtype=np.float32)
    if all(loader.table.find(column.name) for column in first.inputs):
        encoded = inputs.encode(loader.selection, first.inputs)
    # The first set's window is in its own units, so it holds for the second only if that block repeats it.
    decoding = replace(
        first.decoding, window=source.window, offset=listing.offset, array_range=_range(listing), reads_spacing=False
    )
    rows, decoded = loader.decode(decoding, seed, None)
    if not findings.problems:
        first.require_shape(decoded.images)
    measured = measured_inputs(decoding, decoded.extents, np.full((len(rows), 2), np.nan) if first.scaled else None)
    found = Dataset(
        loader.ids[rows], decoded.images, decoded.digests, decoding, np.c_[encoded[rows], measured].astype(np.float32)
    )
    return as_cases(found, decoded, found.ids, first.views, findings) if first.views else found  # each of one image
