"""Readers turn a `data` block into a Listing. Importing the package registers the built-in ones."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from search_spaces.common.errors import InputError, suggest
from search_spaces.data_schema import Source
from study.data.masks.finding import masks_among_images
from study.data.readers import arrays, bone_age, deep_lesion, digits, downloads, folders, images, table  # noqa: F401
from study.data.readers.listing import Listing
from study.data.tables.table import Table
from trainables.extension import registry


def _usual_reader(source: Source) -> str:
    if source.arrays:
        return "arrays"
    if source.masks and not source.labels:
        return "images"
    return "table" if source.labels else "folders"


def read_listing(source: Source) -> Listing:
    listing = _by_its_reader(source)
    if not source.masks:
        return listing
    if isinstance(listing.images, np.ndarray):
        raise InputError("data.masks: masks are matched to image files by name, and this reader gives an array.")
    return replace(listing, ignored=masks_among_images(listing.images, source.masks, source.has_volumes))


def _by_its_reader(source: Source) -> Listing:
    name = source.reader or _usual_reader(source)
    readers = registry.methods("reader")
    if name not in readers:
        raise InputError(f"data.reader: '{name}' is unknown. {suggest(name, readers)}")
    result: Any = readers[name](source)
    if isinstance(result, Listing):
        return result
    # A plug-in returns a DataFrame, or a DataFrame and an array of its rows' images.
    frame, pixels = result if isinstance(result, tuple) else (result, None)
    if not isinstance(frame, pd.DataFrame) or (pixels is not None and len(pixels) != len(frame)):
        raise InputError(f"data.reader: '{name}' must return a DataFrame, or one and an array with an image a row.")
    rows = Table.of(dict(frame.items()), name)
    if pixels is None:
        return Listing(rows, source.images)
    return Listing(rows.with_columns(row=range(len(rows))), arrays.channels_first(pixels, name), image="row")
