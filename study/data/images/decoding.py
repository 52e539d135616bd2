"""From the bytes of one image file to the pixels that a model sees."""

import io
import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from search_spaces.geometry import DEEP_TYPE, PIXEL_TYPE, WHITE, Geometry, padded_box
from study.data.images import tiff
from study.data.images.deep import DeepImage, read_deep
from study.data.images.owner import Owner
from study.data.images.pixels import MAX_PIXELS, check_frames, check_size, flattened, to_image, windowed

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP")
_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")

PLAIN_RANGES = ((0, 1), (0, WHITE))  # of arrays whose values are pixels, and no measurements
Pixels = NDArray[Any]
# The version of the rules by which files are read. It is raised whenever some file gives other pixels, or a folder
# other rows. That renews the cache.
READING = 4
# What a file may state, and a model may have been trained without: a value for no data; the colours, direction and
# spacing of a stack of frames; and what corrects a pixel's spacing, such as a magnification.
NO_DATA, STACK_TAGS, SPACING_CORRECTIONS = "no data", "stack tags", "spacing corrections"
# Pillow warns from 89 million pixels on; the limit that is stated and enforced is the one above.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class ScanFormat:
    """How a whole volume becomes a model's example. Until that is planned, it gives only a picture of its middle."""

    geometry: Geometry | None = None
    windows: tuple[tuple[float, float] | None, ...] = ()  # of each channel. None goes by the scan's own values.
    sequences: tuple[str, ...] = ()  # the channels' names, if their files had some
    are_ct: tuple[bool, ...] = ()  # of each channel
    needs_spacing: bool = False  # the training files state theirs

    def in_words(self) -> str:
        geometry = self.geometry
        assert geometry is not None
        sides, voxel = (" x ".join(f"{side:g}" for side in own[::-1]) for own in (geometry.frame, geometry.spacing))
        how = f"patches of {sides}" if geometry.patching else f"a frame of {sides}"
        ranges = ["{:g} to {:g}".format(*window) if window else "each scan's own z-scores" for window in self.windows]
        values = [f"{name}: {own}" for name, own in zip(self.sequences, ranges, strict=False)] or list(
            dict.fromkeys(ranges)
        )
        channels = f"{geometry.channels} channels, " if geometry.channels > 1 else ""
        return f"{channels}voxels of {voxel} mm, {how}, values as {', '.join(values)}"


