"""One file as a model's pixels, be it an image or a volume."""

import math

from study.data.images.decoding import Decoded, Decoding, decode, is_dicom
from study.data.images.index import ImageFile


def decode_file(file: ImageFile, decoding: Decoding) -> Decoded:
    """Raises if it cannot. The readers of volumes and of DICOM are slow to import."""
    if decoding.slices:
        from study.data.images.volumes import decode_volume

        return decode_volume(file, decoding)
    raw = file.read()
    pixels, size = decode(raw, decoding)
    if not decoding.reads_spacing:
        return Decoded(pixels, size)
    from study.data.images import dicom

    spacing = is_dicom(raw) and dicom.pixel_spacing(dicom.image_header(raw))
    if not spacing:
        raise ValueError("it states no pixel spacing, which `scale: dicom` needs")
    return Decoded(pixels, size, (size[0] * spacing[0], size[1] * spacing[1], math.nan))
