"""Which column names the images, and what a look at some of them shows."""

import math
import re
import statistics
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from search_spaces.common.errors import InputError, some
from study.data.groups import shared_prefix
from study.data.images.decoding import Decoding, decode
from study.data.images.index import ImageIndex
from study.data.images.volumes import slice_shape
from study.data.loading import DEFAULT_SIZE
from study.data.readers.listing import Listing
from study.data.tables.table import Table
from study.starter.guess import Given, Guess, ask

SAMPLE = 300
MEASURED_IMAGES = 8
SLICES = 16
VOLUMES = "the files are volumes; this many slices are taken from each"
_MASKS = re.compile("mask|segmentation|annotation|label|ground.?truth|^gt$|^seg$", re.IGNORECASE)


def look_at_files(listing: Listing, guessed: Guess, given: Given) -> None:
    """Their usual size, whether they are volumes, and whether their names tell the patient."""
    spread = slice(None, None, max(len(listing.table) // MEASURED_IMAGES, 1))
    column = guessed.data.get("image") or listing.image
    files = listing.files and listing.files[spread]
    if not files:
        index = ImageIndex([guessed.data["images"]], "slices" in guessed.data)
        files = [file for name in listing.table[str(column)][spread] if name for file in index.find(name)]
    sides, volumes = [], []
    for file in files:
        with suppress(Exception):  # `study plan` names the files that cannot be read
            pixels, size = decode(file.read(), Decoding(8, 8))
            sides.append(math.sqrt(math.prod(size)))
            guessed.channels = max(guessed.channels, len(pixels))
            continue
        with suppress(Exception):
            volumes.append(slice_shape(file))
    if len(volumes) > len(sides):
        guessed.settle("slices", SLICES, VOLUMES)
        sides, guessed.images_in_case = [math.sqrt(math.prod(shape)) for shape in volumes], SLICES
    guessed.side = max(round(statistics.median(sides or [DEFAULT_SIZE])), 4)
    labels = listing.table[(guessed.data.get("target") or listing.target)[0]]
    ungrouped = given.group is None and not {"group", "case"} & set(guessed.data)
    if ungrouped and (pattern := shared_prefix(listing.table[str(column)], labels)):
        guessed.settle(
            "group", {"column": column, "pattern": pattern}, "names share their first part, as a patient's do; check it"
        )


def settle_image_column(table: Table, guessed: Guess, given: Given, volumes: bool = False) -> str:
    index = ImageIndex([guessed.data["images"].absolute()], volumes)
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
            series = ImageIndex([guessed.data["images"].absolute()], volumes=True)
            if any(
                file.slices or file.is_nifti
                for name in names
                for cell in table[name][:5]
                if cell
                for file in series.find(cell)
            ):
                guessed.settle("slices", SLICES, VOLUMES)
                return settle_image_column(table, guessed, given, volumes=True)
    if not shares[best[0]]:
        raise InputError(
            f"{table.name}: none of its columns ({some(names, 10)}) names files in "
            f"{guessed.data['images']}. {index.hint('')} Check --images."
        )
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