@dataclass(frozen=True)
class Decoding:
    """`window` is the range of values that is spread over black to white, after `offset` is added to them."""

    height: int
    width: int
    resize: str = "stretch"
    channels: int | None = None  # None keeps grey images grey
    window: tuple[float, float] | None = None
    offset: float = 0.0
    array_range: tuple[float, float] | None = None  # the window of arrays that are not bytes, if `window` is None
    slices: int = 0  # taken from each file, if the files are volumes
    reads_spacing: bool = False  # from the images' headers
    measured_window: tuple[float, float] | None = None  # of CT and of deep PNG and TIFF files, if `window` is None
    orientation: str | None = None  # the one of a NIfTI header's two that holds. With None, a doubt is reported.
    ignores: tuple[str, ...] = ()
    keeps_grid: bool = False  # of a file whose pixels are not square, as its masks lie on that
    deep: bool = False  # grey files of over 8 bits keep their fractions of a level
    scan: ScanFormat | None = None  # if the files are read as whole volumes

    @property
    def dtype(self) -> type:
        return DEEP_TYPE if self.deep else PIXEL_TYPE

    def placement(self, sizes: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """(scale, shift): a pixel position times scale, plus shift, is its share of the model's frame.

        `sizes` is (rows, 2), width then height; both results are (rows, 4), to suit boxes.
        """
        frame = np.array([self.width, self.height])
        inner = np.broadcast_to(frame, sizes.shape)
        if self.resize == "pad":
            inner = np.maximum(np.round(sizes * (frame / sizes).min(axis=1, keepdims=True)), 1)
        return np.tile(inner / sizes / frame, 2), np.tile((frame - inner) // 2 / frame, 2)

    def content(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        """The left, top, width and height of an image of this size in the frame."""
        if self.resize != "pad":
            return 0, 0, self.width, self.height
        return padded_box((self.width, self.height), size)


class Decoded(NamedTuple):
    pixels: NDArray[Any]  # (channels, height, width), with any slices stacked along the height axis
    size: tuple[int, int]  # the upright image's own width and height
    extent: tuple[float, float, float] = (math.nan, math.nan, math.nan)  # width, height and depth in millimetres
    owner: Owner = Owner()
    doubt: str = ""  # about its orientation
    scan: Any = None  # a whole volume's `ScanFile`


def shape_of(width: float, height: float) -> tuple[int, int]:
    """A size in pixels that has these proportions."""
    longest = max(width, height)
    return round(1000 * width / longest) or 1, round(1000 * height / longest) or 1


def is_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM" or head[:2] in (b"\x08\x00", b"\x02\x00")  # old files have no preamble


def is_image(head: bytes) -> bool:
    """By a file's first 132 bytes."""
    marks = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"II*\0", b"MM\0*")
    return head.startswith(marks) or head[8:12] == b"WEBP" or head[128:132] == b"DICM"


def decode(raw: bytes, decoding: Decoding) -> tuple[Pixels, tuple[int, int]]:
    """(channels, height, width) pixels, and the upright image's own width and height. Raises if it cannot."""
    image, size = in_levels(raw, decoding)
    return fit(image, decoding, size), size


def in_levels(raw: bytes, decoding: Decoding) -> tuple[Image.Image, tuple[int, int]]:
    """The upright image from 0 to WHITE, which may have been decoded smaller, and its own width and height."""
    if not raw:
        raise ValueError("the file is empty")
    if is_dicom(raw):
        from study.data.images.dicom import read_dicom  # deferred, as pydicom is slow to import

        image = read_dicom(raw, decoding.window, decoding.measured_window, decoding.deep)
        return image, image.size
    try:
        deep = read_deep(raw, NO_DATA not in decoding.ignores)
        if deep:
            window = decoding.window or decoding.measured_window
            image = deep.in_levels(window, decoding.offset, NO_DATA not in decoding.ignores, decoding.deep)
            return image, image.size
        image = Image.open(io.BytesIO(raw), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise ValueError("it is not a PNG, JPEG, TIFF or DICOM image") from None
    except Image.DecompressionBombError:
        raise ValueError(f"it is past the limit of {MAX_PIXELS:,} pixels") from None
    check_size(*image.size)
    if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
        with tiff.opened(io.BytesIO(raw)) as file:
            check_frames(tiff.frames(file))
    elif image.format != "MPO":  # a camera's JPEG with a preview inside
        check_frames(getattr(image, "n_frames", 1))
    size, turned = image.size, image.format != "TIFF" and image.getexif().get(0x0112, 1) in (5, 6, 7, 8)
    side = 2 * max(decoding.width, decoding.height)
    image.draft(None, (side, side))  # JPEG can decode at a half, a quarter or an eighth of its size
    ImageOps.exif_transpose(image, in_place=True)
    if image.format == "TIFF":  # Pillow has turned it already
        size = image.size
    elif turned:
        size = (size[1], size[0])
    if image.mode in _DEEP_MODES:
        window = decoding.window or decoding.measured_window
    else:
        image, window = flattened(image), decoding.window
    if window or image.mode in _DEEP_MODES:
        image = to_image(
            windowed(np.asarray(image) + np.float32(decoding.offset), window),
            decoding.deep and image.mode in _DEEP_MODES,
        )
    return image, size


def deep_image(raw: bytes) -> DeepImage | None:
    """Of a PNG or TIFF file that has more than 8 bits."""
    deep = read_deep(raw)
    if deep:
        return deep
    image = Image.open(io.BytesIO(raw), formats=_FORMATS)
    check_size(*image.size)
    return DeepImage(np.asarray(image), None, 1) if image.mode in _DEEP_MODES else None


def array_range(array: NDArray[Any]) -> tuple[float, float] | None:
    """The window of images that are not bytes: 0..1 or 0..255 if they about keep to that, and else their own range."""
    if array.ndim == 2 or array.dtype == PIXEL_TYPE:
        return None
    low, high = float(np.nanmin(array)), float(np.nanmax(array))
    for _, top in PLAIN_RANGES:
        if high > top / 4 and _keeps_to(low, high, top):
            return 0, top
    return low, high


def _array_window(values: NDArray[Any], known: tuple[float, float] | None) -> tuple[float, float]:
    """For one image that is not bytes. `known` is the range of the study's own arrays, if it had such arrays."""
    if known and tuple(known) not in PLAIN_RANGES:
        return known
    if known:
        tops = [known[1]]
    elif values.dtype.kind in "iu":
        tops = [WHITE]
    else:
        tops = [1, WHITE]
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    for top in tops:
        if _keeps_to(low, high, top):
            return 0, top
    scales = " or ".join(f"0 to {top:g}" for top in tops)
    raise ValueError(f"its values run from {low:g} to {high:g}; give bytes, or values of {scales}")


def _keeps_to(low: float, high: float, top: float) -> bool:
    """Resampling overshoots a little. What is not a number passes, to be named by `windowed`."""
    return not (low < -top / 4 or high > 1.25 * top)


def decode_array(values: NDArray[Any], decoding: Decoding) -> tuple[NDArray[Any], tuple[int, int]]:
    """As `decode`, for one (C, H, W) image of any type, or one feature vector, which becomes (D, 1, 1)."""
    if values.ndim == 1:
        values = values.astype(np.float32)
        if not np.isfinite(values).all():
            raise ValueError("it has values that are not finite numbers")
        return values[:, None, None], (1, 1)
    size = (values.shape[2], values.shape[1])
    if values.dtype != PIXEL_TYPE or decoding.window:
        values = windowed(values, decoding.window or _array_window(values, decoding.array_range))
    elif values.shape == (decoding.channels or len(values), decoding.height, decoding.width):
        return values.astype(decoding.dtype, copy=False), size
    return fit(to_image(values[0] if len(values) == 1 else values.transpose(1, 2, 0), decoding.deep), decoding), size


def fit(image: Image.Image, decoding: Decoding, size: tuple[int, int] | None = None) -> Pixels:
    """Stretch or pad a grey or RGB image to the model's frame. `size` is its own, if it was decoded smaller."""
    frame = (decoding.width, decoding.height)
    if decoding.resize == "pad":
        left, top, width, height = decoding.content(size or image.size)
        padded = Image.new(image.mode, frame)
        padded.paste(image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3.0), (left, top))
        image = padded
    else:
        image = image.resize(frame, Image.Resampling.BILINEAR, reducing_gap=3.0)
    if decoding.channels and image.mode != "F":
        image = image.convert("L" if decoding.channels == 1 else "RGB")
    pixels: Pixels = np.asarray(image).astype(decoding.dtype, copy=False)
    if pixels.ndim == 2:
        return np.repeat(pixels[None], decoding.channels or 1, axis=0)
    grey = decoding.channels is None and (pixels[..., :1] == pixels).all()
    return pixels.transpose(2, 0, 1)[: 1 if grey else 3]
