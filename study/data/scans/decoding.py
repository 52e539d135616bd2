"""One whole volume as a model's example: upright, with its values as levels, and at the model's spacing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.masks.planes import resized
from analysis.predictions import Floats
from search_spaces.common.errors import some
from search_spaces.geometry import DEEP_TYPE, WHITE
from study.data.images.decoding import Decoded, Decoding, ScanFormat, fit, shape_of
from study.data.images.files import ImageFile
from study.data.images.owner import Owner
from study.data.images.pixels import CLIPPED, to_image, valid_values, windowed
from study.data.scans.planning import resampled_shape
from study.data.volumes.grid import Turn
from study.data.volumes.reading import evenly_spaced, open_doubt, read_volume
from study.data.volumes.volume import MAX_SEQUENCES, has_air_or_fat

BELOW_MEAN, ABOVE_MEAN = 4, 8  # standard deviations of a scan's own values, from black to white
SAMPLED_VOXELS = 2**20
CUT_OUT = 0.25  # the share of zeros from which they are taken for a removed background
AS_FINE = 1.05  # the ratio of two voxels' volumes, up to which the earlier sequence gives the grid
MIDDLE_SLAB = 1 / 16  # of the depth

Window = tuple[float, float]


@dataclass(frozen=True)
class ScanFile:
    """What is known of a scan besides its values."""

    turn: Turn  # of its finest sequence
    header: Any  # NIfTI's, if that is its format
    are_ct: tuple[bool, ...]  # for each channel

    def to_numbers(self) -> Floats:
        """Its grid's, and then for each channel 1 if it is a CT and else 0, and -1 for the channels that it lacks."""
        return np.r_[self.turn.grid.to_numbers(), self.are_ct, [-1] * (MAX_SEQUENCES - len(self.are_ct))]


@dataclass(frozen=True)
class Scan:
    channels: Sequence[NDArray[Any]]  # upright, and on one grid
    file: ScanFile
    owner: Owner
    doubt: str


def _sequences(file: ImageFile, wanted: Sequence[str]) -> list[ImageFile]:
    named = dict(file.sequences)
    if not (named and wanted):
        return list(named.values()) or [file]
    if set(named) != set(wanted):
        raise ValueError(f"its sequences are {some(list(named), 8)}, and the study's are {some(wanted, 8)}")
    return [named[name] for name in wanted]


def read_scan(file: ImageFile, decoding: Decoding) -> Scan:
    """All sequences are brought to the grid of the finest, by their place in the patient."""
    files = _sequences(file, decoding.scan.sequences if decoding.scan else ())
    volumes = [evenly_spaced(read_volume(own, decoding)) for own in files]
    turns = [Turn.of(volume) for volume in volumes]
    voxels = np.array([turn.grid.spacing.prod() for turn in turns])
    finest = int((voxels <= AS_FINE * voxels.min()).argmax())
    grid, channels, are_ct = turns[finest].grid, [], []
    for own, volume, turn in zip(files, volumes, turns, strict=True):
        overlaps = grid.is_placed and turn.grid.is_placed and turn.grid.holds_centre_of(grid)
        if not (grid.coincides_with(turn.grid) or overlaps):
            raise ValueError(f"{own.name} has {turn.grid.in_words()}, and {files[finest].name} {grid.in_words()}")
        upright = turn.upright(volume.values)
        for values in [upright] if upright.ndim == 3 else np.moveaxis(upright, 3, 0):
            are_ct.append(has_air_or_fat(values) if volume.is_ct is None else volume.is_ct)
            values = values.astype(np.float32, copy=False)
            channels.append(grid.taking(-values if volume.inverted else values, turn.grid, 1, np.nan))
    if len(channels) > MAX_SEQUENCES:
        raise ValueError(f"it has {len(channels)} channels, and the limit is {MAX_SEQUENCES}")
    doubt = next(filter(None, (open_doubt(volume, decoding) for volume in volumes)), "")
    return Scan(channels, ScanFile(turns[finest], volumes[finest].header, tuple(are_ct)), volumes[0].owner, doubt)


def _own_window(values: NDArray[Any]) -> Window:
    """A z-score, as MR has no unit. It leaves out a removed background, and the most extreme values."""
    step = max(round((values.size / SAMPLED_VOXELS) ** (1 / 3)), 1)
    sample = valid_values(np.ascontiguousarray(values[::step, ::step, ::step]))
    if not len(sample):
        raise ValueError("it has no voxel with a value")
    if not np.isfinite(sample).all():
        raise ValueError("it has voxels that are not finite numbers")
    if (sample == 0).mean() > CUT_OUT and np.ptp(sample[sample != 0] if sample.any() else sample):
        sample = sample[sample != 0]
    clipped = sample.clip(*np.percentile(sample, [CLIPPED, 100 - CLIPPED]))
    mean, deviation = float(clipped.mean(dtype=float)), float(clipped.std(dtype=float) or sample.std(dtype=float))
    return mean - BELOW_MEAN * deviation, mean + ABOVE_MEAN * deviation


def _levels(values: NDArray[Any], window: Window) -> NDArray[Any]:
    return windowed(np.where(np.isnan(values), window[0], values), window).astype(np.float32, copy=False)


def _example(scan: Scan, planned: ScanFormat) -> NDArray[Any]:
    geometry = planned.geometry
    assert geometry is not None
    if len(scan.channels) != geometry.channels:
        raise ValueError(f"it has {len(scan.channels)} sequences or channels, and the study's have {geometry.channels}")
    if planned.needs_spacing and not scan.file.turn.states_spacing:
        raise ValueError("it states no spacing, and the study's volumes do")
    shape = resampled_shape(scan.file.turn.grid.extent, geometry)
    example = np.zeros((geometry.channels, *(shape if geometry.patching else geometry.frame)), DEEP_TYPE)
    starts = ((room - side) // 2 for room, side in zip(example.shape[1:], shape, strict=True))
    inside = tuple(slice(start, start + side) for start, side in zip(starts, shape, strict=True))
    for channel, values, common in zip(example, scan.channels, planned.windows, strict=True):
        window, levels = common or _own_window(values), np.empty(values.shape, np.float32)
        for level, plane in enumerate(values):
            levels[level] = _levels(plane, window)
        channel[inside] = resized(levels[None], shape[::-1])[0]
    return np.minimum(example, WHITE, out=example)


def _middle(scan: Scan, decoding: Decoding, size: tuple[int, int]) -> NDArray[Any]:
    """By which copies are found, before the scans are split and planned."""
    values = scan.channels[0]
    margin = int(len(values) * (1 - MIDDLE_SLAB) / 2)
    slab = _levels(values[margin : len(values) - margin], _own_window(values))
    return fit(to_image(slab.mean(axis=0)), decoding, size)


def decode_scan(file: ImageFile, decoding: Decoding) -> Decoded:
    """It takes about 12 bytes for each voxel and sequence."""
    scan, planned = read_scan(file, decoding), decoding.scan
    depth, height, width = scan.file.turn.grid.extent.tolist()
    size = shape_of(width, height)
    pixels = _example(scan, planned) if planned and planned.geometry else _middle(scan, decoding, size)
    return Decoded(pixels, size, (width, height, depth), scan.owner, scan.doubt, scan.file)
