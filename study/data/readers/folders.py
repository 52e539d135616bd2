"""A folder for each class, directly or under train, val and test. Also images with no labels at all."""

import itertools
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from analysis.predictions import Booleans
from analysis.records import Note
from search_spaces.common import cells
from search_spaces.common.errors import InputError, some
from search_spaces.common.patients import patient_in_path
from search_spaces.data_schema import Data, Outliers, Source
from study.data.images.files import without_extension
from study.data.images.index import Contents
from study.data.readers.listing import Listing
from study.data.tables.table import Table
from trainables.extension.registry import register

MOST_NUMBERED = 10  # subfolders that may be classes, as digits are, and not patients
MASKS = ("mask", "masks")  # as a class's subfolder
_MASKS_FOLDER = re.compile("/masks?/")
_MASK_ENDING = re.compile("[-_ .](mask|seg|segmentation)([-_][0-9]+)?$")
Folders = list[str]  # those above one image


@register("reader", "folders")
def read(source: Source) -> Listing:
    contents = Contents(source.images)
    files = contents.images(source.has_volumes, joins_sequences=bool(source.spacing))
    if not files:
        raise InputError(f"data.images: there are no images in {', '.join(map(str, source.images))}.")
    folders = _without_outer([file.name.split("/")[:-1] for file in files])
    parts, columns = _parts(folders, labelled=not isinstance(source, Outliers)), {}
    if parts:
        for top in parts:  # an unpacked download often doubles its folder
            rows = [row for row, names in enumerate(folders) if names[:1] == [top]]
            if all(folders[row][1:2] == [top] and len(folders[row]) > 2 for row in rows):
                for row in rows:
                    del folders[row][1]
        kept = [len(names) > 1 and names[0] in parts for names in folders]
        for file in itertools.compress(files, (not is_kept for is_kept in kept)):
            contents.skipped["in no class's folder"].append(file.name)
        files, folders = list(itertools.compress(files, kept)), list(itertools.compress(folders, kept))
        columns["split"], folders = [parts[names[0]] for names in folders], [names[1:] for names in folders]
    columns["file"] = [file.name for file in files]
    columns["class"] = [names[0] if names else "" for names in folders]
    columns["subfolder"] = [names[1] if len(names) > 1 else "" for names in folders]  # often the patient
    table = replace(Table.of(columns, "the list of files"), literal=True)
    split, notes = "split" if parts else None, contents.notes
    if not parts and {name.casefold() for name in table["subfolder"]} <= set(cells.PART_NAMES):
        if isinstance(source, Data) and not source.split:
            notes.append(
                Note(text="Each class has subfolders such as train and test, which fix the split", is_warning=False)
            )
        split = "subfolder"
    is_open = isinstance(source, Data) and not (source.target or "subfolder" in (split, source.split, source.group))
    questions = _which_are_the_classes(table) if is_open else []
    listing = Listing(table, source.images, "file", ["class"], split=split, files=files, warnings=notes)
    return replace(listing, questions=questions, masks=_are_masks(columns["file"]))


def _are_masks(paths: list[str]) -> Booleans:
    """Such as a_mask.png beside a.png, and cat/masks/a.png beside cat/images/a.png."""
    stems = [without_extension(path).casefold() for path in paths]
    images = [_MASKS_FOLDER.sub("/images/", _MASK_ENDING.sub("", stem)) for stem in stems]
    present = set(stems)
    return np.array([image != stem and image in present for stem, image in zip(stems, images, strict=True)])


def _without_outer(folders: list[Folders]) -> list[Folders]:
    """A zip often has one folder around everything."""
    while all(len(names) > 1 and names[0] == folders[0][0] for names in folders):
        folders = [names[1:] for names in folders]
    return folders


def part_of(folder: str) -> str | None:
    """train, validation or test, from a name such as seg_train, TestSet or val2017."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", folder).casefold())
    parts = {cells.PART_NAMES.get(re.sub("(set|data|images)$", "", word)) for word in words} - {None}
    return parts.pop() if len(parts) == 1 else None


def _parts(folders: list[Folders], labelled: bool) -> dict[str, str]:
    """The top folders that are parts of a split and hold classes, each with its part. Empty if they are classes."""
    tops = {names[0]: part_of(names[0]) for names in folders if names}
    if not labelled:
        plain = all(len(names) > 1 and names[0].casefold() in cells.PART_NAMES for names in folders)
        return {top: str(part) for top, part in tops.items()} if plain else {}
    with_classes = {names[0] for names in folders if len(set(names)) > 1}
    if "train" in map(tops.get, with_classes) and all(map(tops.get, with_classes)):
        return {top: str(tops[top]) for top in with_classes}
    if len(set(tops.values()) - {None}) > 1 and "train" in tops.values():
        raise InputError(
            f"data.images: the folders {some(list(tops))} look like the parts of a split, not like classes. Give each "
            "part a folder for each class and move other folders away, or give a table: study init LABELS --images DIR"
        )
    return {}


def shared_subfolders(table: Table) -> list[str]:
    """Those that every top folder has, if they are most of its subfolders: they may be the real classes."""
    inside = defaultdict(set)
    for name, subfolder in zip(table["class"], table["subfolder"], strict=True):
        inside[name].add(subfolder)
    shared = sorted(set.intersection(*inside.values()) - {""})
    if {name.casefold() for name in shared} <= {"images", *MASKS}:
        return []
    alike = len(inside) > 1 and len(shared) > 1 and all(len(names) <= 2 * len(shared) for names in inside.values())
    are_patients = all(map(patient_in_path, shared)) or (len(shared) > MOST_NUMBERED and all(map(str.isdigit, shared)))
    return shared if alike and not are_patients else []


def _which_are_the_classes(table: Table) -> list[str]:
    shared = shared_subfolders(table)
    if not shared:
        return []
    return [
        f"data.images: the top folders ({some(sorted(set(table['class'])), 3)}) share their subfolders' names "
        f"({some(shared, 3)}), so either could be the classes. Set data.target to class or to subfolder."
    ]
