"""Works out what a table's columns are. It asks where it cannot tell, and never guesses between equals."""

import math
import re
from collections import Counter
from pathlib import Path

import numpy as np

import search_spaces.tasks
from search_spaces.common import cells
from search_spaces.common.cells import PART_NAMES
from search_spaces.common.errors import InputError, some, suggest
from search_spaces.common.text import name_as_text
from search_spaces.schema import Data, Source
from study.data.cases import MAX_VIEWS
from study.data.images.index import Contents
from study.data.readers import read_listing
from study.data.readers.folders import shared_subfolders
from study.data.suspicions import patient_columns
from study.data.tables.reading import read_table
from study.data.tables.table import Table
from study.data.tasks import TASKS
from study.starter.guess import Given, Guess, ask
from study.starter.images import SLICES, VOLUMES, look_at_files, settle_image_column
from study.starter.targets import ASIDE, settle_target

_SEX = re.compile("^(patient)?(sex|gender|male|female)$")
# Anything short in brackets, or a well-known unit as the last word.
_UNIT = re.compile(
    r"[(\[]\s*(?:in )?([^()\[\]]{1,16}?)\s*[)\]]\s*$|"
    r"[ _]((?:[cmnu]m|px)[23]?|ml|kg|mg|years|months|weeks|days|degrees|percent)$",
    re.IGNORECASE,
)
_EXAM = re.compile("(exam|study|accession|visit)(instance)?(id|uid|no|number)?")
_SCALE = re.compile("pixel(size|spacing)|perpixel|^spacing")
_PLAIN_NAMES = ("labels", "data", "train", "metadata", "annotations")  # the folder says more of such a table


def guess(labels: Path | None, images: Path | None, given: Given) -> Guess:
    guessed = _columns(labels, images, given)
    listing = read_listing(Data.model_validate(guessed.data))
    guessed.fixes_split = bool(guessed.data.get("split") or listing.split)
    if not isinstance(listing.images, np.ndarray):
        look_at_files(listing, guessed, given)
    elif listing.holds_vectors:
        guessed.features = listing.images.shape[1]
    else:
        _, guessed.channels, height, width = listing.images.shape
        guessed.side = round(math.sqrt(height * width))
    units = set(map(_unit_in, guessed.data.get("target", ())))
    if TASKS[guessed.data["task"]].has_unit and len(units) == 1 and "" not in units:
        guessed.settle("unit", units.pop(), "from the column's name")
    if search_spaces.tasks.TASKS[guessed.data["task"]].has_classes:
        column = (guessed.data.get("target") or listing.target)[0]
        guessed.classes = sorted(set(listing.table.names(column)[~listing.table.blanks(column)]))
    if len(guessed.classes) == 2:
        guessed.settle(
            "positive",
            guessed.classes[cells.likely_positive(guessed.classes)],
            "the class that sensitivity speaks of; check it",
        )
    return guessed


def _unit_in(column: str) -> str:
    match = _UNIT.search(column)
    return (match[1] or match[2]) if match else ""


def _columns(labels: Path | None, images: Path | None, given: Given) -> Guess:
    if given.task is not None and given.task not in TASKS:
        raise InputError(f"--task: '{given.task}' is unknown. {suggest(given.task, TASKS)}")
    if labels is not None and (labels.is_dir() or labels.suffix.lower() in (".zip", ".npz")):
        labels, images = None, labels
    if labels is not None:
        return _from_table(labels, images or labels.parent, given)
    if images is None:
        raise InputError("give a table and --images, or a folder with a subfolder for each class.")
    packed = images.suffix.lower() == ".npz" or any(images.glob("*ubyte*"))
    files = [] if packed else Contents([images]).files
    slices = SLICES if any(file.is_nifti for file in files) and not any(file.is_image() for file in files) else None
    listing = read_listing(Source(arrays=images) if packed else Source(images=[images], slices=slices))
    guessed = Guess(
        name_as_text(images.absolute().stem), len(listing.table), {"arrays" if packed else "images": images}
    )
    if packed:
        guessed.settle("task", given.task or "classification", "as given" if given.task else "the usual one for arrays")
        return guessed
    if slices:
        guessed.settle("slices", slices, VOLUMES)
    classes = sorted(set(listing.table["class"]))
    if len(classes) < 2 or "" in classes:
        raise InputError(
            f"{images}: not every image is in a class's subfolder. Give a table: study init LABELS --images DIR"
        )
    guessed.settle("task", "classification", f"a folder for each of {len(classes)} classes: {some(classes)}")
    if listing.split:
        guessed.settle(
            "split", listing.split, "from the folders' names: " + some(sorted(set(listing.table[listing.split])))
        )
    guessed.warnings += map(str, listing.warnings)
    subfolders = {name.casefold() for name in listing.table["subfolder"]}
    if subfolders <= set(PART_NAMES) and not listing.split:
        guessed.settle("split", "subfolder", "each class has the subfolders " + some(sorted(subfolders)))
    elif given.target:
        guessed.settle("target", [listing.table.find(name) or name for name in given.target], "as given")
    elif shared := shared_subfolders(listing.table):
        question = f"Which are the classes: 'class' ({some(classes, 3)}) or 'subfolder' ({some(shared, 3)})?"
        guessed.settle("target", [ask(question, ["class", "subfolder"], "--target")], "as answered")
    elif "" not in subfolders and given.group != "none":
        guessed.settle("group", "subfolder", "each class has subfolders, which are often patients")
    return guessed


