"""One case's drawings as its true masks, on the grid of its upright image."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from analysis.masks.planes import ABSENT, MOST_VALUES, PRESENT, UNKNOWN, by_structure
from search_spaces.common.errors import InputError, cause_of
from search_spaces.mask_coding import BACKGROUND, UNJUDGED, MaskCoding, code_name
from study.data.images.files import ImageFile
from study.data.masks.dicom_seg import read_segments
from study.data.masks.finding import Drawing
from study.data.masks.pictures import ORIENTATION, Codes, nearest_anchor, read_picture
from study.data.masks.polygons import Outlines, Size
from study.data.masks.volumes import count_codes, on_grid, read_mask_volume, segment_on_grid
from study.data.volumes.grid import Grid


def orientation_of(image: ImageFile | None) -> int:
    """Its EXIF tag, which is 1 if it is stored upright."""
    with suppress(Exception):  # DICOM has none
        if image:
            with image.open() as stream, Image.open(stream, formats=("JPEG", "PNG", "WEBP", "TIFF")) as opened:
                may_have_one = opened.format == "TIFF" or "exif" in opened.info  # else a PNG would be decoded
                return opened.getexif().get(ORIENTATION, 1) if may_have_one else 1
    return 1


def _upright(plane: NDArray[np.int8], size: Size, orientation: int) -> NDArray[np.int8]:
    """A mask that has no EXIF tag was drawn on its image either as that is stored or as it is shown."""
    own = plane.shape[1], plane.shape[0]
    swaps_sides = orientation in (5, 6, 7, 8) and size[0] != size[1]
    if swaps_sides and own == size[::-1]:
        picture = Image.fromarray(plane.view(np.uint8))
        picture.getexif()[ORIENTATION] = orientation
        return np.asarray(ImageOps.exif_transpose(picture)).view(np.int8)
    if own != size:
        raise ValueError(
            f"it has {own[0]} x {own[1]} pixels and its image {size[0]} x {size[1]}, so it may be resized, turned, or "
            "cropped to its structure; save it at its image's size"
        )
    if 1 < orientation <= 8 and not swaps_sides:
        raise ValueError(
            "an EXIF tag turns its image and not it, so it may have been drawn either way up; save the image without "
            "the tag, the way up that its mask has it"
        )
    return plane


def _meanings(codes: Codes, coding: MaskCoding) -> NDArray[np.int8]:
    if coding.is_noisy:
        return np.array(list(coding.meanings.values()), np.int8)[nearest_anchor(codes, list(coding.meanings))]
    distinct, places = np.unique(codes, return_inverse=True)
    return np.array([_meaning(code, coding) for code in distinct.tolist()], np.int8)[places]


def _meaning(code: int, coding: MaskCoding) -> int:
    meaning = coding.meanings.get(code, coding.others)
    if meaning is None:
        raise ValueError(f"its value {code_name(code)} is no structure's; name it in classes")
    return meaning


def _of_picture(drawing: Drawing, size: Size | None, orientation: int, coding: MaskCoding) -> NDArray[np.int8]:
    """(structures, height, width)"""
    picture = read_picture(drawing.file.read())
    meanings = _meanings(picture.codes if coding.palette else picture.in_colours(), coding)
    if size:
        meanings = _upright(meanings, size, 1 if picture.was_turned else orientation)
    _check_size(meanings.size, coding)
    return _as_planes(meanings, drawing, coding)


def _of_volume(drawing: Drawing, scan: Grid, form: str | None, coding: MaskCoding) -> NDArray[np.int8]:
    """(structures, depth, height, width)"""
    _check_size(math.prod(scan.shape), coding)
    if drawing.segments is not None:
        planes = np.zeros((len(coding.structures), *scan.shape), np.int8)
        for label, mask, own in read_segments(drawing.file):
            _paint(planes, coding.labels[label], segment_on_grid(mask, own, scan))
        return planes
    codes = on_grid(read_mask_volume(drawing.file, form), scan)
    by_code, meanings = np.zeros(2**16, np.int8), np.empty(codes.shape, np.int8)
    for code in count_codes(codes):
        by_code[code] = _meaning(code, coding)
    for level, plane in enumerate(codes):
        meanings[level] = by_code[plane]
    return _as_planes(meanings, drawing, coding)


def _paint(planes: NDArray[np.int8], meaning: int, mask: NDArray[np.bool_]) -> None:
    if meaning >= 0:
        planes[meaning, mask] = PRESENT
    elif meaning == UNJUDGED:
        planes[:, mask] = UNKNOWN


def _as_planes(meanings: NDArray[np.int8], drawing: Drawing, coding: MaskCoding) -> NDArray[np.int8]:
    structures = by_structure(np.arange(len(coding.structures), dtype=np.int8), meanings[None])
    if not coding.labels:
        planes = (meanings == structures).view(np.int8)
        _paint(planes, UNJUDGED, meanings == UNJUDGED)
        return planes
    own = coding.labels[drawing.label]
    if own == UNJUDGED:
        return np.broadcast_to(
            np.where(meanings == BACKGROUND, np.int8(ABSENT), UNKNOWN), (len(structures), *meanings.shape)
        )
    return np.where(meanings == UNJUDGED, np.int8(UNKNOWN), meanings >= 0) * (structures == own)


def _of_outlines(outlines: Outlines, size: Size | None, orientation: int, coding: MaskCoding) -> NDArray[np.int8]:
    drawn_on = outlines.size or size
    if drawn_on is None:
        raise ValueError("it does not state its image's size")
    _check_size(drawn_on[0] * drawn_on[1], coding)
    planes = np.zeros((len(coding.structures), drawn_on[1], drawn_on[0]), np.int8)
    for label, entry in outlines.shapes:
        _paint(planes, coding.labels[label], outlines.drawn(entry, drawn_on))
    if size is None:
        return planes
    return np.stack([_upright(plane, size, orientation if outlines.is_coco else 1) for plane in planes])


def _check_size(pixels: int, coding: MaskCoding) -> None:
    if pixels * len(coding.structures) * coding.readers > MOST_VALUES:
        raise ValueError(f"its readers, structures and pixels come to more than the limit of {MOST_VALUES:,} values")


def decode_case(
    drawings: Sequence[Drawing],
    place: Size | Grid | None,
    image: ImageFile | None,
    coding: MaskCoding,
    readers: Sequence[str],
    form: str | None = None,
) -> NDArray[np.int8]:
    """(readers, structures, ...). What has no file is empty, and a reader's files are joined.

    `place` is the upright image's size or the scan's grid. Without one, the first drawing's size holds. `form` is the
    spec's orientation. It raises a ValueError that names the file.
    """
    by_reader: dict[str, NDArray[np.int8]] = {}
    orientation = 1 if isinstance(place, Grid) else orientation_of(image)
    for drawing in drawings:
        try:
            if isinstance(place, Grid):
                planes = _of_volume(drawing, place, form, coding)
            elif drawing.outlines:
                planes = _of_outlines(drawing.outlines, place, orientation, coding)
            else:
                planes = _of_picture(drawing, place, orientation, coding)
        except (MemoryError, InputError):
            raise
        except Exception as error:  # each format's decoder has errors of its own
            raise ValueError(f"{drawing.file.name}: {cause_of(error)}") from None
        place = place or (planes.shape[2], planes.shape[1])
        if drawing.reader in by_reader:
            earlier = by_reader[drawing.reader]
            planes = np.where((earlier == PRESENT) | (planes == PRESENT), np.int8(PRESENT), np.minimum(earlier, planes))
        by_reader[drawing.reader] = planes
    assert place is not None
    empty = np.zeros((len(coding.structures), *(place.shape if isinstance(place, Grid) else place[::-1])), np.int8)
    return np.stack([by_reader.get(reader, empty) for reader in readers])
