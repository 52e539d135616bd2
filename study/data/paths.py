"""The part of the images' paths that stands for a patient, where no word in them says so."""

import re
from collections.abc import Sequence
from typing import NamedTuple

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
_DATE = re.compile("(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]")
_AUGMENTED = re.compile("(aug(mented)?|orig(inal)?|copy|[hv]?flip(ped)?|mirror(ed)?|rot(ated)?|zoom(ed)?|noise)[0-9]*")
_LAST_NUMBER = re.compile(r"(.*[0-9])(?:\.|(?=[a-z]))([a-z]*[0-9]{1,3}|[lr]|o[ds])")  # as in a3s7, a3.7 and 37l
_NUMBERED = re.compile("([a-z]*)([0-9]+)")
_IMAGE_WORDS = ("", "i", "im", "img", "image", "pic", "photo", "scan", "s", "f", "t", "v", "n")  # before its number
_LIKE_AN_ID = re.compile("[a-z]+[0-9]+|(?!(19|20)[0-9]{2}$)[0-9]{3,}")
ODD = 4  # times as many paths as a usual id has
FEWEST_IN_DOUBT = 5  # values, below which a part is a kind of image


class SharedPart(NamedTuple):
    values: Texts
    doubt: str = ""  # why it may not be the patient


def _parts(path: str) -> list[str]:
    """Its folders but those of a split, and the words of its name but those that mark an augmented copy.

    A number stays with a word such as "slice".
    """
    *folders, name = without_extension(path).casefold().split("/")
    words: list[str] = []
    for word in re.split("[-_ ]+", name):
        if word.isdigit() and words and words[-1].isalpha() and len(words[-1]) > 2 and _COUNTER.fullmatch(words[-1]):
            words[-1] += word
        else:
            words.append(word)
    words = [word for word in words if not _AUGMENTED.fullmatch(word)] or words
    return [*(folder for folder in folders if not part_of(folder)), *words][:MOST_PARTS]


def _table_of(paths: Texts) -> pd.DataFrame:
    """A column for each part. If every name ends in a number of its own, that is one too."""
    rows = list(map(_parts, paths))
    endings = [_LAST_NUMBER.fullmatch(row[-1]) for row in rows]
    if all(endings):
        rows = [[*row[:-1], *ending.groups()] for row, ending in zip(rows, endings, strict=True) if ending]
    width = max(map(len, rows), default=0)
    return pd.DataFrame([row + [""] * (width - len(row)) for row in rows])


def shared_part(paths: Texts, labels: Sequence[Texts], are_classes: bool) -> SharedPart | None:
    """Each path's first folder or word that has many values, repeats, and is not one of the `labels`."""
    context = np.zeros(len(paths), np.int64)  # equal for the paths that agree so far
    many, few = list[Texts](), list[Texts]()
    for _, column in _table_of(paths).items():
        names_a_label = any(is_label(texts(column), own, are_classes) for own in labels)
        is_a_digit = set(column) <= set("01234") and not names_a_label and len(set(column)) > 2
        if is_a_digit or all(map(_COUNTER.fullmatch, set(column) - {""})):
            continue
        context = _pairs(context, texts(column))
        values = _without_odd_words(texts(column))
        distinct, named = set(values) - {""}, context[values != ""]
        repeats = len(set(named.tolist())) < len(named)
        if not (names_a_label or all(map(_BUNDLE.fullmatch, distinct)) or all(map(_DATE.fullmatch, distinct))):
            if len(distinct) >= FEW_GROUPS and (many or repeats):
                many.append(values)
            elif len(distinct) >= FEWEST_IN_DOUBT and repeats and all(map(_LIKE_AN_ID.fullmatch, distinct)):
                few.append(values)
        if context.max() + 1 == len(context):
            break
    if many:
        return _of_two(*many[:2]) if len(many) > 1 else SharedPart(many[0])
    if few:
        return SharedPart(few[0], f"the part '{few[0][0]}' has only {len(set(few[0]))} values")
    return None


def _without_odd_words(values: Texts) -> Texts:
    """Among numbered ids, a word that very many paths have belongs to another scheme of names, such as "val"."""
    counts = pd.Series(values[values != ""]).value_counts()
    shapes = counts.index.str.replace("[0-9]+", "0", regex=True)
    is_alone = ~shapes.duplicated(keep=False)
    is_odd = is_alone & (counts > ODD * counts.median()) & (is_alone.mean() < 0.5)
    return np.where(pd.Series(values).isin(counts.index[is_odd]), "", values)


def _of_two(first: Texts, second: Texts) -> SharedPart:
    """The first, unless it only bundles the patients or counts their images."""
    firsts, seconds = len(set(first)), len(set(second))
    repeats, is_nested = seconds < len(second), seconds == _pairs(first, second).max() + 1
    extends = all(inner.startswith(outer) for outer, inner in zip(first, second, strict=True))
    if repeats and is_nested and (extends or seconds >= SHARD * firsts):
        return SharedPart(second)
    if not (repeats and all(map(str.isdigit, first)) and _counts_within(first, second)):
        return SharedPart(first)
    if not _counts_within(second, first):
        return SharedPart(second)
    if second[0].rstrip("0123456789") in _IMAGE_WORDS:
        return SharedPart(first)
    return SharedPart(first, f"either '{first[0]}' or '{second[0]}' may be that part")


def _counts_within(values: Texts, groups: Texts) -> bool:
    """Whether most groups number their rows with these values, from 0 or 1 on and without a gap."""
    matches = [match for match in map(_NUMBERED.fullmatch, values) if match]
    if len(matches) < len(values):
        return False
    numbers = pd.Series([float(match[2]) for match in matches]).groupby(groups).agg(["min", "max", "nunique"])
    return bool(((numbers["min"] <= 1) & (numbers["max"] - numbers["min"] < numbers["nunique"])).mean() > 0.9)


def _pairs(one: Texts | Integers, other: Texts) -> Integers:
    """A number for each combination of two values."""
    return pd.factorize(pd.factorize(one)[0] * len(other) + pd.factorize(other)[0])[0]


def is_label(values: Texts, labels: Texts, are_classes: bool) -> bool:
    """Whether they mostly spell the labels, or name a few kinds of each class."""
    same = [value.lstrip("0") == label.casefold().lstrip("0") for value, label in zip(values, labels, strict=True)]
    kinds, determines_label = len(set(values)), len(set(values)) == _pairs(values, labels).max() + 1
    are_kinds = are_classes and determines_label and kinds < GROUPS_IN_A_CLASS * len(set(labels))
    return bool(np.mean(same) > 0.6 or are_kinds)


def numbering_restarts(paths: Texts, parts: Texts) -> bool:
    """Whether the parts of a split have files of one name, so that equal names are not one patient's."""
    names = texts("/".join(_parts(path)) for path in paths)
    return bool(_pairs(names, parts).max() + 1 > len(set(names)))
