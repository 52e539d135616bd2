"""Works out what a table's columns are. It asks where it cannot tell, and never guesses between equals."""

import math
import re
from collections import Counter
from pathlib import Path

import numpy as np

import analysis.tasks
import search_spaces.tasks
from analysis.levels import is_plainly_safe
from search_spaces.common import cells
from search_spaces.common.cells import PART_NAMES
from search_spaces.common.errors import InputError, some, suggest
from search_spaces.common.patients import INDEPENDENT
from search_spaces.common.text import name_as_text
from search_spaces.data_schema import AUTO, FROM_DICOM, Data, Source
from search_spaces.values import listed
from study.data.cases import MAX_VIEWS
from study.data.groups import patient_columns
from study.data.readers import read_listing
from study.data.readers.folders import MASKS, shared_subfolders
from study.data.tables.reading import read_table
from study.data.tables.table import Table
from study.data.tasks import TASKS
from study.data.tasks.multilabel import names_in
from study.data.volume_detection import are_volumes
from study.starter.decathlon import DESCRIPTION, from_description
from study.starter.guess import NONE, Given, Guess, ask
from study.starter.images import look_at_files, settle_image_column, settle_volumes
from study.starter.masks import SEGMENTATION, from_images_and_masks, look_at_masks, settle_masks, settle_scale_of_masks
from study.starter.offers import settle_inputs, settle_order, settle_scale
from study.starter.targets import settle_target

# Anything short in brackets, or a well-known unit as the last word.
_UNIT = re.compile(
    r"[(\[]\s*(?:in )?([^()\[\]]{1,16}?)\s*[)\]]\s*$|"
    r"[ _]((?:[cmnu]m|px)[23]?|ml|kg|mg|years|months|weeks|days|degrees|percent)$",
    re.IGNORECASE,
)
_EXAM = re.compile("(exam|study|accession|visit)(instance)?(id|uid|no|number)?")
_PLAIN_NAMES = ("labels", "data", "train", "metadata", "annotations")  # the folder says more of such a table


def guess(labels: Path | None, images: Path | None, given: Given) -> Guess:
    guessed = _columns(labels, images, given)
    listing = read_listing(Data.model_validate(guessed.data))
    guessed.fixes_split = bool(guessed.data.get("split") or listing.split)
    if not isinstance(listing.images, np.ndarray):
        look_at_files(listing, guessed)
    elif listing.holds_vectors:
        guessed.features = listing.images.shape[1]
    else:
        _, guessed.channels, height, width = listing.images.shape
        guessed.side, guessed.aspect = round(math.sqrt(height * width)), width / height
    group = guessed.data.get("group")
    units = listing.table[group] if group else np.arange(len(listing.table))
    guessed.groups = len(set(units)) if group else 0
    if search_spaces.tasks.TASKS[guessed.data["task"]].has_classes:
        column = (guessed.data.get("target") or listing.target)[0]
        guessed.classes = sorted(set(listing.table.names(column)[~listing.table.blanks(column)]))
        if not guessed.fixes_split:
            by_class = Counter(name for name, _ in set(zip(listing.table.names(column), units, strict=True)))
            guessed.rarest = min((by_class[name] for name in guessed.classes), default=guessed.rarest)
        settle_order(column, guessed, given)
    elif given.ordered:
        raise InputError("--ordered has a meaning only for classification.")
    _settle_positive(guessed, given)
    if guessed.has_masks:
        look_at_masks(guessed)
    if given.group == INDEPENDENT:
        guessed.settle("group", INDEPENDENT, "as given: the rows are independent")
    return guessed


def _settle_positive(guessed: Guess, given: Given) -> None:
    classes = guessed.classes
    if given.positive is not None:
        if not classes:
            raise InputError("--positive has a meaning only for classification.")
        scoring = analysis.tasks.TASKS["classification"](classes).described({}, given.positive, False)
        guessed.settle("positive", classes[scoring.positive_index or 0], "as given")
    elif len(classes) == 2:
        likely = cells.likely_positive(classes)
        if likely is None:
            question = "Which class is positive, so that sensitivity is the share of it that is found?"
            guessed.settle("positive", ask(question, classes, "--positive"), "as answered")
        else:
            guessed.settle("positive", classes[likely], "the class that sensitivity speaks of, by its name; check it")


def _settle_unit(guessed: Guess) -> None:
    units = set(map(_unit_in, guessed.data["target"]))
    if TASKS[guessed.data["task"]].has_unit and len(units) == 1 and "" not in units:
        guessed.settle("unit", units.pop(), "from the column's name")


def _unit_in(column: str) -> str:
    match = _UNIT.search(column)
    return (match[1] or match[2]) if match else ""


