"""The part of the images' paths that stands for a patient, where no word in them says so."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from analysis.predictions import Integers
from search_spaces.common.patients import FEW_GROUPS
from study.data.images.files import without_extension
from study.data.readers.folders import part_of
from study.data.tables.table import Texts, texts

MOST_PARTS = 24  # of a path, that are looked at
GROUPS_IN_A_CLASS = 3  # with fewer, they are kinds of that class
SHARD = 50  # groups within one that only bundles them, as MIMIC's p10/p10000032 does
# These count a patient's images, or bundle many patients.
_COUNTER = re.compile(
    r"(slice|sl|frame|view|tile|patch|crop|aug|z|x|y|left|right|l|r|cc|mlo|pa|ap|lat|od|os)[-_ ]?[0-9]*", re.IGNORECASE
)
_BUNDLE = re.compile(
    r"(part|batch|fold|shard|chunk|images|subset|set|zip|site|cent(er|re)|hospital|scanner)[-_ ]?\w{0,3}", re.IGNORECASE
)


def _parts(path: str) -> list[str]:
    """Its folders but those of a split, and the words of its name. A number stays with a word such as "slice"."""
    *folders, name = without_extension(path).casefold().split("/")
    words: list[str] = []
    for word in re.split("[-_ ]+", name):
        if word.isdigit() and words and words[-1].isalpha() and len(words[-1]) > 2 and _COUNTER.fullmatch(words[-1]):
            words[-1] += word
        else:
            words.append(word)
    return [*(folder for folder in folders if not part_of(folder)), *words][:MOST_PARTS]


def shared_part(paths: Texts, labels: Sequence[Texts], are_classes: bool) -> Texts | None:
    """Each path's first folder or word that has many values, repeats, and is not one of the `labels`."""
    table = pd.DataFrame(map(_parts, paths)).fillna("")
    context = np.zeros(len(table), np.int64)  # equal for the paths that agree so far
    candidates = []
    for _, column in table.items():
        values, distinct = texts(column), set(column)
        if all(map(_COUNTER.fullmatch, distinct - {""})):
            continue
        context = _pairs(context, values)
        if context.max() + 1 == len(context):
            break
        is_label = any(_is_label(values, own, are_classes) for own in labels)
        if len(distinct - {""}) >= FEW_GROUPS and not is_label and not all(map(_BUNDLE.fullmatch, distinct)):
            candidates.append(values)
    if not candidates:
        return None
    outer = candidates[0]
    for inner in candidates[1:2]:
        if len(set(inner)) == _pairs(outer, inner).max() + 1 >= SHARD * len(set(outer)):
            return inner
    return outer


def _pairs(one: Texts | Integers, other: Texts) -> Integers:
    """A number for each combination of two values."""
    return pd.factorize(pd.factorize(one)[0] * len(other) + pd.factorize(other)[0])[0]


def _is_label(values: Texts, labels: Texts, are_classes: bool) -> bool:
    if are_classes:
        kinds = len(set(values))
        return _pairs(values, labels).max() + 1 == kinds < GROUPS_IN_A_CLASS * len(set(labels))
    return bool(
        np.mean([value.lstrip("0") == label.lstrip("0") for value, label in zip(values, labels, strict=True)]) > 0.9
    )


def numbering_restarts(paths: Texts, parts: Texts) -> bool:
    """Whether the parts of a split have files of one name, so that equal names are not one patient's."""
    names = texts("/".join(_parts(path)) for path in paths)
    return bool(_pairs(names, parts).max() + 1 > len(set(names)))
