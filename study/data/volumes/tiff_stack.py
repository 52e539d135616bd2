"""A TIFF file with a page for each slice."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.data.images import tiff
from study.data.images.decoding import NO_DATA, STACK_TAGS, Decoding
from study.data.images.files import ImageFile
from study.data.volumes.volume import Volume, check_claim, in_file_order, refuse_several

# TIFF 6.0's Orientation: whether rows and columns change places, and then whether each of them runs backwards.
_ORIENTATIONS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


def read_tiff_stack(file: ImageFile, decoding: Decoding) -> Volume:
    with file.open() as stream, tiff.opened(stream) as stack:
        page, values = stack.pages.first, _pages(stack, file.size)
        if NO_DATA not in decoding.ignores:
            values = tiff.without_no_data(values, page)
        if STACK_TAGS in decoding.ignores:
            return in_file_order(values)
        if page.photometric == tiff.PALETTE:
            palette = page.colormap.T
            values = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)[values]
        width, height, depth = tiff.spacing(stack) or (1, 1, 1)
        is_stated = tiff.states_all_sides(stack)
        swaps, flips_rows, flips_columns = _ORIENTATIONS.get(page.tags.valueof(tiff.ORIENTATION, 1), (False,) * 3)
    if swaps:
        values, width, height = values.swapaxes(1, 2), height, width
    values = values[:, :: -1 if flips_rows else 1, :: -1 if flips_columns else 1]
    return in_file_order(values, (width, height, depth))._replace(
        inverted=page.photometric == tiff.WHITE_IS_ZERO, states_spacing=is_stated
    )


def _pages(stack: Any, file_bytes: int) -> NDArray[Any]:
    """(pages, rows, columns), and then any colours."""
    page, series = stack.pages.first, stack.series[0]
    if any(len(part.axes.replace("S", "")) > 3 for part in stack.series):
        raise refuse_several(series.axes)
    if len(stack.pages) == 1:  # ImageJ describes only the first page of a large stack
        check_claim(series.shape, file_bytes)
        values = series.asarray()
    else:
        check_claim((len(stack.pages), *page.shape), file_bytes)
        values = stack.asarray(key=range(len(stack.pages)))
    samples = page.samplesperpixel
    is_colour = page.photometric == tiff.RGB or (page.photometric == tiff.YCBCR and page.compression == tiff.JPEG)
    is_grey = page.photometric in (tiff.WHITE_IS_ZERO, tiff.BLACK_IS_ZERO, tiff.PALETTE)
    if values.ndim != (3 if samples == 1 else 4) or not (is_colour or is_grey):
        raise ValueError("it is not a stack of grey or RGB pages")
    if samples == 1:
        return values.astype(np.uint8) if values.dtype == bool else values
    if page.axes.startswith("S"):
        values = np.moveaxis(values, 1, -1)
    if samples < 3 and not any(page.extrasamples):
        raise ValueError(f"it holds {samples} channels that are not RGB; save those that you mean as grey or RGB")
    return values[..., :3] if samples >= 3 else values[..., 0]
