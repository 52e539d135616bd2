"""A DICOM file as a viewer shows it, by PS3.3: C.7.6.3 (stored values), C.7.5.1 (padding) and C.11 (the three LUTs)."""

import io
import math
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import pixels
from pydicom.multival import MultiValue

from analysis.predictions import Booleans
from search_spaces.geometry import WHITE
from study.data.images.dicom_codecs import stored_values
from study.data.images.pixels import check_frames, check_size, to_image, windowed


def frames_in(raw: bytes) -> int:
    return int(pydicom.dcmread(io.BytesIO(raw), force=True, stop_before_pixels=True).get("NumberOfFrames") or 1)


def pixel_spacing(header: Any, frame: int = 0) -> tuple[float, float] | None:
    """Millimetres from one column to the next, and from one row to the next."""
    spacing = macro_of(header, "PixelMeasuresSequence", frame).get("PixelSpacing") or header.get("ImagerPixelSpacing")
    if isinstance(spacing, MultiValue) and len(spacing) == 2 and all(spacing):
        return abs(float(spacing[1])), abs(float(spacing[0]))
    regions = header.get("SequenceOfUltrasoundRegions") or ()
    in_centimetres = {
        (10 * abs(region.PhysicalDeltaX), 10 * abs(region.PhysicalDeltaY))
        for region in regions
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == 3
    }
    return in_centimetres.pop() if len(in_centimetres) == 1 else None


