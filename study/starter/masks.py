"""What `study init` settles of a segmentation."""

import re
from collections.abc import Sequence
from pathlib import Path

from search_spaces.common import cells
from search_spaces.common.errors import InputError
from search_spaces.common.text import name_as_text
from search_spaces.data_schema import FROM_DICOM, MISSING_MASKS, Data
from study.data.inspection import Inspection
from study.data.readers import read_listing
from study.data.row_loader import RowLoader
from study.data.tables.table import Table
from study.data.tasks import TASKS
from study.data.tasks.base import RowFiles
from study.data.volume_detection import are_volumes
from study.starter.guess import NONE, Given, Guess, ask_yes
from study.starter.images import settle_volumes
from study.starter.targets import SCALE

SEGMENTATION = "segmentation"
_PLAIN_NAMES = ("images", "imgs", "img", "data")  # the folder around them says more


def settle_masks(guessed: Guess, given: Given) -> None:
    if "spacing" in guessed.data:
        if given.scale not in (None, NONE):
            raise InputError("--scale is for single images. A volume's header gives its spacing.")
        guessed.settle("measure", ["volume"], "or diameter too: each with its error and interval, and no training")
    guessed.settle("task", SEGMENTATION, "masks were given")
    guessed.data["masks"] = list(given.masks)


def from_images_and_masks(images: Path, given: Given) -> Guess:
    if given.scale not in (None, NONE, FROM_DICOM) or given.group not in (None, NONE):
        raise InputError("--scale and --group name columns, so they need a table: study init LABELS --images DIR")
    place = images.absolute()
    guessed = Guess(name_as_text(place.parent.name if place.stem.casefold() in _PLAIN_NAMES else place.stem), 0)
    guessed.data["images"] = images
    if are_volumes([images], given.masks):
        settle_volumes(guessed)
    settle_masks(guessed, given)
    listing = read_listing(Data.model_validate(guessed.data))
    guessed.rows = len(listing.table)
    if listing.split:
        guessed.settle("split", listing.split, "from the folders' names")
    if given.scale == FROM_DICOM:
        guessed.settle("scale", FROM_DICOM, "as given")
    return guessed


def settle_scale_of_masks(table: Table, rest: Sequence[str], guessed: Guess, given: Given) -> None:
    """It changes nothing in training, so a column that is named as a pixel's size is safe to take."""
    if "spacing" in guessed.data:
        return
    named = [name for name in rest if SCALE.search(cells.column_key(name)) and (table.numbers(name) > 0).all()]
    if given.scale not in (None, NONE):
        guessed.settle("scale", table.find(str(given.scale)) or given.scale, "as given")
    elif named and given.scale is None:
        guessed.settle("scale", named[0], "by its name, the length of a pixel; distances and measures are in its unit")
    unit = re.search(r"(?<![a-z])[cmu]m(?![a-z])", str(guessed.data.get("scale", "")).lower())
    if unit:
        guessed.settle("unit", unit[0], "from the column's name")


def look_at_masks(guessed: Guess) -> None:
    """Matches them to the images, so that no study is written for masks that are not there."""
    data, inspection = Data.model_validate(guessed.data), Inspection()
    loader = RowLoader(data, read_listing(data), inspection)
    task = TASKS[data.task].with_files(RowFiles(data, loader.files or [], loader.every_image, None), inspection)
    before = len(inspection.problems)
    with inspection.gathering():
        task.read(loader.selection, (), ())
    lacking = [problem for problem in inspection.problems[before:] if MISSING_MASKS in problem]
    if lacking and ask_yes(f"{lacking[0].partition(':')[0]}. Does that mean that nothing is there?"):
        guessed.settle("absent", [MISSING_MASKS], "as answered")
    else:
        guessed.warnings += lacking
