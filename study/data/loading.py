"""A spec's `data` as a checked, decoded data set."""

from dataclasses import replace
from typing import Any

import numpy as np

from analysis.predictions import Floats, Integers
from search_spaces.common.errors import InputError, raise_all, some
from search_spaces.geometry import Geometry, Inputs
from search_spaces.schema import FROM_DICOM, Data, Spec
from study.data import cache
from study.data.cases import as_cases
from study.data.dataset import Dataset, Intake
from study.data.groups import read_groups
from study.data.images.decoding import PLAIN_RANGES, Decoding, array_range
from study.data.inspection import Inspection
from study.data.measures import DISTORTION, pixel_length, pixel_sides, scales_in
from study.data.readers import read_listing
from study.data.readers.listing import Listing
from study.data.row_loader import RowLoader
from study.data.suspicions import warn_of_misused_columns, warn_of_wild_numbers
from study.data.tables import inputs
from study.data.tables.selection import Selection
from study.data.tables.table import Texts
from study.data.tasks import TASKS
from trainables.extension import plugins

DEFAULT_SIZE = 64


def load(
    data: Data,
    seed: int,
    inspection: Inspection,
    progress: cache.OnProgress | None = None,
    like: Intake | None = None,
    listing: Listing | None = None,
) -> Dataset:
    """The usable rows. The caller must stop if `inspection` then holds problems.

    `like` says how to read a held-out set, and `listing` is the reader's if the caller has it already.
    """
    listing = listing or read_listing(data)
    loader = RowLoader(data, listing, inspection, volumes=bool(data.slices))
    selection, table = loader.selection, loader.table

    target_columns = data.target or listing.target
    if not target_columns:
        raise InputError(f"data.target: name the column to predict: {some(list(table.columns), 12)}.")
    leaked = set(map(table.find, data.inputs)) & set(map(table.find, target_columns))
    if leaked:
        raise InputError(f"data.inputs: '{leaked.pop()}' is also a target. Take it out of inputs.")
    task = TASKS[data.task].reading(data.separator, data.unknown)
    task.check_columns(target_columns)
    targets = task.read(selection, target_columns, listing.classes)

    group = data.group or listing.group
    groups = read_groups(selection, group, loader.paths) if group else None
    cases = selection.names(data.case) if data.case else None
    scales = scales_in(selection, data.scale_column) if data.scale_column else None
    parts = loader.parts(data.split or listing.split)
    input_columns = like.columns if like else [inputs.describe(selection, name) for name in data.inputs]
    encoded = inputs.encode(selection, input_columns)
    warn_of_misused_columns(data, table, target_columns, group, groups, inspection)

    decoding = like.decoding if like else _own_decoding(data, listing, inspection)
    decoding = replace(decoding, slices=data.slices or 0, reads_spacing=data.scale == FROM_DICOM)
    rows, decoded = loader.decode(decoding, seed, progress, cases)
    decoding = replace(decoding, channels=decoded.channels)
    geometry = geometry_of(listing, decoding, scaled=bool(data.scale))
    if like and not inspection.problems:
        require_same_tiles(geometry, like.geometry)

    lengths = None
    if data.scale:
        sides = pixel_sides(decoding, decoded.sizes, decoded.extents, _at(scales, rows), data.unit)
        _check_pixel_sides(selection, rows, sides)
        lengths = pixel_length(sides)
    finished = task.finish(targets, selection, rows, decoded.sizes, decoding)
    for column in input_columns:
        if not column.categories:
            warn_of_wild_numbers(selection, column.name, table.numbers(column.name), rows)

    loaded = Dataset(
        ids=loader.ids[rows],
        images=geometry.unstacked(decoded.images),
        digests=decoded.digests,
        intake=Intake(geometry, decoding, input_columns),
        inputs=Inputs.of(encoded[rows], np.log(decoded.extents) if geometry.is_volume else None, lengths),
        targets=finished.values,
        names=finished.names,
        groups=_at(groups, rows),
        parts=_at(parts, rows),
        subgroups={name: table.names(name, data.match_case)[rows] for name in data.subgroups},
    )
    if cases is None:
        return loaded
    return as_cases(loaded, cases[rows], like.geometry.tiles if like else 0, inspection)


def _at(values: Texts | Floats | None, rows: Integers) -> Any:
    return None if values is None else values[rows]


def _own_decoding(data: Data, listing: Listing, inspection: Inspection) -> Decoding:
    """Arrays keep their size unless the spec gives one, and feature vectors have none."""
    size, values = data.size or DEFAULT_SIZE, None
    if isinstance(listing.images, np.ndarray):
        size = 1 if listing.holds_vectors else data.size or listing.images.shape[2:]
        values = array_range(listing.images)
    if values and values not in PLAIN_RANGES and not data.window:
        low, high = values
        inspection.warn(
            f"The array's whole range, {low:g} to {high:g}, is spread from black to white. data.window sets it"
        )
    height, width = np.broadcast_to(size, 2).tolist()
    return Decoding(height, width, data.resize, data.channels, data.window, listing.offset, values)


def geometry_of(listing: Listing, decoding: Decoding, scaled: bool) -> Geometry:
    """Of the decoded rows, before any are gathered into cases. `decoding` names their channels."""
    channels = decoding.channels or 1
    if listing.holds_vectors:
        return Geometry("vector", channels, scaled=scaled)
    if decoding.slices:
        return Geometry("volume", channels, decoding.height, decoding.width, decoding.slices)
    return Geometry("image", channels, decoding.height, decoding.width, scaled=scaled)


def require_same_tiles(own: Geometry, study: Geometry) -> None:
    slices = [geometry.tiles if geometry.is_volume else 0 for geometry in (own, study)]
    if own.tile_shape != study.tile_shape or own.is_vector != study.is_vector or slices[0] != slices[1]:
        raise InputError(f"its rows have the shape {own.shape}, not {study.shape}.")


def _check_pixel_sides(selection: Selection, rows: Integers, sides: Floats) -> None:
    if np.isnan(sides).all() and not selection.inspection.problems:
        raise InputError("data.scale: arrays state no pixel spacing. Name a column that has it.")
    distorted = np.zeros(len(selection.table), bool)
    distorted[rows] = sides.max(axis=1) > DISTORTION * sides.min(axis=1)
    what = "whose image is stretched, so that a length depends on its direction"
    selection.warn(distorted, what, None, "Set data.resize to pad.")


def of_spec(spec: Spec, source: str = "spec") -> Dataset:
    """The spec's rows, with no split. Raises one error that lists all that is wrong with them."""
    plugins.load(spec.plugins)
    inspection = Inspection(spec.data.drop)
    loaded = load(spec.data, spec.protocol.seed, inspection)
    raise_all(source, inspection.problems)
    return loaded
