"""Outliers and external sets, read as the study's own images are: with its window, its cases and its filters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from analysis.predictions import Booleans, Integers
from analysis.records import Note
from search_spaces.common import cells
from search_spaces.common.errors import InputError, raise_all, some
from search_spaces.common.patients import INDEPENDENT
from search_spaces.data_schema import FROM_DICOM, Data, External, Outliers, Source
from search_spaces.geometry import Inputs
from search_spaces.schema import Spec
from search_spaces.values import listed
from study.data import cache, loading
from study.data.cases import as_cases
from study.data.dataset import Dataset, Intake
from study.data.decodings import decoding_of_a_set
from study.data.external_columns import class_in_the_study, image_column, with_its_own_columns
from study.data.fingerprints import digest_of
from study.data.images.decoding import PLAIN_RANGES, array_range
from study.data.inspection import Inspection
from study.data.readers import read_listing
from study.data.readers.listing import Listing
from study.data.row_loader import RowLoader, rows_where
from study.data.scan_store import with_scans
from study.data.seen import Seen
from study.data.tables import inputs
from study.data.tasks import TASKS
from study.data.tasks.base import Targets

OUTLIERS = "ood"  # the name of that set


@dataclass(frozen=True)
class HeldOutRows:
    """Rows that finished models are tested on, besides the test set. No stage that trains depends on them."""

    data: Dataset  # which may be the study's own
    rows: Integers
    notes: Sequence[Note] = ()

    @classmethod
    def whole(cls, data: Dataset, inspection: Inspection) -> "HeldOutRows":
        return cls(data, np.arange(len(data)), inspection.notes)

    @cached_property
    def fingerprint(self) -> str:
        """Of what the models are given."""
        return digest_of([self.data.digests[self.rows].tobytes(), self.data.inputs[self.rows].joined().tobytes()])


def load_external(
    spec: Spec,
    block: External,
    intake: Intake,
    seen: Seen,
    source: str,
    progress: cache.OnProgress | None = None,
    every_part: bool = False,
) -> HeldOutRows:
    """A labelled set. Of an official split it takes the test part, or `every_part`.

    One error lists all that is wrong with the set.
    """
    if spec.data.masks and not block.masks:
        raise InputError(f"{source}: say where its masks are, with --masks or in its key masks.")
    data = spec.data.elsewhere(block).model_copy(update={"inputs": [], "unit": spec.data.unit})  # `intake` has those
    inspection = Inspection(data.drop)
    with inspection.gathering():
        _check_keys(data, block, spec, intake)
        study_targets, listing = data.target, read_listing(data)
        data = with_its_own_columns(data, listing, block.model_fields_set, seen.names)
        if data.labels and data.target != study_targets:
            inspection.say(f"{some(data.target, 20)} is taken for the study's {some(study_targets, 20) or 'target'}")
        if not every_part:
            listing = _official_test_part(listing, data.split or listing.split, block, inspection)
        listing = _within_the_studys_filters(listing, block, spec.data, inspection)
        loaded = loading.load(data, spec.protocol.seed, inspection, progress, intake, listing)
        seen.refuse(loaded, inspection, is_independent="group" in block.model_fields_set and block.group == INDEPENDENT)
        renamed = Targets(
            loaded.targets, [class_in_the_study(name, block, spec.data, seen.names) for name in loaded.names]
        )
        task = TASKS[data.task].reading(data.codes)
        task.check_matched(renamed, seen.names, inspection)
        loaded = replace(loaded, targets=task.matched(renamed, seen.names, data.match_case), names=seen.names)
    raise_all(source, inspection.problems)
    return HeldOutRows.whole(loaded, inspection)


def load_outliers(
    spec: Spec, block: Outliers, intake: Intake, source: str, progress: cache.OnProgress | None = None
) -> HeldOutRows:
    """A set without targets. Its rows get the training mean of any input that it lacks."""
    geometry, inspection = intake.geometry, Inspection(block.drop)
    with inspection.gathering():
        if block.labels and not (block.images or block.arrays or block.reader):
            block = block.model_copy(update={"images": [block.labels[0].parent]})
        block = block.model_copy(update={"slices": intake.decoding.slices or None, "spacing": spec.data.spacing})
        listing = read_listing(block)
        listing = _official_test_part(listing, listing.split, block, inspection)
        listing = _within_the_studys_filters(listing, block, spec.data, inspection)
        if not (block.image or listing.image):
            block = block.model_copy(update={"image": image_column(spec.data, listing)})
        case = spec.data.case if all(map(listing.table.find, listed(spec.data.case))) else None
        loader = RowLoader(block, listing, inspection, case)
        table, selection = loader.table, loader.selection
        given = Inputs.unknown(len(table), sum(column.width for column in intake.columns), geometry)
        if all(table.find(column.name) for column in intake.columns):
            given = replace(given, columns=inputs.encode(selection, intake.columns))
        cases = selection.names(loader.case_column) if loader.case_column else None

        decoding = replace(decoding_of_a_set(intake.decoding, block, loader, is_foreign=True), reads_spacing=False)
        if isinstance(listing.images, np.ndarray) and decoding.array_range in (None, *PLAIN_RANGES):
            # The study's values have no unit, so noise of any range may stand in for outliers.
            decoding = replace(decoding, array_range=array_range(listing.images))
        rows, decoded = loader.decode(decoding, spec.protocol.seed, progress, cases)
        decoding = replace(decoding, channels=decoded.channels)
        own = loading.geometry_of(listing, decoding, geometry.scaled)
        if not (inspection.problems or geometry.is_scan):
            loading.require_same_tiles(own, geometry)

        given = given[rows]
        if geometry.is_volume:
            given = Inputs.of(given.columns, np.log(decoded.extents))
        images = own.unstacked(decoded.images)
        loaded = Dataset(loader.ids[rows], images, decoded.digests, Intake(own, decoding, intake.columns), given)
        if intake.decoding.scan and not inspection.problems:
            loaded = with_scans(replace(loaded, scans=loader.scan_files(rows, decoded)), intake.decoding.scan, progress)
        if geometry.has_views:
            loaded = as_cases(loaded, loaded.ids if cases is None else cases[rows], geometry.tiles, inspection)
    raise_all(source, inspection.problems)
    return HeldOutRows.whole(loaded, inspection)


def require_same_rows(name: str, setup: str, own: HeldOutRows, plain: HeldOutRows) -> None:
    """Every setup must be tested on the same rows of a set."""
    own_ids, plain_ids = own.data.ids[own.rows], plain.data.ids[plain.rows]
    if not np.array_equal(own_ids, plain_ids):
        missing = some(sorted(set(plain_ids) ^ set(own_ids)))
        raise InputError(f"{name}: the setup {setup} cannot use all of its rows ({missing}). Fill in their cells.")


def _check_keys(data: Data, block: External, spec: Spec, intake: Intake) -> None:
    own_window = "window" in block.model_fields_set and data.window != spec.data.window
    if own_window and any(setup.window for setup in spec.setups.values()):
        raise InputError("the study's setups differ in their window, so the set cannot have its own. Remove it.")
    if bool(data.spacing) != intake.geometry.is_scan:
        raise InputError(
            "it must be of whole volumes if the study is, and not otherwise. Remove its spacing and slices."
        )
    if data.has_cases != intake.geometry.has_views or bool(data.scale) != bool(spec.data.scale):
        raise InputError("it must have case and scale if the study has them, and not otherwise.")
    if (data.scale == FROM_DICOM) != (spec.data.scale == FROM_DICOM) and not data.unit:
        raise InputError(
            "one scale is a column and the other DICOM's, and the study names no unit that could relate them. "
            "Give this set's scale as the study does."
        )


def _official_test_part(listing: Listing, split: str | None, block: Source, inspection: Inspection) -> Listing:
    """Only the test rows of a set that has some, unless its own `where` chooses among the parts."""
    if not split or _filters_by(block, split):
        return listing
    tested = np.array([cells.PART_NAMES.get(cell.casefold()) == "test" for cell in listing.table[split]], dtype=bool)
    return _only(listing, tested, "outside its official test part", inspection) if tested.any() else listing


def _within_the_studys_filters(listing: Listing, block: Source, study: Data, inspection: Inspection) -> Listing:
    """Applies each condition of the study's `where` whose column the set has, and does not filter by itself.

    A condition that no row meets, such as the study's own hospital, is what makes this another set.
    """
    for column, values in study.where.items():
        if listing.table.find(column) and not _filters_by(block, column):
            meets = rows_where(listing.table, column, values)
            if meets.any():
                listing = _only(listing, meets, f"outside the study's data.where, by {column}", inspection)
            else:
                inspection.say(f"None of its rows has a {column} that the study's data.where names, so all are used")
    return listing


def _filters_by(block: Source, column: str) -> bool:
    return cells.column_key(column) in map(cells.column_key, block.where)


def _only(listing: Listing, kept: Booleans, reason: str, inspection: Inspection) -> Listing:
    before = np.zeros_like(kept) if listing.left_out is None else listing.left_out
    inspection.drop(reason, int((~kept & ~before).sum()))
    return replace(listing, left_out=before | ~kept)
