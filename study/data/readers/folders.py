"""A folder for each class, directly or under train, val and test. Also images with no labels at all."""

import itertools
import re
from collections import defaultdict
from dataclasses import replace

from analysis.records import Note
from search_spaces.common import cells
from search_spaces.common.errors import InputError, some
from search_spaces.schema import Data, Outliers, Source
from study.data.images.index import Contents
from study.data.readers.listing import Listing
from study.data.tables.table import Table
from trainables.extension.registry import register

Folders = list[str]  # those above one image


@register("reader", "folders")
def read(source: Source) -> Listing:
    contents = Contents(source.images)
    files = contents.images(volumes=bool(source.slices))
    if not files:
        raise InputError(f"data.images: there are no images in {', '.join(map(str, source.images))}.")
    folders = _without_outer([file.name.split("/")[:-1] for file in files])
    parts, columns = _parts(folders, labelled=not isinstance(source, Outliers)), {}
    if parts:
        for top in parts:  # an unpacked download often doubles its folder
            rows = [row for row, each in enumerate(folders) if each[:1] == [top]]
            if all(folders[row][1:2] == [top] and len(folders[row]) > 2 for row in rows):
                for row in rows:
                    del folders[row][1]
        kept = [len(each) > 1 and each[0] in parts for each in folders]
        for file in itertools.compress(files, (not each for each in kept)):
            contents.skipped["in no class's folder"].append(file.name)
        files, folders = list(itertools.compress(files, kept)), list(itertools.compress(folders, kept))
        columns["split"], folders = [parts[each[0]] for each in folders], [each[1:] for each in folders]
    columns["file"] = [file.name for file in files]
    columns["class"] = [each[0] if each else "" for each in folders]
    columns["subfolder"] = [each[1] if len(each) > 1 else "" for each in folders]  # often the patient
    table = replace(Table.of(columns, "the list of files"), literal=True)
    doubts = _doubts(table) if isinstance(source, Data) and not (source.target or source.split == "subfolder") else []
    split = "split" if parts else None
    return Listing(
        table, source.images, "file", ["class"], split=split, files=files, warnings=[*contents.notes, *doubts]
    )


def _without_outer(folders: list[Folders]) -> list[Folders]:
    """A zip often has one folder around everything."""
    while all(len(each) > 1 and each[0] == folders[0][0] for each in folders):
        folders = [each[1:] for each in folders]
    return folders


def part_of(folder: str) -> str | None:
    """train, validation or test, from a name such as seg_train, TestSet or val2017."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", folder).casefold())
    found = {cells.PART_NAMES.get(re.sub("(set|data|images)$", "", word)) for word in words} - {None}
    return found.pop() if len(found) == 1 else None


def _parts(folders: list[Folders], labelled: bool) -> dict[str, str]:
    """The top folders that are parts of a split and hold classes, each with its part. Empty if they are classes."""
    tops = {each[0]: part_of(each[0]) for each in folders if each}
    if not labelled:
        plain = all(len(each) > 1 and each[0].casefold() in cells.PART_NAMES for each in folders)
        return {top: str(part) for top, part in tops.items()} if plain else {}
    with_classes = {each[0] for each in folders if len(set(each)) > 1}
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
    alike = len(inside) > 1 and len(shared) > 1 and all(len(each) <= 2 * len(shared) for each in inside.values())
    return shared if alike else []


def _doubts(table: Table) -> list[Note]:
    if not (shared := shared_subfolders(table)):
        return []
    key = "split" if all(name.casefold() in cells.PART_NAMES for name in shared) else "target"
    remedy = f"If those are the {'split' if key == 'split' else 'classes'}, set data.{key} to subfolder."
    return [
        Note(
            text="The top folders are taken as the classes, but they share their subfolders' names",
            details=f"{some(shared)}. {remedy}",
        )
    ]
