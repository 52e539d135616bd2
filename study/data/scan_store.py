"""A data set's scans as its models get them: planned on the training rows, and decoded once into the cache."""

import hashlib
import math
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from analysis.masks.planes import MOST_VALUES, PRESENT
from analysis.predictions import Integers
from search_spaces.common.errors import InputError, count, some
from search_spaces.data_schema import Data
from search_spaces.geometry import DEEP_TYPE, Geometry, Inputs
from study.data import cache
from study.data.dataset import Dataset
from study.data.file_decoding import decode_file, why_unreadable
from study.data.images.decoding import READING, Decoding, ScanFormat
from study.data.inspection import Inspection
from study.data.scans.files import ScanFiles
from study.data.scans.planning import resampled_shape, scan_geometry
from study.data.survey import HOUNSFIELD_WINDOW, Window
from trainables.data.scans import Scans

DIGESTS = "digests.npy"
WINDOWED_SCANS, WINDOWED_VOXELS = 20, 10_000  # whose values choose a CT's window, and of each structure in each
CLIPPED = 1  # percent at either end of those, which may lie outside it
# For the brain, soft tissue, contrast agent, everything from air to bone, and dense bone.
CT_WINDOWS = ((-20.0, 120.0), (-200.0, 300.0), (-300.0, 700.0), HOUNSFIELD_WINDOW, (-1000.0, 2500.0))


