"""Which column names the images, and what a look at some of them shows."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from search_spaces.common.errors import InputError, some
from search_spaces.data_schema import AUTO, VOXELS
from search_spaces.values import Columns, listed
from study.data.decodings import DEFAULT_SIZE
from study.data.file_decoding import why_unreadable
from study.data.images.decoding import Decoding, decode
from study.data.images.files import ImageFile
from study.data.images.index import ImageIndex
from study.data.masks.finding import masks_among_images
from study.data.readers.listing import Listing
from study.data.scans.decoding import read_scan
from study.data.scans.files import first_reading
from study.data.tables.table import Table
from study.starter.guess import Given, Guess, ask

SAMPLE = 300
MEASURED_IMAGES = 16
UNLIKE_SHAPES = 1.5  # the ratio of a wide image's aspect to a tall one's, from which stretching would distort too much
_VIEWS = re.compile("left|right|view|frontal|lateral|^(l|r|os|od|pa|ap)$|cc|mlo|image_?[0-9]", re.IGNORECASE)
_SEQUENCES = re.compile("t1|t2|flair|adc|dwi|swi|pet|suv|(^|[^a-z])(ct|pd)($|[^a-z])|phase|sequence", re.IGNORECASE)
_MASKS = re.compile("mask|segmentation|annotation|label|ground.?truth|^gt$|^seg$", re.IGNORECASE)


def settle_volumes(guessed: Guess) -> None:
    guessed.settle("spacing", AUTO, "the files are volumes; auto is the training scans' median, or give [1, 1, 2.5]")


def _look_at_scans(files: Sequence[ImageFile], guessed: Guess) -> None:
    faults = []
    for file in files:
        try:
            scan = read_scan(file, first_reading(None))
        except Exception as error:  # each format's decoder has errors of its own
            faults.append(f"{file.name}: {why_unreadable(error)}")
            continue
        guessed.grids.append(scan.file.turn.grid)
        guessed.channels = len(scan.channels)
    if not guessed.grids:
        raise InputError(
            f"{guessed.data['images']}: none of the volumes that were tried can be read. {some(faults, 2)}."
        )
    if guessed.has_masks and not any(grid.states_spacing for grid in guessed.grids):
        guessed.settle("unit", VOXELS, "the files state no spacing, so distances and volumes count voxels")
    guessed.side = round(np.median([math.prod(grid.shape) for grid in guessed.grids]) ** (1 / 3))


def look_at_files(listing: Listing, guessed: Guess) -> None:
    """Their usual size and shape."""
    spread, volumes = slice(None, None, max(len(listing.table) // MEASURED_IMAGES, 1)), "spacing" in guessed.data
    columns = listed(guessed.data.get("image") or listing.image)
    files = listing.files and listing.files[spread]
    if not files:
        index = ImageIndex([guessed.data["images"]], volumes, listing.ignored, volumes)
        rows = [
            dict(zip(columns, row, strict=True))
            for row in zip(*(listing.table[own][spread] for own in columns), strict=True)
        ]
        if volumes and len(columns) > 1:
            files = [file for row in rows for file in index.find_sequences(row)]
        else:
            files = [file for row in rows if row[columns[0]] for file in index.find(row[columns[0]])]
    if volumes:
        return _look_at_scans(files, guessed)
    sizes = []
    for file in files:
        with suppress(Exception):  # `study plan` names the files that cannot be read
            pixels, size = decode(file.read(), Decoding(8, 8))
            sizes.append(size)
            guessed.channels = max(guessed.channels, len(pixels))
    widths, heights = np.array(sizes or [(DEFAULT_SIZE, DEFAULT_SIZE)]).T
    tall, guessed.aspect, wide = np.quantile(widths / heights, [0.1, 0.5, 0.9]).tolist()
    guessed.side = max(round(np.median(np.sqrt(widths * heights))), 4)
    if wide / tall > UNLIKE_SHAPES and (guessed.has_masks or "scale" not in guessed.data):
        guessed.settle("resize", "pad", "the images differ in shape, which stretching would distort")


def _name_different_files(columns: Sequence[Sequence[Sequence[ImageFile]]]) -> bool:
    found = [files[0].location for column in columns for files in column if files]
    return len(set(found)) == len(found)


def settle_image_column(table: Table, guessed: Guess, given: Given) -> Columns:
    roots, volumes = [guessed.data["images"].absolute()], "spacing" in guessed.data
    masks = (
        masks_among_images(roots, [path.absolute() for path in given.masks], True)
        if volumes and given.masks
        else frozenset()
    )
    index = ImageIndex(roots, volumes, masks, volumes)
    sample = slice(None, None, max(len(table) // SAMPLE, 1))
    names = [str(table.find(given.image))] if given.image else list(table.columns)
    matches = {name: [index.find(cell) if cell else [] for cell in table[name][sample]] for name in names}
    # Different files, as a column of ages or classes can match numbered files too.
    shares = {
        name: len({files[0].location for files in matched if files}) / len(matched) for name, matched in matches.items()
    }
    best = [name for name in names if shares[name] == max(shares.values())]
    if shares[best[0]] < 0.5 and not volumes:
        with suppress(InputError):  # the ids may name folders of DICOM slices
            series = ImageIndex(roots, volumes=True)
            if any(
                file.slices or file.is_volume_file
                for name in names
                for cell in table[name][:5]
                if cell
                for file in series.find(cell)
            ):
                settle_volumes(guessed)
                return settle_image_column(table, guessed, given)
    if not shares[best[0]]:
        raise InputError(
            f"{table.name}: none of its columns ({some(names, 10)}) names files in "
            f"{guessed.data['images']}. {index.hint('')} Check --images."
        )
    views = [name for name in names if shares[name] >= 0.5 and not _MASKS.search(name)]
    are_views = len(views) > 1 and all(map((_SEQUENCES if volumes else _VIEWS).search, views))
    if are_views and _name_different_files([matches[name] for name in views]):
        guessed.settle("image", views, f"each column names a {'sequence' if volumes else 'view'} of the row's case")
        return views
    sure = given.image or (len(best) == 1 and shares[best[0]] >= 0.5)
    image = best[0] if sure else ask("Which column names the images?", [n for n in names if shares[n]], "--image")
    matched = np.mean([bool(files) for files in matches[image]])
    guessed.settle("image", image, f"{matched:.0%} of the values that were tried name a file")
    if matched < 1:
        guessed.warnings.append("Some rows have no image. `study plan` lists them, and data.drop can leave them out.")
    folders = Counter(file.name.rpartition("/")[0] for files in matches[image] if len(files) > 1 for file in files)
    if len(folders) > 1 and min(folders.values()) > len(matches[image]) / 2:
        plain = [folder for folder in folders if not any(map(_MASKS.search, folder.split("/")))]
        choices = [str(guessed.data["images"] / folder) for folder in folders]
        chosen = (
            guessed.data["images"] / plain[0]
            if len(plain) == 1
            else ask("Which folder has the images?", choices, "--images")
        )
        guessed.settle("images", Path(chosen), f"the ids also fit files in other folders ({some(list(folders))})")
    return image
