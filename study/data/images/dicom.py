"""A DICOM file as a viewer shows it, by PS3.3: C.7.6.3 (stored values), C.7.5.1 (padding) and C.11 (the three LUTs)."""

import hashlib
import io
import math
from typing import IO, Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import pixels
from pydicom.multival import MultiValue

from analysis.predictions import Booleans
from search_spaces.common.patients import patient_key
from search_spaces.geometry import WHITE
from study.data.images.dicom_codecs import stored_values
from study.data.images.owner import Owner
from study.data.images.pixels import check_frames, check_size, to_image, windowed

_BESIDE_SLICES = ("RTDOSE", "RTIMAGE", "SEG")  # modalities that have pixels


def frames_of(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def accompanies_slices(header: Any) -> bool:
    return header.get("Modality") in _BESIDE_SLICES or "LOCALIZER" in (header.get("ImageType") or ())


def is_ct(header: Any) -> bool:
    """Whether its values are Hounsfield units. A screenshot of a CT has 8 bits."""
    rescale = macro_of(header, "PixelValueTransformationSequence")
    kind = getattr(header.get("SOPClassUID"), "name", "")
    says_so = header.get("Modality") == "CT" or ("CT Image" in kind and "RescaleIntercept" in rescale)
    return (says_so or rescale.get("RescaleType") == "HU") and (header.get("BitsStored") or 16) > 8


def owner_of(header: Any) -> Owner:
    """The patient's name is kept only as a digest."""
    name = patient_key(str(header.get("PatientName") or ""))
    digest = hashlib.sha256(name.encode()).hexdigest()[:16] if name else ""
    return Owner(str(header.get("PatientID") or ""), digest, str(header.get("StudyInstanceUID") or ""))


def _pair(value: Any) -> tuple[float, float] | None:
    """DICOM gives the distance between rows first."""
    if isinstance(value, MultiValue) and len(value) == 2 and all(value):
        return abs(float(value[1])), abs(float(value[0]))
    return None


def pixel_spacing(header: Any, frame: int = 0, corrected: bool = True) -> tuple[float, float] | None:
    """Millimetres in the patient from one column to the next, and from one row to the next (10.7, C.8.5.5).

    Without `corrected`, it is the first spacing that the file states, wherever that was measured.
    """
    stated = _pair(macro_of(header, "PixelMeasuresSequence", frame).get("PixelSpacing"))
    at_detector = _pair(macro_of(header, "FramePixelDataPropertiesSequence", frame).get("ImagerPixelSpacing"))
    in_regions = {
        (10 * abs(region.PhysicalDeltaX), 10 * abs(region.PhysicalDeltaY))
        for region in header.get("SequenceOfUltrasoundRegions") or ()
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == 3
    }
    of_regions = next(iter(in_regions)) if len(in_regions) == 1 else None
    if not corrected:
        return stated or at_detector or of_regions
    if in_regions:  # an ultrasound's PixelSpacing is often a dummy
        return of_regions
    is_calibrated = stated and (stated != at_detector or header.get("PixelSpacingCalibrationType"))
    if is_calibrated or not at_detector:
        return stated or _pair(header.get("NominalScannedPixelSpacing"))
    factor = _magnification(header)
    return at_detector[0] / factor, at_detector[1] / factor


def _magnification(header: Any) -> float:
    factor = _number(header, "EstimatedRadiographicMagnificationFactor")
    to_detector, to_patient = _number(header, "DistanceSourceToDetector"), _number(header, "DistanceSourceToPatient")
    if not factor and to_detector and to_patient:
        factor = to_detector / to_patient
    return factor if factor and factor > 1 else 1.0


def header_alone(stream: IO[bytes]) -> Any:
    """Of an image, without its pixels."""
    return _checked(pydicom.dcmread(stream, force=True, stop_before_pixels=True))


def image_header(stream: IO[bytes]) -> Any:
    header = pydicom.dcmread(stream, force=True)
    if not any(header.get(name) for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ValueError("this DICOM file holds no image")
    return _checked(header)


def _checked(header: Any) -> Any:
    for name in ("Rows", "Columns", "BitsAllocated", "PhotometricInterpretation"):
        if not header.get(name):
            raise ValueError(f"this DICOM file lacks its {name}")
    return header


def read_dicom(
    raw: bytes, window: tuple[float, float] | None, ct_window: tuple[float, float] | None, deep: bool = False
) -> Image.Image:
    """Both windows are in rescaled values, and take the place of the file's own: the second only for a CT."""
    header = image_header(io.BytesIO(raw))
    check_frames(frames_of(header))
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
    if window is None and is_ct(header):
        window = ct_window
    shown = windowed(values, window) if window else _voi(values, header, rescaled=values is not stored)
    return to_image(np.where(padding, 0, WHITE - shown if is_inverted(header) else shown), deep)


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
    per_frame = header.get("PerFrameFunctionalGroupsSequence") or ()
    own = [per_frame[frame]] if frame < len(per_frame) else []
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


def value_step(header: Any) -> float:
    """Between two neighbouring stored values, after the rescale."""
    return abs(_number(macro_of(header, "PixelValueTransformationSequence"), "RescaleSlope") or 1)


def display_window(header: Any) -> tuple[float, float] | None:
    """The range of the file's first window, by the linear function of C.11.2.1.2."""
    macro = macro_of(header, "FrameVOILUTSequence")
    centre, width = _number(macro, "WindowCenter"), _number(macro, "WindowWidth")
    if centre is None or width is None or width <= 1:
        return None
    return centre - width / 2, centre + width / 2 - 1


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
