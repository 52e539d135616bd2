"""A DICOM file as a viewer would show it: rescaled, windowed, and with bone white."""

import io
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import pixels
from pydicom.multival import MultiValue

from study.data.images.pixels import check_frames, check_size, to_image, windowed


def read_dicom(raw: bytes, window: tuple[float, float] | None) -> Image.Image:
    """`window` is in rescaled values (HU for CT) and takes the place of the file's own."""
    header = pydicom.dcmread(io.BytesIO(raw), force=True)
    if not any(name in header for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ValueError("this DICOM file holds no image")
    check_frames(int(header.get("NumberOfFrames") or 1))
    check_size(header.Columns, header.Rows)
    if "TransferSyntaxUID" not in header.file_meta:  # old files have no preamble
        header.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    stored = header.pixel_array
    if header.PhotometricInterpretation == "PALETTE COLOR":
        stored = pixels.apply_color_lut(stored, header)[..., :3]
        return to_image(windowed(stored, (0, 255 if stored.max() < 256 else 65535)))
    if stored.ndim == 3:
        return to_image(windowed(stored, window or (0, 2**header.BitsStored - 1)))
    values = pixels.apply_modality_lut(stored, _macro(header, "PixelValueTransformationSequence"))
    shown = windowed(values, window) if window else _as_the_file_says(values, stored, header)
    # PresentationLUTShape INVERSE only repeats MONOCHROME1, so it must not invert again.
    return to_image(255 - shown if header.PhotometricInterpretation == "MONOCHROME1" else shown)


def _macro(header: Any, sequence: str) -> Any:
    """Enhanced files keep the rescale and the window in functional groups."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        for group in header.get(groups) or ():
            if group.get(sequence):
                return group.get(sequence)[0]
    return header


def _first(value: Any) -> float:
    return float(value[0] if isinstance(value, MultiValue) else value)


def _as_the_file_says(values: NDArray[Any], stored: NDArray[Any], header: Any) -> NDArray[np.float32]:
    voi = _macro(header, "FrameVOILUTSequence")
    if voi.get("WindowCenter") is not None and voi.get("WindowWidth") and _first(voi.WindowWidth) > 1:
        centre, width = _first(voi.WindowCenter), _first(voi.WindowWidth)
        if voi.get("VOILUTFunction") == "SIGMOID":
            return windowed(np.tanh(2 * (values - centre) / width), (-1, 1))
        return windowed(values, (centre - width / 2, centre + width / 2 - 1))
    if voi.get("VOILUTSequence"):
        bits = voi.VOILUTSequence[0].LUTDescriptor[2]
        return windowed(pixels.apply_voi(np.rint(values).astype(np.int64), header), (0, 2**bits - 1))
    if header.BitsStored <= 8 and values is stored:
        return windowed(values, (0, 2**header.BitsStored - 1))
    inside = values[stored != header.get("PixelPaddingValue")]
    return windowed(values, (inside.min(), inside.max()) if inside.size else None)
