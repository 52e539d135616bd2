"""One file as a model's pixels, be it an image or a volume."""

import errno
import io
import math

from search_spaces.common.errors import InputError, StudyStopped, cause_of
from study.data.images import tiff
from study.data.images.decoding import SPACING_CORRECTIONS, Decoded, Decoding, fit, in_levels, is_dicom, shape_of
from study.data.images.files import ImageFile
from study.data.images.owner import Owner


def decode_file(file: ImageFile, decoding: Decoding) -> Decoded:
    """Raises if it cannot. The readers of volumes and of DICOM are slow to import."""
    if decoding.scan:
        from study.data.scans.decoding import decode_scan

        return decode_scan(file, decoding)
    if decoding.slices:
        from study.data.volumes.slices import decode_volume

        return decode_volume(file, decoding)
    raw, corrected = file.read(), SPACING_CORRECTIONS not in decoding.ignores
    image, size = in_levels(raw, decoding)
    owner, spacing = Owner(), None
    if is_dicom(raw):
        from study.data.images import dicom

        header = dicom.header_alone(io.BytesIO(raw))
        owner = dicom.owner_of(header)
        if decoding.reads_spacing:
            spacing = dicom.pixel_spacing(header, corrected=corrected)
    elif decoding.reads_spacing and raw.startswith(tiff.MARKS):
        with tiff.opened(io.BytesIO(raw)) as opened:
            stated = tiff.spacing(opened)
        spacing = stated and stated[:2]
    if not decoding.reads_spacing:
        return Decoded(fit(image, decoding, size), size, owner=owner)
    if not spacing:
        raise ValueError("it states no pixel spacing, or several, and `scale: dicom` needs one")
    width, height = size[0] * spacing[0], size[1] * spacing[1]
    if corrected and spacing[0] != spacing[1] and not decoding.keeps_grid:  # the model's pixels become square
        size = shape_of(width, height)
    return Decoded(fit(image, decoding, size), size, (width, height, math.nan), owner)


def why_unreadable(error: Exception) -> str:
    """What is wrong with a file whose decoding raised this. It raises if the fault is the machine's."""
    if isinstance(error, InputError):  # a package is missing
        raise error
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        raise StudyStopped(
            "memory ran out while images were decoded, one on each core. Free some, or use a machine with more"
        ) from None
    return cause_of(error)
