"""Labelled data from elsewhere, in a study's terms: its columns and classes are matched, and seen rows refused."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search_spaces.common import cells
from search_spaces.common.errors import InputError, count, raise_all, some
from search_spaces.loading import validated
from search_spaces.schema import FROM_DICOM, Data, External, Pattern, Spec
from study.data import cache, loading
from study.data.dataset import Dataset, Frame
from study.data.images.index import ImageIndex
from study.data.inspection import Findings
from study.data.readers import read_listing
from study.data.readers.listing import Listing
from study.data.suspicions import patient_columns
from study.data.tables.table import Texts
from study.data.tasks import TASKS
from study.data.tasks.base import Targets

TRIED_ROWS = 100  # of a column, to see whether it names files
_LABELS = ("label", "class", "y", "target")


@dataclass(frozen=True)
class Seen:
    """What a study knows of its own rows. None of it is an image."""

    names: Sequence[str]  # of the targets or classes
    groups: Texts | None
    digests: NDArray[np.uint64] | None  # None if they were not stored, and the data is gone

    @classmethod
    def of(cls, data: Dataset) -> "Seen":
        return cls(data.names, data.groups, data.every_image[1])


def load_external(
    spec: Spec,
    block: External,
    frame: Frame,
    seen: Seen,
    source: str,
    progress: cache.OnProgress | None = None,
    every_part: bool = False,
) -> tuple[Dataset, Findings]:
    """Of an official split it takes the test part, or `every_part`. One error lists all that is wrong with the set."""
    data = spec.data.elsewhere(block).model_copy(update={"inputs": [], "unit": spec.data.unit})  # the frame names those
    if (
        any(each.window for each in spec.setups.values())
        and data.window != spec.data.window
        and "window" in block.model_fields_set
    ):
        raise InputError(
            f"{source}: the study's setups differ in their window, so the set cannot have its own. Remove it."
        )
    findings = Findings(data.drop)
    with findings.gathering():
        if bool(data.case) != bool(frame.views) or bool(data.scale) != frame.scaled:
            raise InputError("it must have case and scale if the study has them, and not otherwise.")
        if (data.scale == FROM_DICOM) != (spec.data.scale == FROM_DICOM) and not data.unit:
            raise InputError(
                "one scale is a column and the other DICOM's, and the study names no unit that could relate them. "
                "Give this set's scale as the study does."
            )
        wanted, listing = data.target, read_listing(data)
        data = _with_its_own_columns(data, listing, block.model_fields_set, seen)
        data = data if every_part else data.model_copy(update={"where": _test_part(data, listing) | data.where})
        if data.labels and data.target != wanted:
            findings.warn(f"{some(data.target, 20)} is taken for the study's {some(wanted, 20) or 'target'}")
        new = loading.load(data, spec.protocol.seed, findings, progress, like=frame)
        if data.where and not block.where:
            findings.drop("outside its official test part", findings.dropped.pop(loading.OUTSIDE_WHERE, 0))
        _refuse_seen(new, seen, data.match_case, findings)
        named = Targets(new.targets, [_as_in_the_study(name, block, spec.data, seen) for name in new.names])
        new = replace(
            new,
            targets=TASKS[data.task].reading(data.separator, data.unknown).matched(named, seen.names, data.match_case),
            names=seen.names,
        )
    raise_all(source, findings.problems)
    return new, findings


def _with_its_own_columns(data: Data, listing: Listing, named: set[str], seen: Seen) -> Data:
    """A column that the set lacks, and that only the study's spec names, gives way to the one that plainly means it."""
    table, changes = listing.table, dict[str, object]()

    def lacks(*columns: str | None) -> bool:
        return not (columns and all(column and table.find(column) for column in columns))

    if lacks(data.image):
        changes["image"] = None if listing.image else _column_of_files(listing, bool(data.slices)) or data.image
    targets = data.target
    if lacks(*data.target):
        labels = [name for name in table.columns if cells.column_key(name) in _LABELS]
        candidates = (
            listing.target,
            TASKS[data.task].columns_by_name(table),
            [] if lacks(*seen.names) or TASKS[data.task].has_classes else seen.names,
            labels if len(labels) == 1 and TASKS[data.task].has_classes else [],
        )
        changes["target"] = targets = list(next(filter(None, candidates), data.target))
    changes["separator"] = data.separator if len(targets) == 1 else None
    if lacks(data.group_column) and not (isinstance(data.group, Pattern) and not data.group_column):
        changes["group"] = patients[0] if len(patients := patient_columns(table)) == 1 else None
    changes["subgroups"] = [name for name in data.subgroups if table.find(name)]
    return data.model_copy(update={key: value for key, value in changes.items() if key not in named})


