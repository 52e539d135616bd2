"""What a TIFF file states beside its pixels: by TIFF 6.0, and in GDAL's, ImageJ's and OME's conventions."""

import logging
import math
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, PALETTE, YCBCR = 0, 1, 2, 3, 6  # as PhotometricInterpretation
JPEG = 7  # as Compression
CENTIMETRE = 3  # as ResolutionUnit. Inches are left aside: programs write 72 or 300 of them unasked.
ORIENTATION, GDAL_NODATA = 274, 42113
_MICROMETRE = ("um", "\u00b5m", "\u03bcm", "\\u00b5m", "micron", "microns")
_MILLIMETRES = {"nm": 1e-6, "mm": 1.0, "cm": 10.0, "m": 1e3, "meter": 1e3} | dict.fromkeys(_MICROMETRE, 1e-3)


def opened(stream: IO[bytes]) -> Any:
    import tifffile  # deferred, as most studies have no TIFF file

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it logs what it also raises
    return tifffile.TiffFile(stream, name="file.tif")


def frames(file: Any) -> int:
    """The first page, and those after it that are no overview or thumbnail."""
    return 1 + sum(not page.aspage().is_reduced for page in file.pages[1:])


def without_no_data(values: NDArray[Any], page: Any) -> NDArray[Any]:
    """With NaN for the value that the file declares to mean no data."""
    declared = page.tags.valueof(GDAL_NODATA)
    if declared is None:
        return values
    code = float(str(declared).replace(",", "."))
    with np.errstate(over="ignore"):
        absent = np.isclose(values, code, rtol=1e-6, atol=0) if values.dtype.kind == "f" else values == code
    return np.where(absent, np.float32(np.nan), values) if absent.any() else values


def _sides(file: Any) -> list[float]:
    """In millimetres, with NaN for what it does not state."""
    page = file.pages.first
    if file.is_ome:
        from xml.etree import ElementTree

        pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
        about = {} if pixels is None else pixels.attrib
        sides = [
            float(about.get(f"PhysicalSize{axis}", "nan"))
            * _MILLIMETRES.get(about.get(f"PhysicalSize{axis}Unit", "um").lower(), math.nan)
            for axis in "XYZ"
        ]
    else:
        about = file.imagej_metadata or {}
        name = about.get("unit", "cm" if page.resolutionunit == CENTIMETRE else "")
        unit = _MILLIMETRES.get(str(name).lower(), math.nan)
        sides = [unit / pixels if pixels else math.nan for pixels in page.resolution]
        sides.append(unit * abs(float(about.get("spacing", 1 if "unit" in about else math.nan))))
    return sides


def states_all_sides(file: Any) -> bool:
    return all(side > 0 for side in _sides(file))


def spacing(file: Any) -> tuple[float, float, float] | None:
    """Millimetres between columns, rows and pages. Pages that state no distance count as a pixel's width apart."""
    width, height, depth = _sides(file)
    if not (width > 0 and height > 0):
        return None
    return width, height, depth if depth > 0 else width
