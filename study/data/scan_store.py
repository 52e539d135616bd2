"""A data set's scans as its models get them: planned on the training rows, and decoded once into the cache."""

import hashlib
import math
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.masks.planes import MOST_VALUES, PRESENT
from analysis.predictions import Integers
from search_spaces.common.errors import InputError, count, some
from search_spaces.data_schema import AUTO, Data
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
WINDOWED_SCANS, WINDOWED_VOXELS = 16, 10_000  # whose values set a CT's window, and of each structure in each
CLIPPED = 0.5  # percent at either end of those
LEAST_MARGIN = 50  # Hounsfield units on either side of them, in which their surroundings still show


def _windows_of_structures(data: Dataset, rows: Integers) -> list[Window]:
    """For each channel: the range of the values inside the training masks, and a quarter more on either side."""
    from study.data.scans.decoding import read_scan

    assert data.masks and data.scans
    drawn, samples = rows[data.targets[rows].any(axis=1)], []
    for row in drawn[:: max(len(drawn) // WINDOWED_SCANS, 1)].tolist():
        channels = read_scan(data.scans.files[row], data.intake.decoding).channels
        for structure in data.masks.truths[row].swapaxes(0, 1):
            places = np.flatnonzero((structure == PRESENT).any(axis=0))
            index = np.unravel_index(places[:: max(len(places) // WINDOWED_VOXELS, 1)], structure.shape[1:])
            samples.append([values[index] for values in channels])
    lows, highs = np.nanpercentile(np.concatenate(samples, axis=1), [CLIPPED, 100 - CLIPPED], axis=1)
    margins = np.maximum((highs - lows) / 4, LEAST_MARGIN)
    return list(zip(np.floor(lows - margins).tolist(), np.ceil(highs + margins).tolist(), strict=True))


def _windows(data: Dataset, rows: Integers, block: Data, channels: int) -> tuple[Window | None, ...]:
    """A CT's values mean the same in every scan. The spec's window is for the CT among several sequences."""
    assert data.scans
    are_ct = (data.scans.are_ct[rows, :channels].mean(axis=0) > 0.5).tolist()
    if block.window:
        return tuple(block.window if is_ct or not any(are_ct) else None for is_ct in are_ct)
    common = [HOUNSFIELD_WINDOW] * channels
    if any(are_ct) and data.masks and data.targets[rows].any():
        common = _windows_of_structures(data, rows)
    return tuple(window if is_ct else None for window, is_ct in zip(common, are_ct, strict=True))


def planned(data: Dataset, rows: Integers, block: Data) -> ScanFormat:
    """From those rows alone."""
    scans = data.scans
    assert scans is not None and not isinstance(block.size, tuple)
    every_grid, channels = scans.grids, Counter(scans.channels[rows].tolist()).most_common(1)[0][0]
    extents, spacings = (np.array([getattr(every_grid[row], name) for row in rows]) for name in ("extent", "spacing"))
    wanted = () if block.spacing == AUTO else block.spacing or ()
    geometry = scan_geometry(extents, spacings, channels, block.size, wanted, bool(block.masks))  # type: ignore[arg-type]
    names = Counter(tuple(name for name, _ in scans.files[row].sequences) for row in rows).most_common(1)[0][0]
    return ScanFormat(geometry, _windows(data, rows, block, channels), names)


def for_a_set(study: ScanFormat, scans: ScanFiles, own_window: Window | None, inspection: Inspection) -> ScanFormat:
    """Another labelled set must hold the study's quantities, or bring its own window for them."""
    if own_window:
        return replace(study, windows=tuple(window and own_window for window in study.windows))
    for window, are_ct in zip(study.windows, scans.are_ct.T, strict=False):
        if window and window[0] < 0 and not are_ct.any():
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
