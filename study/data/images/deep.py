"""PNG and TIFF samples that Pillow would cut to 8 bits, wrap or refuse: deep colour, signed, 32-bit and floating."""

import io
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from search_spaces.geometry import WHITE
from study.data.images import tiff
from study.data.images.pixels import check_frames, check_size, flattened, to_image, valid_values, windowed

Window = tuple[float, float]


class DeepImage(NamedTuple):
    values: NDArray[Any]  # (height, width), and then any colours. No data is NaN.
    alpha: NDArray[Any] | None
    orientation: int
    inverted: bool = False

    @property
    def is_photograph(self) -> bool:
        """It has several channels and uses their 16 bits, so its values are brightnesses."""
        has_channels = self.values.ndim == 3 or self.alpha is not None
        return bool(has_channels and self.values.dtype == np.uint16 and self.values.max() >= 2**12)

    def in_levels(self, window: Window | None, offset: float, without_fill: bool, deep: bool = False) -> Image.Image:
        """Upright. Without a window, it gets its own range."""
        values, absent = self.values + np.float64(offset) if offset else self.values, np.isnan(self.values)
        if window is None and self.is_photograph:
            image = to_image((self.values >> 8).astype(np.uint8))
        else:
            inside = valid_values(values, without_fill and window is None)
            if not len(inside):
                raise ValueError("it has no pixel with a value")
            if len(inside) < values.size:
                values = np.where(absent, inside.min(), values).clip(inside.min(), inside.max())
            image = to_image(windowed(values, window), deep and self.alpha is None)
        if self.alpha is not None:
            opaque = np.iinfo(self.alpha.dtype).max if self.alpha.dtype.kind in "iu" else 1
            image.putalpha(to_image(windowed(self.alpha, (0, opaque))))
        image = image if image.mode == "F" else flattened(image)
        if self.inverted:
            image = image.point(lambda level: WHITE - level)
        image.paste(0, mask=Image.fromarray(absent if absent.ndim == 2 else absent.all(axis=2)))
        image.getexif()[tiff.ORIENTATION] = int(self.orientation)
        return ImageOps.exif_transpose(image)


def read_deep(raw: bytes, reads_no_data: bool = True) -> DeepImage | None:
    """None for a file that Pillow reads whole."""
    if raw.startswith(b"\x89PNG") and raw[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06"):  # 16 bits, several samples
        import imagecodecs

        header = Image.open(io.BytesIO(raw), formats=["PNG"])
        check_size(*header.size)
        values, alpha = _colours_and_alpha(imagecodecs.png_decode(raw), 1 if raw[25] == 4 else 3, has_alpha=True)
        return DeepImage(values, alpha, header.getexif().get(tiff.ORIENTATION, 1))
    if not raw.startswith(tiff.MARKS):
        return None
    with tiff.opened(io.BytesIO(raw)) as file:
        page = file.pages.first
        is_plain = page.photometric in (tiff.WHITE_IS_ZERO, tiff.BLACK_IS_ZERO, tiff.RGB)
        if not is_plain or page.dtype in (np.uint8, np.bool_):
            return None
        check_size(page.imagewidth, page.imagelength)
        check_frames(tiff.frames(file) * page.imagedepth)
        samples = np.moveaxis(page.asarray(), 0, -1) if page.axes.startswith("S") else np.atleast_3d(page.asarray())
        colours, has_alpha = 3 if page.photometric == tiff.RGB else 1, any(page.extrasamples)
        if colours == 1 and samples.shape[2] > 1 and not has_alpha:
            raise ValueError(
                f"it holds {samples.shape[2]} channels that are not RGB; save those that you mean as grey or RGB"
            )
        values, alpha = _colours_and_alpha(samples, colours, has_alpha)
        if reads_no_data:
            values = tiff.without_no_data(values, page)
        return DeepImage(values, alpha, page.tags.valueof(tiff.ORIENTATION, 1), page.photometric == tiff.WHITE_IS_ZERO)


def _colours_and_alpha(samples: NDArray[Any], colours: int, has_alpha: bool) -> tuple[NDArray[Any], Any]:
    """`samples` is (height, width, channels), with any alpha after the colours."""
    alpha = samples[..., colours] if has_alpha and samples.shape[2] > colours else None
    return samples[..., :3] if colours == 3 else samples[..., 0], alpha
