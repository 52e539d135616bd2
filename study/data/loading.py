"""A spec's `data` as a checked, decoded data set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from analysis.predictions import Floats, Integers
from search_spaces.common.errors import InputError, raise_all, some
from search_spaces.common.patients import INDEPENDENT, holds_record_ids
from search_spaces.data_schema import FROM_DICOM, Data, Pattern
from search_spaces.geometry import Geometry, Inputs
from search_spaces.schema import Spec
from study.data import cache
from study.data.cases import as_cases
from study.data.dataset import Dataset, Intake
from study.data.decodings import as_first_read, decoding_of_a_set, own_decoding, settle_orientation
from study.data.groups import Evidence, find_patients, given_groups
from study.data.images.decoding import Decoding
from study.data.inspection import Inspection
from study.data.measures import check_pixel_lengths, file_pixel_sides, pixel_length, pixel_sides, scales_in
from study.data.readers import read_listing
from study.data.readers.listing import Listing
from study.data.row_loader import RowLoader
from study.data.scan_store import for_a_set, planned, with_scans
from study.data.tables import inputs
from study.data.tables.table import Table, Texts
from study.data.tasks import TASKS
from study.data.tasks.base import RowFiles
from study.data.volume_detection import with_volumes_found
from trainables.extension import plugins


def load(
    data: Data,
    seed: int,
    inspection: Inspection,
    progress: cache.OnProgress | None = None,
    like: Intake | None = None,
    listing: Listing | None = None,
    only: Texts | None = None,
) -> Dataset:
    """The usable rows. The caller must stop if `inspection` then holds problems.

    `like` says how to read a held-out set or a finished run's data, and `only` has the ids of such a run. `listing` is
    the reader's, if the caller has it already. Without `like`, whole volumes still wait for `with_scans`.
    """
    listing = listing or read_listing(data)
    loader = RowLoader(data, listing, inspection, data.case)
    selection, table = loader.selection, loader.table

    target_columns, group = data.target or listing.target, data.group or listing.group
    _check_roles(data, table, target_columns, group, inspection)
    task = TASKS[data.task].reading(data.codes)
    task.check_columns(target_columns)
    task = task.with_files(
        RowFiles(data, loader.files or [], loader.every_image, like.masks if like else None), inspection
    )
    targets = task.read(selection, target_columns, listing.classes)

    given = given_groups(selection, group, loader.paths) if group and group != INDEPENDENT else None
    cases = selection.names(loader.case_column) if loader.case_column else None
    scales = scales_in(selection, data.scale_column, data.unit) if data.scale_column else None
    parts = loader.parts(data.split or listing.split)
    input_columns = like.columns if like else [inputs.describe(selection, name) for name in data.inputs]
    for column in input_columns:
        if not column.categories:
            selection.leave_unknown_words(column.name, data.codes)
    encoded = inputs.encode(selection, input_columns)
    for column in input_columns:
        if not column.categories and not inspection.settled:
            selection.settle_wild_numbers(column.name, data.codes, is_target=False)

    if like is None:
        decoding = own_decoding(data, loader, parts)
    elif inspection.settled:
        decoding = as_first_read(like.decoding, data)
    else:
        decoding = decoding_of_a_set(like.decoding, data, loader)
    decoding = replace(
        decoding, slices=data.slices or 0, reads_spacing=data.scale == FROM_DICOM, keeps_grid=bool(data.masks)
    )
    rows, decoded = loader.decode(decoding, seed, progress, cases, only)
    decoding = settle_orientation(
        replace(decoding, channels=decoded.channels), loader, rows, decoded, like is None or inspection.settled
    )
    geometry = geometry_of(listing, decoding, scaled=data.is_length)
    if like and not (inspection.problems or data.spacing):
        require_same_tiles(geometry, like.geometry)

    lengths = None
    if data.is_length:
        sides = pixel_sides(decoding, decoded.sizes, decoded.extents, _at(scales, rows), data.unit)
        lengths = pixel_length(sides)
        check_pixel_lengths(selection, rows, lengths[:, 0], data.real)
    scans = loader.scan_files(rows, decoded)
    finished = task.with_grids(scans.grids if scans else ()).finish(targets, selection, rows, decoded.sizes, decoding)
    masks = finished.masks
    if masks and data.scale:
        across_and_down = file_pixel_sides(decoded.sizes, decoded.extents, _at(scales, rows), data.unit)
        check_pixel_lengths(selection, rows, pixel_length(across_and_down)[:, 0], data.real)
        masks = replace(masks, spacing=across_and_down[:, ::-1])
    evidence = Evidence(
        table=table.take(rows),
        ids=loader.ids[rows],
        paths=loader.paths[rows] if loader.files else None,
        owners=decoded.owners,
        given=_at(given, rows),
        parts=_at(parts, rows),
        cases=_at(cases, rows),
        targets=target_columns,
        has_classes=task.has_classes,
    )

    loaded = Dataset(
        ids=evidence.ids,
        images=geometry.unstacked(decoded.images),
        digests=decoded.digests,
        intake=Intake(geometry, decoding, input_columns, masks.coding if masks else None),
        inputs=Inputs.of(encoded[rows], np.log(decoded.extents) if geometry.is_volume else None, lengths),
        targets=finished.values,
        names=finished.names,
        patients=find_patients(data, group, evidence, inspection),
        parts=evidence.parts,
        subgroups={name: table.names(name, data.match_case)[rows] for name in data.subgroups},
        masks=masks,
        scans=scans,
    )
    if scans and like and like.decoding.scan:
        own_window = data.window if data.window not in like.decoding.scan.windows else None
        scan_format = like.decoding.scan
        if not inspection.settled:
            scan_format = for_a_set(scan_format, scans, own_window, inspection)
        return loaded if inspection.problems else with_scans(loaded, scan_format, progress)
    if cases is None:
        return loaded
    patients = None if inspection.settled else loaded.patients.stated
    return as_cases(loaded, cases[rows], like.geometry.tiles if like else 0, inspection, patients)


def _check_roles(
    data: Data, table: Table, targets: Sequence[str], group: str | Pattern | None, inspection: Inspection
) -> None:
    """Stops at a column that is put to a use which would falsify the scores."""
    if not (targets or data.masks):
        raise InputError(f"data.target: name the column to predict: {some(list(table.columns), 12)}.")
    if data.masks and data.has_cases:
        raise InputError("data.image: a mask belongs to one image, so name one column.")
    if "volume" in data.measure and not data.spacing:
        raise InputError("data.measure: the images are not volumes, so their structures have an area and no volume.")
    leaked = set(map(table.find, data.inputs)) & set(map(table.find, targets))
    if leaked:
        raise InputError(f"data.inputs: '{leaked.pop()}' is also a target. Take it out of inputs.")
    if isinstance(group, str) and table.find(group) and table.find(group) in map(table.find, targets):
        inspection.ask(
            f"data.group: '{group}' is also the target, so no test value would ever be trained on. Name the column of "
            "patients, or remove the key."
        )
    for key, columns in (("target", targets), ("inputs", data.inputs)):
        for column in filter(holds_record_ids, columns):
            if len(set(table[column])) > 2:
                inspection.ask(
                    f"data.{key}: by its name, '{column}' identifies a patient or a record, and such ids often follow "
                    "the label. Take it out. If it is a measurement, give it another name in data.rename."
                )


def _at(values: Texts | Floats | None, rows: Integers) -> Any:
    return None if values is None else values[rows]


def geometry_of(listing: Listing, decoding: Decoding, scaled: bool) -> Geometry:
    """Of the decoded rows, before any are gathered into cases. `decoding` names their channels."""
    channels = decoding.channels or 1
    if listing.holds_vectors:
        return Geometry("vector", channels, scaled=scaled)
    if decoding.slices:
        return Geometry("volume", channels, decoding.height, decoding.width, decoding.slices)
    return Geometry("image", channels, decoding.height, decoding.width, scaled=scaled, deep=decoding.deep)


def require_same_tiles(own: Geometry, study: Geometry) -> None:
    slices = [geometry.tiles if geometry.is_volume else 0 for geometry in (own, study)]
    if own.tile_shape != study.tile_shape or own.is_vector != study.is_vector or slices[0] != slices[1]:
        raise InputError(f"its rows have the shape {own.shape}, not {study.shape}.")


def of_spec(spec: Spec, source: str = "spec") -> Dataset:
    """The spec's rows, with no split. Raises one error that lists all that is wrong with them."""
    plugins.load(spec.plugins)
    data, inspection = with_volumes_found(spec, source).data, Inspection(spec.data.drop)
    loaded = load(data, spec.protocol.seed, inspection)
    raise_all(source, inspection.problems)
    return with_scans(loaded, planned(loaded, [np.arange(len(loaded))], data)) if loaded.scans else loaded
