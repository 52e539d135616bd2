"""How a study's files become pixels, settled from what they hold; and how another set's follow."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from analysis.predictions import Integers
from search_spaces.common.errors import InputError
from search_spaces.data_schema import Data, Source
from search_spaces.geometry import PIXEL_TYPE, WHITE
from study.data.cache import DecodedRows
from study.data.images.decoding import PLAIN_RANGES, Decoding, array_range
from study.data.inspection import Inspection
from study.data.row_loader import RowLoader
from study.data.scans.files import first_reading
from study.data.survey import HOUNSFIELD_WINDOW, FileValues, Window, are_deep, common_window
from study.data.tables.table import Texts, texts
from study.data.volumes.volume import ALIKE, NO_ORIENTATION

DEFAULT_SIZE = 64
LEAST_OVERLAP = 1 / 8  # of the wider of a window and the range of a set's values
FAT = -100  # in Hounsfield units


def own_decoding(data: Data, loader: RowLoader, parts: Texts | None) -> Decoding:
    """Arrays keep their size unless the spec gives one, and feature vectors have none."""
    listing, inspection = loader.listing, loader.inspection
    if data.spacing:
        return first_reading(data.orientation)
    size, values, measured, deep = data.size or DEFAULT_SIZE, None, None, False
    if isinstance(listing.images, np.ndarray):
        size = 1 if listing.holds_vectors else data.size or listing.images.shape[2:]
        values = array_range(listing.images)
    elif not (data.window and data.slices):
        surveyed = loader.survey(bool(data.slices), True if parts is None or all(parts == "test") else parts != "test")
        measured = None if data.window else _measured_window(surveyed, listing.offset, data, inspection)
        deep = are_deep(surveyed, data.window or measured)
    common = measured or (None if values in PLAIN_RANGES else values)
    if common and not data.window:
        text = "All images get one window, from {:g} to {:g}".format(*common)
        inspection.say(text, "A narrower data.window shows finer differences.")
    height, width = np.broadcast_to(size, 2).tolist()
    return Decoding(
        height,
        width,
        resize="pad" if data.is_length else data.resize,  # stretching would make a length depend on its direction
        channels=data.channels,
        window=data.window,
        offset=listing.offset,
        array_range=values,
        measured_window=measured,
        orientation=data.orientation,
        deep=deep,
    )


def _measured_window(
    surveyed: Sequence[FileValues], offset: float, data: Data, inspection: Inspection
) -> Window | None:
    measured = common_window(surveyed, offset)
    if measured is None and any(own.kind == "deep" for own in surveyed):
        inspection.say("The files differ widely in their range, so each gets its own", "data.window sets one.")
    elif measured is None and data.slices and surveyed:
        inspection.say("The volumes are taken for no CT, so each gets its own range", "data.window sets one.")
    return measured


def as_first_read(stored: Decoding, data: Data) -> Decoding:
    """A finished run's decoding before the files settled the rest of it, which is the key of its cached images."""
    orientation = None if stored.orientation == ALIKE else stored.orientation
    if stored.scan:
        return first_reading(orientation, stored)
    return replace(stored, channels=data.channels, orientation=orientation)


def decoding_of_a_set(study: Decoding, block: Source, loader: RowLoader, is_foreign: bool = False) -> Decoding:
    """The study's decoding, with the set's own window if it has one. Outliers are `is_foreign`, and need not fit."""
    listing = loader.listing
    if study.scan:
        return first_reading(block.orientation or study.orientation, study)
    decoding = replace(study, window=block.window or study.window, orientation=block.orientation or study.orientation)
    window = decoding.window or decoding.measured_window
    if window is None:
        return replace(decoding, offset=listing.offset)
    surveyed = loader.survey(bool(study.slices))
    if isinstance(listing.images, np.ndarray) and listing.images.dtype == PIXEL_TYPE:
        surveyed = [FileValues("picture", 0, WHITE)]
    offset = listing.offset
    if surveyed and not offset:  # files like the study's store their values as the study's do
        offset = max((0.0, study.offset), key=lambda own: _overlap(_range(surveyed, own), window))
    if surveyed and block.window in (None, study.window):
        if all(own.kind == "picture" for own in surveyed):
            _require_fit_of_pictures(decoding, window, is_foreign)
        elif not is_foreign:
            _require_fit_of_values(decoding, window, surveyed, offset)
    return replace(decoding, offset=offset)


def _range(surveyed: Sequence[FileValues], offset: float) -> Window:
    lows, highs = np.array([(own.low, own.high) for own in surveyed]).T + offset
    return float(np.quantile(lows, 0.1)), float(np.quantile(highs, 0.9))


def _overlap(one: Window, other: Window) -> float:
    return min(one[1], other[1]) - max(one[0], other[0])


def _in_words(window: Window) -> str:
    return "the study's window of {:g} to {:g}".format(*window)


def _require_fit_of_pictures(decoding: Decoding, window: Window, is_foreign: bool) -> None:
    """A measured window is not applied to 8 bits, but a picture cannot stand for values that are negative too."""
    is_applied = decoding.window or (window[0] < 0 and not is_foreign)
    if is_applied and (window[0] < 0 or window[1] > WHITE):
        raise InputError(
            f"its images have 8 bits, which {_in_words(window)} does not fit. Give the originals. To test on images "
            f"that are windowed already, describe the set in a spec, with window: [0, {WHITE}]."
        )


def _require_fit_of_values(decoding: Decoding, window: Window, surveyed: Sequence[FileValues], offset: float) -> None:
    measured = [own for own in surveyed if own.kind != "picture" and own.low < own.high]
    if not measured:
        return
    low, high = _range(measured, offset)
    if any(own.kind == "ct" for own in measured):
        # A window in Hounsfield units begins below water or ends below bone. One for values with an offset does not.
        fits = window[0] < 0 or window[1] <= HOUNSFIELD_WINDOW[1]
    else:
        # A window that the user chose may be far narrower than the values. One that was measured is about as wide.
        spans = (high - low, window[1] - window[0])
        overlaps = _overlap((low, high), window) >= LEAST_OVERLAP * (min(spans) if decoding.window else max(spans))
        has_an_offset = window[0] < FAT and low >= 0
        fits = overlaps and not has_an_offset
    if not fits:
        raise InputError(
            f"its values run from {low:g} to {high:g}, which {_in_words(window)} does not fit. They may have another "
            "unit or offset. Describe the set in a spec, with the window that is the study's in its own values."
        )


def settle_orientation(
    decoding: Decoding, loader: RowLoader, rows: Integers, decoded: DecodedRows, is_own: bool
) -> Decoding:
    """A side may be the label, so a volume that may be mirrored is a question, unless all are stored alike."""
    if is_own and all(decoded.doubts == NO_ORIENTATION):
        loader.inspection.say("No volume states its orientation, so all are taken to be stored alike")
        return replace(decoding, orientation=ALIKE)
    shown = texts([""] * len(loader.ids))
    shown[rows] = [
        f"{name}: {doubt}" if doubt else ""
        for name, doubt in zip(loader.ids[rows], decoded.doubts.tolist(), strict=True)
    ]
    remedy = (
        "Mend the headers. Or set data.orientation to sform or qform: that one then holds, and a file with neither is "
        "read as Analyze's are."
    )
    loader.selection.ask(shown != "", "whose volume may be mirrored or turned", shown, remedy)
    return decoding
