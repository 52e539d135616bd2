"""The rows of one exam as one example."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from search_spaces.common.errors import InputError, count, some
from study.data import cache
from study.data.dataset import Dataset
from study.data.inspection import Inspection
from study.data.tables.table import Texts, texts

MAX_VIEWS = 64
MIXED = "(mixed)"


def as_cases(views: Dataset, names: Texts, least: int, inspection: Inspection) -> Dataset:
    """Gathers rows by `names`, which has the case of each. Every case gets room for at least `least` views."""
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
        "group": views.groups,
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
                "give data.case a column that tells them apart."
            )

    geometry = replace(views.geometry, kind="views", tiles=max(int(sizes.max()), least))
    if inspection.problems:  # the study stops, and may have no pixels to gather
        images, digests = views.images, views.digests[first]
    else:
        gathered = cache.from_views(views.images, views.digests, cases, geometry, views.intake.decoding)
        images, digests = geometry.unstacked(gathered.images), gathered.digests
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
        groups=None if views.groups is None else views.groups[first],
        parts=None if views.parts is None else views.parts[first],
        subgroups=subgroups,
    )
