"""Image files of many kinds, as bytes."""

import io

import numpy as np
import pydicom
from PIL import Image


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(buffer, kind, **options)
    return buffer.getvalue()


def dicom(values, photometric="MONOCHROME2", compression=None, **tags):
    header = pydicom.Dataset()
    header.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    header.set_pixel_data(values.astype(np.uint16), photometric, 12)
    header.update(tags)
    if compression:
        header.compress(compression)
    buffer = io.BytesIO()
    header.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()
