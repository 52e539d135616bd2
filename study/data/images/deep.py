"""PNG and TIFF samples that Pillow would cut to 8 bits, wrap or refuse: deep colour, signed, 32-bit and floating."""

import io
import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from study.data.images.pixels import check_frames, check_size, flattened, to_image, windowed

_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_ORIENTATION = 274


def read_deep(raw: bytes, window: tuple[float, float] | None, offset: float) -> Image.Image | None:
    """The upright image, or None for a file that Pillow reads whole."""
    if raw.startswith(b"\x89PNG") and raw[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06"):  # 16 bits, several samples
        import imagecodecs

        header = Image.open(io.BytesIO(raw), formats=["PNG"])
        check_size(*header.size)
        image = _to_8_bits(imagecodecs.png_decode(raw), 1 if raw[25] == 4 else 3, True, window, offset)
        return _upright(image, header.getexif().get(_ORIENTATION, 1))
    if not raw.startswith(_TIFF_MARKS):
        return None
    import tifffile

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it logs what it also raises
    with tifffile.TiffFile(io.BytesIO(raw)) as file:
        page = file.pages.first
        if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or page.dtype in (np.uint8, np.bool_):
            return None
        check_size(page.imagewidth, page.imagelength)
        check_frames(len(file.pages) * page.imagedepth)
        values = np.moveaxis(page.asarray(), 0, -1) if page.axes.startswith("S") else np.atleast_3d(page.asarray())
        colours, has_alpha = 3 if page.photometric == _RGB else 1, any(page.extrasamples)
        if colours == 1 and values.shape[2] > 1 and not has_alpha:
            raise ValueError(
                f"it holds {values.shape[2]} channels that are not RGB; save those that you mean as grey or RGB"
            )
        image = _to_8_bits(values, colours, has_alpha, window, offset)
        return _upright(
            ImageOps.invert(image) if page.photometric == _WHITE_IS_ZERO else image, page.tags.valueof(_ORIENTATION, 1)
        )


def _to_8_bits(
    samples: NDArray[Any], colours: int, has_alpha: bool, window: tuple[float, float] | None, offset: float
) -> Image.Image:
    """`samples` is (height, width, channels), with any alpha after the colours."""
    values = samples[..., :3] if colours == 3 else samples[..., 0]
    if window is None and samples.shape[2] > 1 and values.dtype == np.uint16 and values.max() >= 2**12:
        image = to_image((values >> 8).astype(np.uint8))  # a photograph that uses its 16 bits keeps its brightness
    else:
        image = to_image(windowed(values + np.float64(offset) if offset else values, window))
    if has_alpha and samples.shape[2] > colours:
        opaque = np.iinfo(samples.dtype).max if samples.dtype.kind in "iu" else 1
        image.putalpha(to_image(windowed(samples[..., colours], (0, opaque))))
    return flattened(image)


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    image.getexif()[_ORIENTATION] = int(orientation)
    return ImageOps.exif_transpose(image)