def _from_table(labels: Path, images: Path, given: Given) -> Guess:
    table = read_table(labels, [name for name in (given.image, *given.target) if name])
    folder = labels.absolute().parent.name if labels.stem.casefold() in _PLAIN_NAMES else ""
    guessed = Guess(name_as_text(folder or labels.stem), len(table), {"labels": labels, "images": images})
    for name in filter(None, (given.image, *given.target, given.group != "none" and given.group)):
        table[str(name)]
    image = settle_image_column(table, guessed, given)
    rest = [name for name in table.columns if name != image and len(set(table.names(name)) - {""}) > 1]
    for name in rest:
        if {cell.casefold() for cell in table[name]} <= set(PART_NAMES) and "split" not in guessed.data:
            guessed.settle("split", name, "it holds train, validation or test")
    patients = [name for name in patient_columns(table) if name in rest and name not in given.target]
    if given.group not in (None, "none"):
        guessed.settle("group", table.find(str(given.group)), "as given")
    elif patients and given.group is None:
        group = (
            patients[0]
            if len(patients) == 1
            else ask("Which column names the patient?", [*patients, "none"], "--group")
        )
        if group != "none":
            guessed.settle("group", group, "its name suggests patients, and its values repeat")
    rest = [name for name in rest if name not in (guessed.data.get("split"), guessed.data.get("group"), *patients)]
    settle_target(table, rest, guessed, given)
    separator = guessed.data.get("separator")
    if separator:  # the same findings may have columns of their own too
        listed = {
            cells.column_key(part) for cell in set(table[guessed.data["target"][0]]) for part in cell.split(separator)
        }
        rest = [name for name in rest if cells.column_key(name) not in listed]
    few = [name for name in rest if name not in guessed.data["target"] and len(set(table.names(name))) <= 6]
    _case(table, rest, guessed)
    scales = [name for name in rest if _SCALE.search(cells.column_key(name)) and name not in guessed.data["target"]]
    if scales and "scale" in search_spaces.tasks.TASKS[guessed.data["task"]].own_keys:
        guessed.possible_scale = scales[0]
    measured = [name for name in rest if name not in (*guessed.data["target"], *scales) and not cells.identifies(name)]
    guessed.possible_inputs = [
        name
        for name in measured
        if _SEX.match(cells.column_key(name))
        or (np.isfinite(table.numbers(name)).mean() > 0.9 and not ASIDE.match(cells.column_key(name)))
    ][:8]
    if few:
        guessed.settle("subgroups", few[:4], "few distinct values; the report breaks results down by them")
    return guessed


def _case(table: Table, rest: list[str], guessed: Guess) -> None:
    if "case" not in search_spaces.tasks.TASKS[guessed.data["task"]].own_keys or "slices" in guessed.data:
        return
    for name in filter(lambda name: _EXAM.fullmatch(cells.column_key(name)), rest):
        sizes = Counter(table[name])
        labelled = set(zip(table[name], *(table[column] for column in guessed.data["target"]), strict=True))
        if len(labelled) == len(sizes) < len(table) and max(sizes.values()) <= MAX_VIEWS:
            guessed.settle("case", name, "its rows share a label, so they are taken as the views of one exam")
            guessed.rows, guessed.images_in_case = len(sizes), len(table) / len(sizes)
            return
