"""One window for a whole study, where the values have a physical meaning that each file's own would destroy."""

import io
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from study.data.file_decoding import why_unreadable
from study.data.images.decoding import Decoding, deep_values, is_dicom
from study.data.images.files import ImageFile
from study.data.images.pixels import CLIPPED, valid_values

HOUNSFIELD_WINDOW = (-1000.0, 1000.0)  # from air to dense bone
PROBED, SURVEYED = 8, 400  # files. Only the first number of volumes, and of ordinary pictures, are looked at.
GAIN_RATIO = 8  # between the ranges of files that all begin at one level, past which their unit is arbitrary

Window = tuple[float, float]


class FileValues(NamedTuple):
    """What one file holds: Hounsfield units, other deep values, a picture of 8 bits, or values with no unit."""

    kind: Literal["ct", "deep", "picture", "unitless"]
    low: float = 0.0  # but for the outermost values
    high: float = 0.0
    shown: Window | None = None  # a DICOM file's own window


def spread(files: Sequence[ImageFile], most: int) -> list[ImageFile]:
    """At most so many, evenly, whatever the order of the table."""
    return sorted(files, key=lambda file: file.name)[:: math.ceil(len(files) / most) or 1]


def survey(files: Sequence[ImageFile], volumes: bool) -> list[FileValues]:
    probed = _of_readable(spread(files, PROBED), volumes)
    if volumes or all(values.kind in ("picture", "unitless") for values in probed):
        return probed
    return _of_readable(spread(files, SURVEYED), volumes)


def _of_readable(files: Sequence[ImageFile], volumes: bool) -> list[FileValues]:
    surveyed = []
    for file in files:
        try:
            surveyed.append(_of_volume(file) if volumes else _of_image(file.read()))
        except Exception as error:  # decoding names the files that cannot be read
            why_unreadable(error)
    return surveyed


def _range(values: np.ndarray) -> Window:
    inside = valid_values(values)
    low, high = np.percentile(inside, [CLIPPED, 100 - CLIPPED], method="nearest", overwrite_input=True)
    if not math.isfinite(float(high) - float(low)):
        raise ValueError("it has pixels that are not finite numbers")
    return float(low), float(high)


def _of_image(raw: bytes) -> FileValues:
    if is_dicom(raw):
        from study.data.images import dicom

        header = dicom.header_alone(io.BytesIO(raw))
        if not dicom.is_ct(header):
            return FileValues("unitless")
        return FileValues("ct", *HOUNSFIELD_WINDOW, dicom.display_window(header))
    values = deep_values(raw)
    return FileValues("picture", 0, 255) if values is None else FileValues("deep", *_range(values))


def _of_volume(file: ImageFile) -> FileValues:
    """Only DICOM says that it is a CT. In another format, air at about -1,000 tells."""
    from study.data.volumes.slices import read_volume

    volume = read_volume(file, Decoding(1, 1))
    low, high = _range(volume.values)
    is_ct = -1100 <= low <= -500 and 0 < high < 2**15 if volume.is_ct is None else volume.is_ct
    return FileValues("ct" if is_ct else "unitless", low, high)


def common_window(surveyed: Sequence[FileValues], offset: float) -> Window | None:
    """None if each file is best shown by itself."""
    scans = [values for values in surveyed if values.kind == "ct"]
    if scans:
        shown = {scan.shown for scan in scans}
        return (shown.pop() if len(shown) == 1 else None) or HOUNSFIELD_WINDOW
    ranges = np.array([(values.low, values.high) for values in surveyed if values.kind == "deep"]) + offset
    if not len(ranges):
        return None
    lows, highs = ranges.T
    low, high = np.quantile(lows, 0.02, method="lower"), np.quantile(highs, 0.98, method="higher")
    low, high = lows[lows >= 2 * low - high].min(), highs[highs <= 2 * high - low].max()  # without a wild file
    span = high - low
    begin_alike = np.quantile(lows, 0.9, method="higher") - low < span / (2 * GAIN_RATIO)
    if span <= 0 or (begin_alike and np.quantile(highs - lows, 0.1, method="lower") < span / GAIN_RATIO):
        return None
    places = 2 - math.floor(math.log10(span))
    return round(float(low), places), round(float(high), places)