def image_header(raw: bytes) -> Any:
    header = pydicom.dcmread(io.BytesIO(raw), force=True)
    if not any(header.get(name) for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ValueError("this DICOM file holds no image")
    missing = [
        name for name in ("Rows", "Columns", "BitsAllocated", "PhotometricInterpretation") if not header.get(name)
    ]
    if missing:
        raise ValueError(f"this DICOM file lacks its {missing[0]}")
    return header


def read_dicom(raw: bytes, window: tuple[float, float] | None) -> Image.Image:
    """`window` is in rescaled values (HU for CT) and takes the place of the file's own."""
    header = image_header(raw)
    check_frames(int(header.get("NumberOfFrames") or 1))
    check_size(header.Columns, header.Rows)
    stored = stored_values(header)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return to_image(_through_palette(stored, header))
    if stored.ndim == 3:
        return to_image(windowed(stored, window or _stored_range(header)))
    padding = _is_padding(stored, header)
    if padding.all():
        return Image.new("L", (header.Columns, header.Rows))
    stored = np.where(padding, stored[~padding][0], stored) if padding.any() else stored  # it must set no range
    values = rescaled(stored, header)
    shown = windowed(values, window) if window else _voi(values, header, rescaled=values is not stored)
    return to_image(np.where(padding, 0, WHITE - shown if is_inverted(header) else shown))


def is_inverted(header: Any) -> bool:
    """A MONOCHROME1 file repeats its inversion in PresentationLUTShape, so the two invert once."""
    return bool(header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE")


def frame_values(stored: NDArray[Any], header: Any, frame: int) -> NDArray[np.float32]:
    """One frame of a volume, before any window. Padding is NaN."""
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return _through_palette(stored, header).astype(np.float32)
    return np.where(_is_padding(stored, header), np.nan, rescaled(stored, header, frame)).astype(np.float32)


def _number(dataset: Any, name: str) -> float | None:
    """The first of an attribute's values. An empty attribute counts as absent."""
    value = dataset.get(name)
    value = value[0] if isinstance(value, MultiValue | list) and value else value
    return None if value is None or not str(value).strip() or value == [] else float(value)


def macro_of(header: Any, sequence: str, frame: int = 0) -> Any:
    """Enhanced files keep the rescale, the window and the geometry in functional groups."""
    own = list(header.get("PerFrameFunctionalGroupsSequence") or ())[frame : frame + 1]
    for group in (*own, *(header.get("SharedFunctionalGroupsSequence") or ())):
        if group.get(sequence):
            return group.get(sequence)[0]
    return header


def _stored_range(header: Any) -> tuple[int, int]:
    low = -(2 ** (header.BitsStored - 1)) if header.PixelRepresentation else 0
    return low, low + 2**header.BitsStored - 1


def _as_signed(value: int) -> int:
    """Of 16 bits. A file with implicit value representations does not say which it holds."""
    return value - 2**16 if value >= 2**15 else value


def _is_padding(stored: NDArray[Any], header: Any) -> Booleans:
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(stored.dtype.name, "")
    ends = [_number(header, f"{prefix}PixelPadding{name}") for name in ("Value", "RangeLimit")]
    given = [_as_signed(int(end)) if stored.dtype == np.int16 else end for end in ends if end is not None]
    if ends[0] is None:
        return np.zeros(stored.shape, bool)
    return np.isnan(stored) if math.isnan(given[0]) else (min(given) <= stored) & (stored <= max(given))


def _look_up(values: NDArray[Any], table: Any, header: Any, signed: bool) -> tuple[NDArray[Any], int]:
    """The table's output, and its highest possible value. Inputs outside the table take its first or last entry."""
    size, first, bits = table.LUTDescriptor
    size, entries = size % 2**16 or 2**16, table.LUTData
    if isinstance(entries, bytes):
        word = ">u2" if header.file_meta.TransferSyntaxUID == pydicom.uid.ExplicitVRBigEndian else "<u2"
        entries = np.frombuffer(entries, word if len(entries) >= 2 * size else np.uint8)
    entries = np.atleast_1d(entries).astype(np.int64) % 2**16
    if bits == 8 and len(entries) == (size + 1) // 2 < size:  # two entries to a word
        entries = entries.astype("<u2").view(np.uint8)
    if len(entries) < size:
        raise ValueError(f"its lookup table has {len(entries)} of the {size} entries that it declares")
    used = int(entries[:size].max()).bit_length()
    if used > bits or (bits == 16 and 0 < used < 15):  # many files declare 16 bits, whatever they hold
        bits = used
    index = np.clip(np.rint(values.astype(np.float64)) - (_as_signed(first) if signed else first), 0, size - 1)
    return entries[index.astype(np.int64)], 2**bits - 1


def rescaled(stored: NDArray[Any], header: Any, frame: int = 0) -> NDArray[Any]:
    """C.11.1: a table, or a slope and an intercept."""
    macro = macro_of(header, "PixelValueTransformationSequence", frame)
    tables = macro.get("ModalityLUTSequence")
    if tables:
        return _look_up(stored, tables[0], header, signed=stored.dtype.kind == "i")[0]
    slope, intercept = _number(macro, "RescaleSlope"), _number(macro, "RescaleIntercept")
    if slope is None and intercept is None:
        return stored
    return stored.astype(np.float64) * (slope or 1) + (intercept or 0)


def _voi(values: NDArray[Any], header: Any, rescaled: bool) -> NDArray[Any]:
    """C.11.2: the file's first window, or else its first table, or else the image's own range."""
    macro = macro_of(header, "FrameVOILUTSequence")
    centre, width = _number(macro, "WindowCenter"), _number(macro, "WindowWidth")
    if centre is not None and width is not None and width > 0:
        function = macro.get("VOILUTFunction")
        if function == "SIGMOID":
            return windowed(np.tanh(2 * (values - centre) / width), (-1, 1))
        # LINEAR is made for whole numbers: it allows no width under 1, and at 1 it would leave two levels.
        if function == "LINEAR_EXACT" or width < 1 or (width == 1 and (values % 1).any()):
            return windowed(values, (centre - width / 2, centre + width / 2))
        if width == 1:
            return WHITE * (values > centre - 0.5)
        return windowed(values, (centre - width / 2, centre + width / 2 - 1))
    tables = macro.get("VOILUTSequence")
    if tables:
        intercept = _number(macro_of(header, "PixelValueTransformationSequence"), "RescaleIntercept") or 0
        output, top = _look_up(
            values,
            tables[0],
            header,
            signed=values.dtype.kind != "u" and (intercept < 0 or header.get("PixelRepresentation") == 1),
        )
        return windowed(output, (0, top))
    is_bytes = not rescaled and values.dtype.kind in "iu" and header.BitsStored <= 8
    return windowed(values, _stored_range(header) if is_bytes else None)


def _through_palette(stored: NDArray[Any], header: Any) -> NDArray[Any]:
    """A palette of 16-bit entries may hold values of 8 bits. The whole palette tells, not this image's colours."""
    palette = pixels.apply_color_lut(np.arange(2**header.BitsStored).astype(stored.dtype), header)[..., :3]
    return windowed(palette[stored], (0, 255 if palette.max() < 256 else 65535))