def _columns(labels: Path | None, images: Path | None, given: Given) -> Guess:
    if given.task is not None and given.task not in TASKS:
        raise InputError(f"--task: '{given.task}' is unknown. {suggest(given.task, TASKS)}")
    if given.masks and (given.target or set(given.inputs) - {NONE} or given.task not in (None, SEGMENTATION)):
        raise InputError("with --masks the masks are the target, so leave out --target, --input and --task.")
    if given.task and search_spaces.tasks.TASKS[given.task].has_masks and not given.masks:
        raise InputError(f"--task {given.task}: say where the masks are, with --masks DIR.")
    if labels is not None and (labels.is_dir() or labels.suffix.lower() in (".zip", ".npz")):
        labels, images = None, labels
    if labels is None and images is not None and not given.masks and (images / DESCRIPTION).is_file():
        return from_description(images, given)
    if labels is not None:
        return _from_table(labels, images or labels.parent, given)
    if images is not None and given.masks:
        return from_images_and_masks(images, given)
    if {given.scale, *given.inputs} - {None, NONE}:
        raise InputError("--scale and --input name columns, so they need a table: study init LABELS --images DIR")
    if images is None:
        raise InputError("give a table and --images, or a folder with a subfolder for each class.")
    packed = images.suffix.lower() == ".npz" or any(images.glob("*ubyte*"))
    volumes = not packed and are_volumes([images])
    listing = read_listing(
        Source(arrays=images) if packed else Source(images=[images], spacing=AUTO if volumes else None)
    )
    guessed = Guess(
        name_as_text(images.absolute().stem), len(listing.table), {"arrays" if packed else "images": images}
    )
    if packed:
        guessed.settle("task", given.task or "classification", "as given" if given.task else "the usual one for arrays")
        return guessed
    if volumes:
        settle_volumes(guessed)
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
    if given.target:
        guessed.settle("target", [listing.table.find(name) or name for name in given.target], "as given")
    elif listing.split != "subfolder" and (shared := shared_subfolders(listing.table)):
        question = f"Which are the classes: 'class' ({some(classes, 3)}) or 'subfolder' ({some(shared, 3)})?"
        guessed.settle("target", [ask(question, ["class", "subfolder"], "--target")], "as answered")
    elif (
        "" not in subfolders
        and subfolders - {"images", *MASKS}
        and given.group != INDEPENDENT
        and listing.split != "subfolder"
    ):
        guessed.settle("group", "subfolder", "each class has subfolders, which are often patients")
    return guessed


def _from_table(labels: Path, images: Path, given: Given) -> Guess:
    table = read_table(labels, [name for name in (given.image, *given.target) if name])
    folder = labels.absolute().parent.name if labels.stem.casefold() in _PLAIN_NAMES else ""
    guessed = Guess(name_as_text(folder or labels.stem), len(table), {"labels": labels, "images": images})
    options = [name for name in (given.group, given.scale, *given.inputs) if name not in (NONE, FROM_DICOM)]
    for name in filter(None, (given.image, *given.target, *options)):
        table[name]
    if are_volumes([images], given.masks):
        settle_volumes(guessed)
    image = settle_image_column(table, guessed, given)
    rest = [name for name in table.columns if name not in listed(image) and len(set(table.names(name)) - {""}) > 1]
    for name in rest:
        if {cell.casefold() for cell in table[name]} <= set(PART_NAMES) and "split" not in guessed.data:
            guessed.settle("split", name, "it holds train, validation or test")
    patients = [name for name in patient_columns(table) if name in rest and name not in given.target]
    repeating = [name for name in patients if len(set(table[name])) < len(table)]
    if given.group not in (None, INDEPENDENT):
        guessed.settle("group", table.find(str(given.group)), "as given")
    elif repeating and given.group is None and not table.blanks(repeating[0]).any():
        guessed.settle("group", repeating[0], "its name suggests patients, and its values repeat")
    rest = [name for name in rest if name not in (guessed.data.get("split"), guessed.data.get("group"), *patients)]
    if given.masks:
        settle_masks(guessed, given)
        settle_scale_of_masks(table, rest, guessed, given)
        _settle_subgroups(table, rest, guessed)
        return guessed
    settle_target(table, rest, guessed, given)
    separator = guessed.data.get("separator")
    if separator:  # the same findings may have columns of their own too
        findings = {
            cells.column_key(part)
            for cell in set(table[guessed.data["target"][0]])
            for part in names_in(cell, separator)
        }
        rest = [name for name in rest if cells.column_key(name) not in findings]
    _case(table, rest, guessed)
    _settle_subgroups(table, [name for name in rest if name not in guessed.data["target"]], guessed)
    _settle_unit(guessed)
    settle_scale(table, rest, guessed, given)
    settle_inputs(table, rest, guessed, given)
    return guessed


def _settle_subgroups(table: Table, columns: list[str], guessed: Guess) -> None:
    few = [name for name in columns if len(set(table.names(name))) <= 6 and name != guessed.data.get("scale")]
    few = [name for name in few if is_plainly_safe(name, table[name])]
    if few:
        guessed.settle("subgroups", few[:4], "few distinct values; the report breaks results down by them")


def _case(table: Table, rest: list[str], guessed: Guess) -> None:
    if "case" not in search_spaces.tasks.TASKS[guessed.data["task"]].own_keys or "spacing" in guessed.data:
        return
    if isinstance(guessed.data["image"], list):
        guessed.images_in_case = len(guessed.data["image"])
        return
    for name in filter(lambda name: _EXAM.fullmatch(cells.column_key(name)), rest):
        sizes = Counter(table[name])
        labelled = set(zip(table[name], *(table[column] for column in guessed.data["target"]), strict=True))
        if len(labelled) == len(sizes) < len(table) and max(sizes.values()) <= MAX_VIEWS:
            guessed.settle("case", name, "its rows share a label, so they are taken as the views of one exam")
            guessed.rows, guessed.images_in_case = len(sizes), len(table) / len(sizes)
            return
