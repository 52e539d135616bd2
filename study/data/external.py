"""Labelled data from elsewhere, in a study's terms: its columns and classes are matched, and seen rows refused."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search_spaces import cells
from search_spaces.errors import InputError, count, raise_all, some
from search_spaces.loading import validated
from search_spaces.schema import Data, External, Spec
from study.data import cache, dataset
from study.data.dataset import Dataset, Frame
from study.data.findings import Findings
from study.data.images.files import ImageIndex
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
        return cls(data.names, data.groups, data.digests)


def load_external(
    spec: Spec, block: External, frame: Frame, seen: Seen, source: str, progress: cache.OnProgress | None = None
) -> tuple[Dataset, Findings]:
    """Raises one error that lists all that is wrong with the set."""
    data = spec.data.elsewhere(block).model_copy(update={"inputs": []})  # the frame names those
    findings = Findings(data.drop)
    with findings.gathering():
        data = _with_its_own_columns(data, read_listing(data), block.model_fields_set, seen)
        new = dataset.load(data, spec.protocol.seed, findings, progress, like=frame)
        _refuse_seen(new, seen, findings)
        named = Targets(new.targets, [_as_in_the_study(name, block, spec.data, seen) for name in new.names])
        new = replace(new, targets=TASKS[data.task].matched(named, seen.names, data.match_case), names=seen.names)
    raise_all(source, findings.problems)
    return new, findings


def _with_its_own_columns(data: Data, listing: Listing, named: set[str], seen: Seen) -> Data:
    """A column that the set lacks, and that only the study's spec names, gives way to the one that plainly means it."""
    table, changes = listing.table, dict[str, object]()

    def lacks(*columns: str | None) -> bool:
        return not (columns and all(column and table.find(column) for column in columns))

    if lacks(data.image):
        changes["image"] = None if listing.image else _column_of_files(listing) or data.image
    if lacks(*data.target):
        labels = [name for name in table.columns if cells.column_key(name) in _LABELS]
        candidates = (
            listing.target,
            TASKS[data.task].columns_by_name(table),
            [] if lacks(*seen.names) or TASKS[data.task].has_classes else seen.names,
            labels if len(labels) == 1 else [],
        )
        changes["target"] = list(next(filter(None, candidates), data.target))
    if lacks(data.group):
        changes["group"] = patients[0] if len(patients := patient_columns(table)) == 1 else None
    changes["subgroups"] = [name for name in data.subgroups if table.find(name)]
    changes = {key: value for key, value in changes.items() if key not in named}
    if (split := data.split or listing.split) and "test" in map(str.casefold, table[split]):
        changes["where"] = {split: ["test"]} | data.where
    return data.model_copy(update=changes)


def _column_of_files(listing: Listing) -> str | None:
    if isinstance(listing.images, np.ndarray):
        return None
    index, table = ImageIndex(listing.images), listing.table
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


def _refuse_seen(new: Dataset, seen: Seen, findings: Findings) -> None:
    """A row that the study trained or validated on would flatter it without any sign."""
    if seen.digests is None:
        findings.warn(
            "Its images could not be compared with the study's own, which are gone", "--data FOLDER finds them."
        )
    elif copies := list(new.ids[np.isin(new.digests, seen.digests)]):
        findings.problems.append(
            f"{count(len(copies), 'image')} that the study has seen: {some(copies)}. Use new ones."
        )
    if seen.groups is None:
        return
    if new.groups is None:
        findings.warn(
            "It names no patients, so none could be compared with the study's, and its rows count as independent"
        )
    elif both := sorted(set(new.groups) & set(seen.groups)):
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


def block_of_spec(given: dict[str, Any], task: str, source: str) -> External:
    """Another spec's `data`. Its size and the like are ignored, as the model fixes those."""
    if (own := str(given.get("task", task)).lower()) != task:
        raise InputError(f"{source}: its task is {own}, and the study's is {task}.")
    fixed = set(Data.model_fields) - set(External.model_fields)
    return validated(External, {key: value for key, value in given.items() if key not in fixed}, f"{source}: data")
