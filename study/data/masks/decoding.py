"""One case's drawings as its true masks, on the grid of its upright image."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from analysis.masks.planes import ABSENT, PRESENT, UNKNOWN
from search_spaces.common.errors import cause_of
from search_spaces.mask_coding import BACKGROUND, UNJUDGED, MaskCoding, code_name
from study.data.images.files import ImageFile
from study.data.masks.finding import Drawing
from study.data.masks.pictures import ORIENTATION, Codes, nearest_anchor, read_picture
from study.data.masks.polygons import Outlines, Size

MOST_VALUES = 2**30  # of one case: readers x structures x pixels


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
    meanings = [coding.meanings.get(code, coding.others) for code in distinct.tolist()]
    if None in meanings:
        raise ValueError(f"its value {code_name(distinct[meanings.index(None)])} is no structure's; name it in classes")
    return np.array(meanings, np.int8)[places]


def _of_picture(drawing: Drawing, size: Size | None, orientation: int, coding: MaskCoding) -> NDArray[np.int8]:
    """(structures, height, width)"""
    picture = read_picture(drawing.file.read())
    meanings = _meanings(picture.codes if coding.palette else picture.in_colours(), coding)
    if size:
        meanings = _upright(meanings, size, 1 if picture.was_turned else orientation)
    _check_size(meanings.size, coding)
    structures = np.arange(len(coding.structures))[:, None, None]
    if not coding.labels:
        return np.where(meanings == UNJUDGED, np.int8(UNKNOWN), meanings == structures)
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
        meaning = coding.labels[label]
        if meaning >= 0:
            planes[meaning, outlines.drawn(entry, drawn_on)] = PRESENT
        elif meaning == UNJUDGED:
            planes[:, outlines.drawn(entry, drawn_on)] = UNKNOWN
    if size is None:
        return planes
    return np.stack([_upright(plane, size, orientation if outlines.is_coco else 1) for plane in planes])


def _check_size(pixels: int, coding: MaskCoding) -> None:
    if pixels * len(coding.structures) * coding.readers > MOST_VALUES:
        raise ValueError(f"its readers, structures and pixels come to more than the limit of {MOST_VALUES:,} values")


def decode_case(
    drawings: Sequence[Drawing], size: Size | None, orientation: int, coding: MaskCoding, readers: Sequence[str]
) -> NDArray[np.int8]:
    """(readers, structures, height, width). What has no file is empty, and a reader's files are joined.

    Without a `size`, that of the first drawing holds. It raises a ValueError that names the file.
    """
    by_reader: dict[str, NDArray[np.int8]] = {}
    for drawing in drawings:
        try:
            if drawing.outlines:
                planes = _of_outlines(drawing.outlines, size, orientation, coding)
            else:
                planes = _of_picture(drawing, size, orientation, coding)
        except MemoryError:
            raise
        except Exception as error:  # each format's decoder has errors of its own
            raise ValueError(f"{drawing.file.name}: {cause_of(error)}") from None
        size = size or (planes.shape[2], planes.shape[1])
        earlier = by_reader.get(drawing.reader, planes)
        is_present = (earlier == PRESENT) | (planes == PRESENT)
        by_reader[drawing.reader] = np.where(is_present, np.int8(PRESENT), np.minimum(earlier, planes))
    assert size is not None
    empty = np.zeros((len(coding.structures), size[1], size[0]), np.int8)
    return np.stack([by_reader.get(reader, empty) for reader in readers])
