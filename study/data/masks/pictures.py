"""One picture of a mask as a code for each pixel, and what its codes look like."""

import io
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import ndimage

from analysis.masks.overlap import connected_parts
from search_spaces.geometry import WHITE
from search_spaces.mask_coding import COLOUR, PREDICTED_BY_US, channels_of, colour_code
from study.data.images.pixels import check_frames, check_size

Codes = NDArray[np.int32]

ORIENTATION = 0x0112  # EXIF's tag
MOST_SURVEYED = 300  # codes of one file, the commonest
MOST_LESIONS_CHECKED = 8
FLAT = 10  # grey levels


@dataclass(frozen=True)
class Picture:
    codes: Codes  # places in the palette, if it has one
    palette: dict[int, int]  # the colour of each place that is used
    is_lossy: bool
    was_turned: bool  # by its own EXIF tag
    is_ours: bool = False  # `study predict` wrote it

    def in_colours(self) -> Codes:
        if not self.palette:
            return self.codes
        colours = np.zeros(256, np.int32)
        colours[list(self.palette)] = list(self.palette.values())
        return colours[self.codes]


def read_picture(raw: bytes) -> Picture:
    """Raises if it cannot."""
    try:
        image = Image.open(io.BytesIO(raw), formats=("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP"))
    except Image.UnidentifiedImageError:
        raise ValueError("it is not a PNG, JPEG, TIFF, BMP, GIF or WebP picture") from None
    check_size(*image.size)
    check_frames(getattr(image, "n_frames", 1))
    is_lossy = image.format in ("JPEG", "MPO") or (image.format == "WEBP" and b"VP8L" not in raw[:64])
    is_lossy |= "jpeg" in str(image.info.get("compression"))
    was_turned = image.getexif().get(ORIENTATION, 1) != 1
    is_ours = image.info.get("Software") == PREDICTED_BY_US
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "P":
        codes = np.asarray(image).astype(np.int32)
        colours = np.zeros((256, 3), int)
        listed = np.reshape(image.getpalette() or [], (-1, 3))
        colours[: len(listed)] = listed
        used = np.flatnonzero(np.bincount(codes.ravel())).tolist()
        return Picture(
            codes, {place: colour_code(*colours[place].tolist()) for place in used}, is_lossy, was_turned, is_ours
        )
    return Picture(_codes(image), {}, is_lossy, was_turned, is_ours)


def _codes(image: Image.Image) -> Codes:
    if image.mode in ("1", "L"):
        return np.asarray(image.convert("L")).astype(np.int32)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        if not (np.isfinite(values).all() and np.abs(values).max() < COLOUR):
            raise ValueError("its values are too large, or no numbers")
        is_share = image.mode == "F" and (values % 1).any() and values.max() <= 1
        if is_share:
            raise ValueError("it holds probabilities; save them as a mask of whole numbers")
        return np.rint(values).astype(np.int32)
    red, green, blue, alpha = np.moveaxis(np.asarray(image.convert("RGBA")).astype(np.int32), 2, 0)
    codes = np.where((red == green) & (green == blue), red, COLOUR + (red << 16) + (green << 8) + blue)
    if alpha.min() == alpha.max():
        return codes * (alpha.max() > 0 or codes.min() < codes.max())
    is_painted = 2 * alpha > alpha.max()
    return np.where(is_painted, codes if codes[is_painted].any() else WHITE, 0).astype(np.int32)


class Tally(NamedTuple):
    """Of one code."""

    pixels: int
    inner: int  # those whose four neighbours have it too
    on_border: int
    flat: int  # those whose four neighbours have nearly its colour


@dataclass(frozen=True)
class Survey:
    tallies: dict[int, Tally]
    palette: dict[int, int]
    is_lossy: bool
    numbers_parts: bool  # its codes are 1, 2, 3 and so on, and each is one connected part
    parts_touch: bool
    is_ours: bool


def survey(picture: Picture) -> Survey:
    codes = picture.codes
    distinct, places = np.unique(codes, return_inverse=True)
    colours = np.array([channels_of(picture.palette.get(code, code)) for code in distinct.tolist()], np.int32)
    channels = colours.T[:1] if (colours == colours[:, :1]).all() else colours.T
    is_inner = _is_like_its_neighbours(codes, 0)
    is_flat = np.all([_is_like_its_neighbours(channel[places], FLAT) for channel in channels], axis=0)
    border = np.concatenate([places[0], places[-1], places[:, 0], places[:, -1]])
    columns = [
        np.bincount(own.ravel(), minlength=len(distinct)) for own in (places, places[is_inner], border, places[is_flat])
    ]
    commonest = np.argsort(-columns[0], kind="stable")[:MOST_SURVEYED]
    tallies = {int(distinct[place]): Tally(*(int(own[place]) for own in columns)) for place in commonest}
    numbers = distinct[distinct != 0]
    numbers_parts = np.array_equal(numbers, np.arange(1, len(numbers) + 1)) and all(
        connected_parts(codes == number)[1] == 1 for number in numbers[:MOST_LESIONS_CHECKED]
    )
    parts_touch = bool(numbers_parts and len(numbers) > 1 and connected_parts(codes != 0)[1] < len(numbers))
    return Survey(tallies, picture.palette, picture.is_lossy, numbers_parts, parts_touch, picture.is_ours)


def _is_like_its_neighbours(codes: Codes, within: int) -> NDArray[np.bool_]:
    padded = np.pad(codes, 1, mode="edge")
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    return np.all([np.abs(codes - own) <= within for own in neighbours], axis=0)


def distances(codes: NDArray[np.integer], anchors: list[int]) -> NDArray[np.float64]:
    """(codes, anchors): between their colours, in grey levels."""
    own, others = (np.array([channels_of(int(code)) for code in listed], float) for listed in (codes, anchors))
    return np.sqrt(((own[:, None] - others) ** 2).mean(axis=2))


def nearest_anchor(codes: Codes, anchors: list[int]) -> NDArray[np.intp]:
    """Each pixel's place among the anchors.

    A smooth edge between two of them passes through the values of those between. So where two fill the
    neighbourhood, a pixel goes to one of those.
    """
    distinct, places = np.unique(codes, return_inverse=True)
    by_code = distances(distinct, anchors)
    nearest = by_code.argmin(axis=1)[places]
    if len(anchors) < 3:
        return nearest
    is_solid = ndimage.minimum_filter(nearest, 3) == ndimage.maximum_filter(nearest, 3)
    is_near = np.stack([ndimage.maximum_filter(is_solid & (nearest == own), 7) for own in range(len(anchors))], axis=2)
    between = (is_near.sum(axis=2) >= 2) & ~is_solid
    nearest[between] = np.where(is_near[between], by_code[places[between]], np.inf).argmin(axis=1)
    return nearest
