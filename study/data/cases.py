"""The rows of one exam as one example."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from search_spaces.common.errors import InputError, count, some
from study.data import cache
from study.data.dataset import Dataset
from study.data.inspection import Findings
from study.data.tables.table import Texts, texts

MAX_VIEWS = 64
MIXED = "(mixed)"


def as_cases(views: Dataset, decoded: cache.DecodedRows, names: Texts, least: int, findings: Findings) -> Dataset:
    """`names` has each row's case. The stack has room for at least `least` views."""
    if views.images.shape[2:] == (1, 1):
        raise InputError("data.case: the data holds feature vectors, and a case is made of images.")
    codes, ids = pd.factorize(names)
    cases = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    first, most = np.array([rows[0] for rows in cases]), max(map(len, cases))
    if most > MAX_VIEWS:
        raise InputError(
            f"data.case: '{ids[np.bincount(codes).argmax()]}' has {most:,} images, and the limit is {MAX_VIEWS}."
        )

    def disagreeing(values: NDArray[Any]) -> NDArray[np.intp]:
        usual = values[first][codes]
        differs = (values != usual) & ~(pd.isna(values) & pd.isna(usual))
        return np.unique(codes[differs.reshape(len(codes), -1).any(axis=1)])

    shared = {"label": views.targets, "group": views.groups, "part of the split": views.parts, "inputs": views.inputs}
    for what, values in shared.items():
        if values is not None and values.size and len(odd := disagreeing(values)):
            findings.problems.append(
                f"{count(len(odd), 'case')} whose rows disagree on the {what}: {some(list(ids[odd]))}. Mend them, or "
                "give data.case a column that tells them apart."
            )
    if findings.problems:  # the study stops, and may have no pixels to stack
        stacked = replace(decoded, digests=decoded.digests[first])
    else:
        stacked = cache.from_views(decoded, cases, max(most, least), views.decoding)
    return replace(
        views,
        ids=texts(ids),
        images=stacked.images,
        digests=stacked.digests,
        view_digests=views.digests,
        view_cases=codes,
        inputs=views.inputs[first],
        targets=views.targets[first] if len(views.targets) else views.targets,
        groups=None if views.groups is None else views.groups[first],
        parts=None if views.parts is None else views.parts[first],
        subgroups={
            name: np.where(np.isin(np.arange(len(ids)), disagreeing(values)), MIXED, values[first])
            for name, values in views.subgroups.items()
        },
    )