def _values_in_masks(data: Dataset, row: int) -> NDArray[Any]:
    """(channels, voxels): some of each structure."""
    from study.data.scans.decoding import read_scan

    assert data.masks
    assert data.scans
    channels, samples = read_scan(data.scans.files[row], data.intake.decoding).channels, []
    for structure in data.masks.truths[row].swapaxes(0, 1):
        places = np.flatnonzero((structure == PRESENT).any(axis=0))
        index = np.unravel_index(places[:: max(len(places) // WINDOWED_VOXELS, 1)], structure.shape[1:])
        samples.append([values[index] for values in channels])
    return np.concatenate(samples, axis=1)


def _narrowest_window(values: NDArray[Any]) -> Window:
    low, high = np.nanpercentile(values, [CLIPPED, 100 - CLIPPED])
    return next((window for window in CT_WINDOWS if window[0] <= low and high <= window[1]), CT_WINDOWS[-1])


def _ct_windows(data: Dataset, trainings: Sequence[Integers], channels: int) -> list[Window]:
    """For each channel, the narrowest usual one that holds the structures, if every fold's training rows choose it.

    One fold's training rows may be another's test rows, which must have no say in its window.
    """
    assert data.scans
    rows = np.unique(np.concatenate(trainings))
    rows = rows[data.targets[rows].any(axis=1) & (data.scans.channels[rows] == channels)] if data.masks else rows[:0]
    sampled = {row: _values_in_masks(data, row) for row in rows[:: len(rows) // WINDOWED_SCANS + 1].tolist()}
    by_fold = [[values for row, values in sampled.items() if row in own] for own in trainings]
    chosen = [list(map(_narrowest_window, np.concatenate(own, axis=1))) if own else None for own in by_fold]
    return chosen[0] if chosen[0] and all(own == chosen[0] for own in chosen) else [HOUNSFIELD_WINDOW] * channels


def planned(data: Dataset, trainings: Sequence[Integers], block: Data) -> ScanFormat:
    """From each fold's training rows. The spacing and the patch follow the headers of the first fold's."""
    scans, rows = data.scans, trainings[0]
    assert scans is not None
    every_grid, channels = scans.grids, Counter(scans.channels[rows].tolist()).most_common(1)[0][0]
    grids = [every_grid[row] for row in rows]
    extents, spacings = np.array([grid.extent for grid in grids]), np.array([grid.spacing for grid in grids])
    side, wanted = cast(int | None, block.size), block.spacing if isinstance(block.spacing, tuple) else ()
    geometry = scan_geometry(extents, spacings, channels, side, wanted, bool(block.masks))
    names = Counter(tuple(name for name, _ in scans.files[row].sequences) for row in rows).most_common(1)[0][0]
    are_ct = tuple((scans.are_ct[rows, :channels].mean(axis=0) > 0.5).tolist())
    windows: list[Window | None] = [block.window] * channels
    if any(are_ct):  # its values mean the same in every scan. Among several sequences, the spec's window is for it.
        common = windows if block.window else _ct_windows(data, trainings, channels)
        windows = [window if is_ct else None for window, is_ct in zip(common, are_ct, strict=True)]
    needs_spacing = all(grid.states_spacing for grid in every_grid)
    return ScanFormat(geometry, tuple(windows), names, are_ct, needs_spacing)


def for_a_set(study: ScanFormat, scans: ScanFiles, own_window: Window | None, inspection: Inspection) -> ScanFormat:
    """Another labelled set must hold the study's quantities, or bring its own window for them."""
    if own_window:
        return replace(study, windows=tuple(window and own_window for window in study.windows))
    for window, is_ct, are_ct in zip(study.windows, study.are_ct, scans.are_ct.T, strict=False):
        if window and is_ct and not are_ct.any():
            inspection.ask(
                "the study's window is {:g} to {:g}, and none of these volumes has a CT's values. They ".format(*window)
                + "may have another unit or offset. Describe the set in a spec, with that window in its own values."
            )
    return study


def _raise_faults(faults: list[str]) -> None:
    if faults:
        raise InputError(f"data.images: {count(len(faults), 'volume')} cannot be used. {some(faults, 3)}.")


def _shapes(data: Dataset, geometry: Geometry) -> NDArray[np.int64]:
    """Of each example. What is past a limit is refused here, before any is decoded."""
    assert data.scans
    shapes, faults = [], []
    for name, grid in zip(data.ids, data.scans.grids, strict=True):
        try:
            sides = resampled_shape(grid.extent, geometry) if geometry.patching else geometry.frame
        except ValueError as error:
            faults.append(f"{name}: {error}")
            continue
        if data.masks and math.prod(sides) * len(data.names) > MOST_VALUES:
            faults.append(f"{name}: at the study's spacing its structures have over {MOST_VALUES:,} voxels in all")
        shapes.append((geometry.channels, *sides))
    _raise_faults(faults)
    return np.array(shapes, np.int64)


def with_scans(data: Dataset, scan_format: ScanFormat, progress: cache.OnProgress | None = None) -> Dataset:
    """The data set with its scans in the place of their pictures."""
    scans, geometry = data.scans, scan_format.geometry
    assert scans is not None and geometry is not None
    decoding = Decoding(geometry.height, geometry.width, orientation=data.intake.decoding.orientation, scan=scan_format)
    shapes = _shapes(data, geometry)
    sizes = shapes.prod(axis=1)

    def attempt(row: int) -> NDArray[Any] | str:
        try:
            return decode_file(scans.files[row], decoding).pixels
        except Exception as error:  # each format's decoder has errors of its own
            return f"{data.ids[row]}: {why_unreadable(error)}"

    def write(folder: Path) -> None:
        digests, faults = np.zeros(len(data), np.uint64), []
        shape = (int(sizes.sum()),) if geometry.patching else (len(data), *geometry.shape)
        largest = max(sizes.max(), geometry.channels * max(math.prod(grid.shape) for grid in scans.grids))
        with cache.appending(folder, shape, DEEP_TYPE) as append, warnings.catch_warnings(action="ignore"):
            for row, example in enumerate(cache.in_parallel(attempt, range(len(data)), int(largest))):
                if isinstance(example, str):
                    faults.append(example)
                    continue
                append(example)
                digests[row] = int.from_bytes(hashlib.sha256(example.data).digest()[:8])
                if progress:
                    progress(row + 1, len(data))
        _raise_faults(faults)
        np.save(folder / DIGESTS, digests)

    stamps = (f"scans {READING} {decoding}", *(file.stamp() for file in scans.files))
    stored: Any = cache.entry((f"{stamp}\0".encode(errors="surrogatepass") for stamp in stamps), write)
    extents = np.log([grid.extent[::-1] for grid in scans.grids]) if geometry.has_extent else None
    return replace(
        data,
        images=Scans(stored, shapes) if geometry.patching else stored,
        digests=np.load(Path(stored.filename).with_name(DIGESTS)),
        intake=replace(data.intake, geometry=geometry, decoding=decoding),
        inputs=Inputs.of(data.inputs.columns, extents),
    )
