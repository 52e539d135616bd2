"""Works out what a table's columns are. It asks where it cannot tell, and never guesses between equals."""

import math
import re
import statistics
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import search_spaces.tasks
from search_spaces import cells
from search_spaces.catalogue import Settings
from search_spaces.cells import PART_NAMES
from search_spaces.errors import InputError, some, suggest
from search_spaces.schema import Data, Source
from search_spaces.text import name_as_text
from study.data.cases import MAX_VIEWS
from study.data.dataset import DEFAULT_SIZE
from study.data.groups import shared_prefix
from study.data.images.decoding import Decoding, decode
from study.data.images.files import Contents, ImageIndex
from study.data.images.volumes import slice_shape
from study.data.readers import read_listing
from study.data.readers.folders import shared_subfolders
from study.data.readers.listing import Listing
from study.data.suspicions import patient_columns
from study.data.tables.files import read_table
from study.data.tables.table import Table
from study.data.tasks import TASKS
from study.data.tasks.multilabel import NO_FINDING

SAMPLE = 300
MOST_CLASSES = 20  # whole numbers with more values than this are measurements
_TARGET = re.compile("target|label|class|^y$|diagnos|outcome|grade|finding|^dx$|boneage")
_ASIDE = re.compile(
    r"^(width|height|sex|gender|male|female|site|hospital|scanner|device|fold|index|column\d+|unnamed.*)$"
)
_SEX = re.compile("^(patient)?(sex|gender|male|female)$")
# Anything short in brackets, or a well-known unit as the last word.
_UNIT = re.compile(
    r"[(\[]\s*(?:in )?([^()\[\]]{1,16}?)\s*[)\]]\s*$|"
    r"[ _]((?:[cmnu]m|px)[23]?|ml|kg|mg|years|months|weeks|days|degrees|percent)$",
    re.IGNORECASE,
)
_EXAM = re.compile("(exam|study|accession|visit)(instance)?(id|uid|no|number)?")
_SCALE = re.compile("pixel(size|spacing)|perpixel|^spacing")
MEASURED_IMAGES = 8
SLICES, _VOLUMES = 16, "the files are volumes; this many slices are taken from each"
_PLAIN_NAMES = ("labels", "data", "train", "metadata", "annotations")  # the folder says more of such a table
_MASKS = re.compile("mask|segmentation|annotation|label|ground.?truth|^gt$|^seg$", re.IGNORECASE)


@dataclass(frozen=True)
class Given:
    image: str | None = None
    target: Sequence[str] = ()
    task: str | None = None
    group: str | None = None


@dataclass
class Guess:
    """`data` is the spec's block, and `why` the reason for each key that was guessed."""

    name: str
    rows: int
    data: Settings = field(default_factory=dict)
    why: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    fixes_split: bool = False
    side: int = 1  # of a usual image, as if it were square; 1 for feature vectors
    images_in_case: float = 1  # on average
    possible_scale: str | None = None
    possible_inputs: list[str] = field(default_factory=list)

    def settle(self, key: str, value: Any, why: str) -> None:
        self.data[key], self.why[key] = value, why


def ask(question: str, options: Sequence[str], flag: str) -> str:
    if not sys.stdin.isatty():
        raise InputError(f"{question} Say which with {flag}: {some(options, 20)}.")
    print(question + "".join(f"\n  {number}. {option}" for number, option in enumerate(options, start=1)))
    while True:
        try:
            answer = input("Number or name: ").strip()
        except EOFError:
            raise InputError(f"No answer. Say which with {flag}.") from None
        if answer in options or (answer.isdigit() and 1 <= int(answer) <= len(options)):
            return answer if answer in options else options[int(answer) - 1]


