"""The rows of one exam as one example."""

import hashlib
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.predictions import Integers
from search_spaces.common.errors import InputError, count, some
from search_spaces.values import Columns
from study.data.dataset import Dataset
from study.data.inspection import Inspection
from study.data.tables.table import Table, Texts, texts
from trainables.data.views import ABSENT, CaseImages

MAX_VIEWS = 64
MIXED = "(mixed)"
VIEW, CASE = "(view)", "(case)"  # columns that a table gains


class LongForm(NamedTuple):
    """A table with a row for each image."""

    table: Table
    image: str | None  # its one column of images
    case: str | None  # and of cases
    rows: Integers  # of the user's table, that each comes from


def in_long_form(table: Table, image: Columns | None, case: Columns | None) -> LongForm:
    """`image` may list a column for each view, and `case` several columns that together name a case."""
    if isinstance(case, list):
        parts = [np.where(table.blanks(column), "", table.names(column)) for column in case]
        names = ("/".join(row) if all(row) else "" for row in zip(*parts, strict=True))
        table, case = table.with_columns(**{CASE: names}), CASE
    if not isinstance(image, list):
        return LongForm(table, image, case, np.arange(len(table)))
    views = np.stack([np.where(table.blanks(column), "", table[column]) for column in image], axis=1)
    filled = views != ""
    if case is None:
        table, case = table.with_columns(**{CASE: views[np.arange(len(table)), filled.argmax(axis=1)]}), CASE
    filled[:, 0] |= ~filled.any(axis=1)  # a row with no image must not vanish
    rows = np.nonzero(filled)[0]
    return LongForm(table.take(rows).with_columns(**{VIEW: views[filled]}), VIEW, case, rows)


def view_order(view: NDArray[Any]) -> bytes:
    """The key by which a case's views are sorted, so that the order of their rows changes nothing."""
    return hashlib.sha256(view.tobytes()).digest()


def as_cases(
    views: Dataset, names: Texts, least: int, inspection: Inspection, patients: Texts | None = None
) -> Dataset:
    """Gathers rows by `names`, which has the case of each. Every case gets room for at least `least` views.

    A case's rows must agree on `patients`, which has the key of each as the table gives it.
    """
    if views.geometry.is_vector:
        raise InputError("data.case: the data holds feature vectors, and a case is made of images.")
    case_of_row, ids = pd.factorize(names)
    sizes = np.bincount(case_of_row)
    if sizes.max() > MAX_VIEWS:
        raise InputError(
            f"data.case: '{ids[sizes.argmax()]}' has {sizes.max():,} images, and the limit is {MAX_VIEWS}."
        )
    cases = np.split(np.argsort(case_of_row, kind="stable"), np.cumsum(sizes)[:-1])
    first = np.array([rows[0] for rows in cases])

    def disagreeing(values: NDArray[Any]) -> NDArray[np.intp]:
        """The cases whose rows differ in these values."""
        usual = values[first][case_of_row]
        differs = (values != usual) & ~(pd.isna(values) & pd.isna(usual))
        return np.unique(case_of_row[differs.reshape(len(views), -1).any(axis=1)])

    shared = {
        "label": views.targets,
        "patient": patients,
        "part of the split": views.parts,
        "inputs": views.inputs.columns,
    }
    for what, values in shared.items():
        if values is None or not values.size:
            continue
        odd = disagreeing(values)
        if len(odd):
            inspection.problems.append(
                f"{count(len(odd), 'case')} whose rows disagree on the {what}: {some(list(ids[odd]))}. Mend them, or "
                "list in data.case a further column that tells them apart."
            )

    geometry = replace(views.geometry, kind="views", tiles=max(int(sizes.max()), least))
    places, digests = np.full((len(cases), geometry.tiles), ABSENT), np.empty(len(cases), np.uint64)
    for case, rows in enumerate(cases):
        if len(rows) > 1 and not inspection.problems:  # else the study stops, and may have no pixels
            rows = np.array(sorted(rows, key=lambda row: view_order(views.images[row])))
        places[case, : len(rows)] = rows
        digests[case] = int.from_bytes(hashlib.sha256(views.digests[rows].tobytes()).digest()[:8])
    images = CaseImages(cast(NDArray[Any], views.images), places)
    subgroups = {}
    for name, levels in views.subgroups.items():
        subgroups[name] = levels[first]
        subgroups[name][disagreeing(levels)] = MIXED
    return replace(
        views,
        ids=texts(ids),
        images=images,
        digests=digests,
        intake=replace(views.intake, geometry=geometry),
        view_digests=views.digests,
        view_cases=case_of_row,
        inputs=views.inputs[first],
        targets=views.targets[first] if len(views.targets) else views.targets,
        patients=replace(views.patients, groups=None if views.groups is None else views.groups[first]),
        parts=None if views.parts is None else views.parts[first],
        subgroups=subgroups,
    )