def _test_part(data: Data, listing: Listing) -> dict[str, list[str]]:
    """As a condition of `where`."""
    if not (split := data.split or listing.split):
        return {}
    tests = sorted({cell for cell in listing.table[split] if cells.PART_NAMES.get(cell.casefold()) == "test"})
    return {split: tests} if tests else {}


def _column_of_files(listing: Listing, volumes: bool) -> str | None:
    if isinstance(listing.images, np.ndarray):
        return None
    index, table = ImageIndex(listing.images, volumes), listing.table
    # Different files, as a column of ages or classes can match numbered files too.
    files = {
        name: len({file.location for cell in table[name][:TRIED_ROWS] if cell for file in index.find(cell)[:1]})
        for name in table.columns
    }
    best = [name for name, found in files.items() if found == max(files.values()) > min(len(table), TRIED_ROWS) / 2]
    return best[0] if len(best) == 1 else None


def _as_in_the_study(name: str, block: External, own: Data, seen: Seen) -> str:
    """A class may come by its code or by the name that the study gave it."""

    def key(text: str) -> str:
        return cells.truth_key(cells.name_key(text, own.match_case))

    codes = {key(code): code for code in seen.names}
    by_name = {key(given): codes[key(code)] for code, given in own.classes.items() if key(code) in codes}
    renamed = {key(code): given for code, given in block.classes.items()}.get(key(name))
    if renamed is None:
        return name if name in seen.names else (by_name | codes).get(key(name), name)
    return (codes | by_name).get(key(renamed), renamed)


def _refuse_seen(new: Dataset, seen: Seen, match_case: bool, findings: Findings) -> None:
    """A row that the study trained or validated on would flatter it without any sign."""
    if seen.digests is None:
        findings.warn(
            "Its images could not be compared with the study's own, which are gone", "--data FOLDER finds them."
        )
    elif copies := list(new.ids[np.unique(new.every_image[0][np.isin(new.every_image[1], seen.digests)])]):
        findings.problems.append(
            f"{count(len(copies), 'image')} that the study has seen: {some(copies)}. Use new ones."
        )
    if seen.groups is None:
        return
    known = {cells.name_key(group, match_case) for group in set(seen.groups)}
    if new.groups is None:
        findings.warn(
            "It names no patients, so none could be compared with the study's, and its rows count as independent"
        )
    elif both := sorted(group for group in set(new.groups) if cells.name_key(group, match_case) in known):
        findings.problems.append(
            f"{count(len(both), 'group')} that the study has seen: {some(both)}. Use new ones. If only the numbers "
            "coincide, put the site's name before its ids."
        )


def block_of_file(source: Path, images: Path | None) -> dict[str, Any]:
    """The keys that read a table, an .npz, or a folder for each class."""
    if not source.exists() and not any(parent.is_file() for parent in source.parents):
        raise InputError(f"{source}: no such file or folder.")
    if source.suffix.lower() == ".npz" or any(source.glob("*ubyte*")):
        return {"arrays": source.absolute()}
    if source.suffix.lower() == ".zip" or not source.is_file():
        return {"images": source.absolute()}
    pictures = {"arrays" if images.suffix.lower() == ".npz" else "images": images.absolute()} if images else {}
    return {"labels": source.absolute()} | pictures


def block_of_spec(given: dict[str, Any], own: Data, source: str) -> External:
    """Another spec's `data`. Its size and the like are ignored, as the model fixes those."""
    if (task := str(given.get("task", own.task)).lower()) != own.task:
        raise InputError(f"{source}: its task is {task}, and the study's is {own.task}.")
    unit = str(given.get("unit", "")).strip()
    if unit and own.unit and unit.casefold().removesuffix("s") != own.unit.casefold().removesuffix("s"):
        raise InputError(f"{source}: its unit is {unit}, and the study's is {own.unit}. Convert its targets.")
    fixed = set(Data.model_fields) - set(External.model_fields)
    return validated(External, {key: value for key, value in given.items() if key not in fixed}, f"{source}: data")