def guess(labels: Path | None, images: Path | None, given: Given) -> Guess:
    found = _columns(labels, images, given)
    listing = read_listing(Data.model_validate(found.data))
    found.fixes_split = bool(found.data.get("split") or listing.split)
    if not isinstance(listing.images, np.ndarray):
        _look_at_files(listing, found, given)
    else:
        found.side = round(math.sqrt(math.prod(listing.images.shape[2:])))
    units = {match[1] or match[2] if (match := _UNIT.search(name)) else "" for name in found.data.get("target", ())}
    if TASKS[found.data["task"]].has_unit and len(units) == 1 and (unit := units.pop()):
        found.settle("unit", unit, "from the column's name")
    if search_spaces.tasks.TASKS[found.data["task"]].has_classes:
        column = (found.data.get("target") or listing.target)[0]
        found.classes = sorted(set(listing.table.names(column)[~listing.table.blanks(column)]))
    if len(found.classes) == 2:
        found.settle(
            "positive",
            found.classes[cells.likely_positive(found.classes)],
            "the class that sensitivity speaks of; check it",
        )
    return found


def _look_at_files(listing: Listing, found: Guess, given: Given) -> None:
    """Their usual size, whether they are volumes, and whether their names tell the patient."""
    spread, column = (
        slice(None, None, max(len(listing.table) // MEASURED_IMAGES, 1)),
        found.data.get("image") or listing.image,
    )
    files = listing.files and listing.files[spread]
    if not files:
        index = ImageIndex([found.data["images"]], "slices" in found.data)
        files = [file for name in listing.table[str(column)][spread] if name for file in index.find(name)]
    sides, volumes = [], []
    for file in files:
        with suppress(Exception):  # `study plan` names the files that cannot be read
            sides.append(math.sqrt(math.prod(decode(file.read(), Decoding(8, 8))[1])))
            continue
        with suppress(Exception):
            volumes.append(slice_shape(file))
    if len(volumes) > len(sides):
        found.settle("slices", SLICES, _VOLUMES)
        sides, found.images_in_case = [math.sqrt(math.prod(each)) for each in volumes], SLICES
    found.side = max(round(statistics.median(sides or [DEFAULT_SIZE])), 4)
    labels = listing.table[(found.data.get("target") or listing.target)[0]]
    ungrouped = given.group is None and not {"group", "case"} & set(found.data)
    if ungrouped and (pattern := shared_prefix(listing.table[str(column)], labels)):
        found.settle(
            "group", {"column": column, "pattern": pattern}, "names share their first part, as a patient's do; check it"
        )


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
    found = Guess(name_as_text(images.absolute().stem), len(listing.table), {"arrays" if packed else "images": images})
    if packed:
        found.settle("task", given.task or "classification", "as given" if given.task else "the usual one for arrays")
        return found
    if slices:
        found.settle("slices", slices, _VOLUMES)
    classes = sorted(set(listing.table["class"]))
    if len(classes) < 2 or "" in classes:
        raise InputError(
            f"{images}: not every image is in a class's subfolder. Give a table: study init LABELS --images DIR"
        )
    found.settle("task", "classification", f"a folder for each of {len(classes)} classes: {some(classes)}")
    if listing.split:
        found.settle(
            "split", listing.split, "from the folders' names: " + some(sorted(set(listing.table[listing.split])))
        )
    found.warnings += map(str, listing.warnings)
    subfolders = {name.casefold() for name in listing.table["subfolder"]}
    if subfolders <= set(PART_NAMES) and not listing.split:
        found.settle("split", "subfolder", "each class has the subfolders " + some(sorted(subfolders)))
    elif given.target:
        found.settle("target", [listing.table.find(name) or name for name in given.target], "as given")
    elif shared := shared_subfolders(listing.table):
        question = f"Which are the classes: 'class' ({some(classes, 3)}) or 'subfolder' ({some(shared, 3)})?"
        found.settle("target", [ask(question, ["class", "subfolder"], "--target")], "as answered")
    elif "" not in subfolders and given.group != "none":
        found.settle("group", "subfolder", "each class has subfolders, which are often patients")
    return found


def _from_table(labels: Path, images: Path, given: Given) -> Guess:
    table = read_table(labels, [name for name in (given.image, *given.target) if name])
    folder = labels.absolute().parent.name if labels.stem.casefold() in _PLAIN_NAMES else ""
    found = Guess(name_as_text(folder or labels.stem), len(table), {"labels": labels, "images": images})
    for name in filter(None, (given.image, *given.target, given.group != "none" and given.group)):
        table[str(name)]
    image = _image_column(table, found, given)
    rest = [name for name in table.columns if name != image and len(set(table.names(name)) - {""}) > 1]
    for name in rest:
        if {cell.casefold() for cell in table[name]} <= set(PART_NAMES) and "split" not in found.data:
            found.settle("split", name, "it holds train, validation or test")
    patients = [name for name in patient_columns(table) if name in rest and name not in given.target]
    if given.group not in (None, "none"):
        found.settle("group", table.find(str(given.group)), "as given")
    elif patients and given.group is None:
        group = (
            patients[0]
            if len(patients) == 1
            else ask("Which column names the patient?", [*patients, "none"], "--group")
        )
        if group != "none":
            found.settle("group", group, "its name suggests patients, and its values repeat")
    rest = [name for name in rest if name not in (found.data.get("split"), found.data.get("group"), *patients)]
    _target(table, rest, found, given)
    if separator := found.data.get("separator"):  # the same findings may have columns of their own too
        listed = {
            cells.column_key(part) for cell in set(table[found.data["target"][0]]) for part in cell.split(separator)
        }
        rest = [name for name in rest if cells.column_key(name) not in listed]
    few = [name for name in rest if name not in found.data["target"] and len(set(table.names(name))) <= 6]
    _case(table, rest, found)
    scales = [name for name in rest if _SCALE.search(cells.column_key(name)) and name not in found.data["target"]]
    if scales and "scale" in search_spaces.tasks.TASKS[found.data["task"]].own_keys:
        found.possible_scale = scales[0]
    measured = [name for name in rest if name not in (*found.data["target"], *scales) and not cells.identifies(name)]
    found.possible_inputs = [
        name
        for name in measured
        if _SEX.match(cells.column_key(name))
        or (np.isfinite(table.numbers(name)).mean() > 0.9 and not _ASIDE.match(cells.column_key(name)))
    ][:8]
    if few:
        found.settle("subgroups", few[:4], "few distinct values; the report breaks results down by them")
    return found


def _case(table: Table, rest: list[str], found: Guess) -> None:
    if "case" not in search_spaces.tasks.TASKS[found.data["task"]].own_keys or "slices" in found.data:
        return
    for name in filter(lambda name: _EXAM.fullmatch(cells.column_key(name)), rest):
        sizes = Counter(table[name])
        labelled = set(zip(table[name], *(table[each] for each in found.data["target"]), strict=True))
        if len(labelled) == len(sizes) < len(table) and max(sizes.values()) <= MAX_VIEWS:
            found.settle("case", name, "its rows share a label, so they are taken as the views of one exam")
            found.rows, found.images_in_case = len(sizes), len(table) / len(sizes)
            return


def _image_column(table: Table, found: Guess, given: Given, volumes: bool = False) -> str:
    index, sample = (
        ImageIndex([found.data["images"].absolute()], volumes),
        slice(None, None, max(len(table) // SAMPLE, 1)),
    )
    names = [str(table.find(given.image))] if given.image else list(table.columns)
    matches = {name: [index.find(cell) if cell else [] for cell in table[name][sample]] for name in names}
    # Different files, as a column of ages or classes can match numbered files too.
    shares = {name: len({files[0].location for files in each if files}) / len(each) for name, each in matches.items()}
    best = [name for name in names if shares[name] == max(shares.values())]
    if shares[best[0]] < 0.5 and not volumes:
        with suppress(InputError):  # the ids may name folders of DICOM slices
            series = ImageIndex([found.data["images"].absolute()], volumes=True)
            if any(
                file.slices or file.is_nifti
                for name in names
                for cell in table[name][:5]
                if cell
                for file in series.find(cell)
            ):
                found.settle("slices", SLICES, _VOLUMES)
                return _image_column(table, found, given, volumes=True)
    if not shares[best[0]]:
        raise InputError(
            f"{table.name}: none of its columns ({some(names, 10)}) names files in "
            f"{found.data['images']}. {index.hint('')} Check --images."
        )
    sure = given.image or (len(best) == 1 and shares[best[0]] >= 0.5)
    image = best[0] if sure else ask("Which column names the images?", [n for n in names if shares[n]], "--image")
    matched = np.mean([bool(files) for files in matches[image]])
    found.settle("image", image, f"{matched:.0%} of the values that were tried name a file")
    if matched < 1:
        found.warnings.append("Some rows have no image. `study plan` lists them, and data.drop can leave them out.")
    folders = Counter(file.name.rpartition("/")[0] for files in matches[image] if len(files) > 1 for file in files)
    if len(folders) > 1 and min(folders.values()) > len(matches[image]) / 2:
        plain = [folder for folder in folders if not any(map(_MASKS.search, folder.split("/")))]
        choices = [str(found.data["images"] / folder) for folder in folders]
        chosen = (
            found.data["images"] / plain[0]
            if len(plain) == 1
            else ask("Which folder has the images?", choices, "--images")
        )
        found.settle("images", Path(chosen), f"the ids also fit files in other folders ({some(list(folders))})")
    return image


def _target(table: Table, rest: list[str], found: Guess, given: Given) -> None:
    tasks = {given.task: TASKS[given.task]} if given.task else TASKS
    # The tasks whose columns are known by their names.
    named = {name: each for name, task in tasks.items() if (each := task.columns_by_name(table))}
    if given.target:
        found.settle("target", [table.find(name) for name in given.target], "as given")
    elif named:
        name, columns = next(iter(named.items()))
        found.settle("target", columns, f"named as the columns of a {name} are")
    elif (
        given.task
        and len(
            flags := [
                name
                for name in rest
                if TASKS[given.task].as_written(table, [name, name], True) is not None
                and not _ASIDE.match(cells.column_key(name))
            ]
        )
        > 1
    ):
        found.settle("target", [name for name in flags if not NO_FINDING.fullmatch(name)], "the columns of 0 and 1")
    else:
        for task in tasks.values():
            task.refuse_unnamed(table, asked=given.task is not None)
        plausible = [name for name in rest if not _ASIDE.match(cells.column_key(name))] or rest
        likely = [name for name in plausible if _TARGET.search(cells.column_key(name))] or plausible
        if not likely:
            raise InputError(f"{table.name}: no column is left that varies, so there is nothing to predict.")
        if len(likely) > 1:
            found.settle("target", [ask("Which column is to be predicted?", rest, "--target")], "as answered")
        else:
            found.settle("target", likely, "the one column that looks like a label")
    targets = found.data["target"]
    for name, task in tasks.items():
        if (keys := task.as_written(table, targets, asked=given.task is not None)) is not None:
            for key, value in keys.items():
                found.settle(key, value, "as the cells suggest; check it")
            return found.settle("task", name, "as given" if given.task else "an image may have several of these labels")
    if given.task:
        TASKS[given.task].check_columns(targets)
        return found.settle("task", given.task, "as given")
    if len(targets) > 1:
        task_name = next((name for name, columns in named.items() if columns == targets), "regression")
        return found.settle("task", task_name, f"{len(targets)} target columns")
    numbers, filled = table.numbers(targets[0]), ~table.blanks(targets[0])
    known, distinct = numbers[np.isfinite(numbers)], len(set(table.names(targets[0])[filled]))
    if 2 * len(known) <= filled.sum() or distinct == 2:
        return found.settle("task", "classification", f"{distinct} classes")
    if distinct > MOST_CLASSES or (known % 1).any() or np.ptp(known) > 2 * distinct:
        return found.settle("task", "regression", f"{distinct:,} different numbers, {known.min():g} to {known.max():g}")
    if re.search("label|class|categor|digit|type", targets[0].casefold()):
        return found.settle("task", "classification", f"{distinct} numbered classes")
    question = f"'{targets[0]}' holds {distinct} whole numbers. Are they classes or measurements?"
    return found.settle("task", ask(question, ["classification", "regression"], "--task"), "as answered")
