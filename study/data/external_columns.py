"""An external set's columns and classes in a study's terms, where their names differ."""

from collections.abc import Sequence

import numpy as np

from search_spaces.common import cells
from search_spaces.common.patients import INDEPENDENT
from search_spaces.data_schema import Data, External, Pattern
from search_spaces.values import Columns, listed
from study.data.images.index import ImageIndex
from study.data.readers.listing import Listing
from study.data.tables.table import Table
from study.data.tasks import TASKS

TRIED_ROWS = 100  # of a column, to see whether it names files
_LABELS = ("label", "class", "y", "target")


def _has(table: Table, columns: Sequence[str | None]) -> bool:
    return bool(columns) and all(column and table.find(column) for column in columns)


def with_its_own_columns(data: Data, listing: Listing, named: set[str], study_names: Sequence[str]) -> Data:
    """Replaces each inherited column that the set lacks by the one that plainly means it.

    `named` has the keys that the set's own block gives, which stay. `study_names` are the study's targets or classes.
    """
    table = listing.table
    changes: dict[str, object] = {"subgroups": [name for name in data.subgroups if table.find(name)]}
    changes["image"] = image_column(data, listing)
    targets = data.target if _has(table, data.target) else _target_columns(data, listing, study_names)
    changes["target"] = targets
    changes["separator"] = data.separator if len(targets) == 1 else None
    grouped_by_path = isinstance(data.group, Pattern) and not data.group_column
    if not (grouped_by_path or data.group == INDEPENDENT or _has(table, [data.group_column])):
        changes["group"] = None  # any column of patients is found as the study's own would be
    return data.model_copy(update={key: value for key, value in changes.items() if key not in named})


def image_column(study: Data, listing: Listing) -> Columns | None:
    """The study's, or else the one that plainly names the set's files."""
    if _has(listing.table, listed(study.image)):
        return study.image
    return None if listing.image else _column_of_files(listing, study.has_volumes) or study.image


def _target_columns(data: Data, listing: Listing, study_names: Sequence[str]) -> list[str]:
    table, task = listing.table, TASKS[data.task]
    if data.masks:
        return []
    known = listing.target or task.columns_by_name(table)
    if known:
        return list(known)
    if task.has_classes:
        labels = [name for name in table.columns if cells.column_key(name) in _LABELS]
        return labels if len(labels) == 1 else data.target
    return list(study_names) if _has(table, study_names) else data.target


def _column_of_files(listing: Listing, volumes: bool) -> str | None:
    """The one column whose cells name the most files, if they are most of those tried."""
    if isinstance(listing.images, np.ndarray):
        return None
    index, table = ImageIndex(listing.images, volumes, listing.ignored, volumes), listing.table
    # Different files count, as a column of ages or classes can match numbered files too.
    files = {
        name: len({file.location for cell in table[name][:TRIED_ROWS] if cell for file in index.find(cell)[:1]})
        for name in table.columns
    }
    most = max(files.values())
    best = [name for name, number in files.items() if number == most]
    return best[0] if len(best) == 1 and most > min(len(table), TRIED_ROWS) / 2 else None


def class_in_the_study(name: str, block: External, study: Data, study_names: Sequence[str]) -> str:
    """The study's code for one of a set's classes, which may come by its code or by the name that the study gave it."""

    def key(text: str) -> str:
        return cells.truth_key(cells.name_key(text, study.match_case))

    by_code = {key(code): code for code in study_names}
    by_name = {key(given): by_code[key(code)] for code, given in study.classes.items() if key(code) in by_code}
    renamed = {key(code): given for code, given in block.classes.items()}.get(key(name))
    if renamed is not None:
        return (by_code | by_name).get(key(renamed), renamed)
    if name in study_names:
        return name
    return (by_name | by_code).get(key(name), name)
