"""One window for a whole study, where the values have a physical meaning that each file's own would destroy."""

import io
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from analysis.predictions import Floats
from study.data.file_decoding import why_unreadable
from study.data.images.decoding import Decoding, deep_image, is_dicom
from study.data.images.files import ImageFile
from study.data.images.pixels import CLIPPED, valid_values
from study.data.volumes.volume import has_air_or_fat

HOUNSFIELD_WINDOW = (-1000.0, 1000.0)  # from air to dense bone
PROBED, SURVEYED = 8, 400  # files. Only the first number of volumes, and of ordinary pictures, are looked at.
DEEP_VALUES = 512
GAIN_RATIO = 8  # between the ranges of files that all begin at one level, past which their unit is arbitrary

Window = tuple[float, float]


class FileValues(NamedTuple):
    """What one file holds: Hounsfield units, other deep values, a picture of 8 or 16 bits, or values with no unit."""

    kind: Literal["ct", "deep", "picture", "photograph", "unitless"]
    low: float = 0.0  # but for the outermost values
    high: float = 0.0
    shown: Window | None = None  # a DICOM file's own window
    step: float = 0.0  # between two of its values, if it is grey and has more than 8 bits
    span: float = 0.0  # of the window that it would get by itself


def spread(files: Sequence[ImageFile], most: int) -> list[ImageFile]:
    """At most so many, evenly, whatever the order of the table."""
    return sorted(files, key=lambda file: file.name)[:: math.ceil(len(files) / most) or 1]


def survey(files: Sequence[ImageFile], volumes: bool) -> list[FileValues]:
    probed = _of_readable(spread(files, PROBED), volumes)
    if volumes and 2 * sum(values.kind == "ct" for values in probed) < len(probed):
        return [values._replace(kind="unitless") for values in probed]  # one window would be that of the MR scans too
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
        shown, bits = dicom.display_window(header), header.get("BitsStored") or header.BitsAllocated
        step = dicom.value_step(header) if bits > 8 and "MONOCHROME" in header.PhotometricInterpretation else 0.0
        span = shown[1] - shown[0] if shown else step * 2**bits
        if not dicom.is_ct(header):
            return FileValues("unitless", step=step, span=span)
        return FileValues("ct", *HOUNSFIELD_WINDOW, shown, step, span)
    deep = deep_image(raw)
    if deep is None:
        return FileValues("picture", 0, 255)
    low, high = _range(deep.values)
    step = (high - low) / 2**16 if deep.values.dtype.kind == "f" else 1.0
    kind: Any = "photograph" if deep.is_photograph else "deep"
    return FileValues(kind, low, high, step=step if deep.values.ndim == 2 else 0.0, span=high - low)


def _of_volume(file: ImageFile) -> FileValues:
    from study.data.volumes.reading import read_volume

    volume = read_volume(file, Decoding(1, 1))
    low, high = _range(volume.values)
    is_ct = has_air_or_fat(volume.values) and 0 < high < 2**15 if volume.is_ct is None else volume.is_ct
    return FileValues("ct" if is_ct else "unitless", low, high)


def are_deep(surveyed: Sequence[FileValues], window: Window | None) -> bool:
    """Whether most of the files have far more values within their window than 8 bits could tell apart."""
    spans = [(window[1] - window[0] if window else own.span) / own.step for own in surveyed if own.step]
    return 2 * sum(span > DEEP_VALUES for span in spans) > len(surveyed)


def common_window(surveyed: Sequence[FileValues], offset: float) -> Window | None:
    """None if each file is best shown by itself."""
    shown = {values.shown for values in surveyed if values.kind == "ct"}
    if shown:
        return next(iter(shown)) if len(shown) == 1 and None not in shown else HOUNSFIELD_WINDOW
    # Beside measurements, what looks like a photograph is one with a bright pixel. A flat file may hold only no-data.
    varied = [values for values in surveyed if values.kind in ("deep", "photograph") and values.low < values.high]
    if not any(values.kind == "deep" for values in varied):
        return None
    ranges = np.array([(values.low, values.high) for values in varied]) + offset
    lows, highs = ranges.T
    low, high = _without_wild_files(lows, highs)
    if high <= low or _has_arbitrary_gain(lows, highs, (low, high)):
        return None
    places = 2 - math.floor(math.log10(high - low))
    return round(low, places), round(high, places)


def _without_wild_files(lows: Floats, highs: Floats) -> Window:
    """The range of all files but those that reach further beyond nearly all others than their whole width."""
    low, high = np.quantile(lows, 0.02, method="lower"), np.quantile(highs, 0.98, method="higher")
    width = high - low
    return float(lows[lows >= low - width].min()), float(highs[highs <= high + width].max())


def _has_arbitrary_gain(lows: Floats, highs: Floats, window: Window) -> bool:
    """Whether nine files in ten begin at the window's black, and one in ten would fill only a sliver of it."""
    sliver = (window[1] - window[0]) / GAIN_RATIO
    begin_alike = np.quantile(lows, 0.9, method="higher") - window[0] < sliver / 2
    return bool(begin_alike and np.quantile(highs - lows, 0.1, method="lower") < sliver)
