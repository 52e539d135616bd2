"""Keeps a study's copies of one picture on one side of its split, and finds those that a fixed split has parted."""

from collections import Counter
from dataclasses import replace

import numpy as np

from analysis.predictions import Integers
from search_spaces.common.errors import count, some
from search_spaces.common.patients import least_label, linked
from study.data.copies import copy_sets
from study.data.dataset import Dataset
from study.data.inspection import Inspection
from study.data.tables.table import texts

COPIES = "copies of one image"  # as a source of groups


def with_copies_together(data: Dataset, inspection: Inspection) -> Dataset:
    """Joins the groups that share a picture. Across the parts of a fixed split, it marks the test rows instead."""
    owners, sets = data.every_image[0], copy_sets([data.pictures])
    if len(set(sets.tolist())) == len(sets):
        return data
    if data.parts is not None:
        data = _with_twins_marked(data, owners, sets, inspection)
    parts = texts([""] * len(data)) if data.parts is None else data.parts
    within_parts = texts(f"{part} {number}" for part, number in zip(parts[owners], sets.tolist(), strict=True))
    joined = np.empty(len(data), np.int64)
    joined[owners] = linked([data.units[owners], within_parts])
    fewer = len(set(data.units)) - len(set(joined.tolist()))
    if not fewer:
        return data
    pairs = [(one, other) for one, other in _pairs(owners, within_parts) if data.units[one] != data.units[other]]
    inspection.say(
        f"Images that seem to be copies are kept on one side of the split ({count(len(pairs), 'pair')})",
        f"{_shown(data, pairs)}.",
    )
    sources = [*data.patients.sources, COPIES]
    return replace(data, patients=replace(data.patients, groups=least_label(joined, data.units), sources=sources))


def _pairs(owners: Integers, sets: np.ndarray) -> list[tuple[int, int]]:
    """Each row that has a later copy, with that copy's row."""
    first: dict[object, int] = {}
    pairs = ((first.setdefault(key, row), row) for key, row in zip(sets.tolist(), owners.tolist(), strict=True))
    return [(one, other) for one, other in pairs if one != other]


def _shown(data: Dataset, pairs: list[tuple[int, int]]) -> str:
    return some([f"{data.ids[one]} = {data.ids[other]}" for one, other in pairs])


def _with_twins_marked(data: Dataset, owners: Integers, sets: Integers, inspection: Inspection) -> Dataset:
    parts = np.asarray(data.parts)[owners]

    def twins(part: str, of: np.ndarray) -> list[tuple[int, int]]:
        learned = dict(zip(sets[of].tolist(), owners[of].tolist(), strict=True))
        own = zip(owners[parts == part].tolist(), sets[parts == part].tolist(), strict=True)
        return list({row: learned[number] for row, number in own if number in learned}.items())

    in_validation = twins("validation", parts == "train")
    if in_validation:
        inspection.warn(
            f"The data's own split has {count(len(in_validation), 'validation row')} with a copy or near copy in "
            "training",
            f"{_shown(data, in_validation)}.",
        )
    if "test" not in parts:  # the test rows are yet to be drawn from the training rows
        doubled = [row for row, _ in twins("train", parts == "validation")]
        return replace(data, has_twin=np.isin(np.arange(len(data)), doubled))
    tested = twins("test", parts != "test")
    if not tested:
        return data
    inspection.warn(
        f"The data's own split has {count(len(tested), 'test row')} with a copy or near copy in training or "
        "validation, so the report gives the scores with and without them",
        f"{_shown(data, tested)}.",
    )
    _name_conflicts(data, tested, inspection)
    return replace(data, has_twin=np.isin(np.arange(len(data)), [row for row, _ in tested]))


def _name_conflicts(data: Dataset, pairs: list[tuple[int, int]], inspection: Inspection) -> None:
    targets = data.targets
    differing = [
        (one, other) for one, other in pairs if not np.array_equal(targets[one], targets[other], equal_nan=True)
    ]
    if data.masks or not differing:  # two drawings of one image always differ
        return
    text = f"The labels conflict in {len(differing):,} of those pairs"
    if targets.ndim == 1:
        kinds = Counter(f"{data.names[targets[one]]} for {data.names[targets[other]]}" for one, other in differing)
        text += f" (the test row has {some([kind for kind, _ in kinds.most_common()])})"
    inspection.warn(text, f"{_shown(data, differing)}.")
