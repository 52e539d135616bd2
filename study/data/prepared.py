"""A study's data: loaded, split, checked, and identified by a fingerprint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

import analysis.tasks
from search_spaces.common import cells
from search_spaces.common.errors import InputError, count, raise_all, some, suggest
from search_spaces.schema import Data, Spec
from study.data import cache, loading
from study.data.dataset import Dataset
from study.data.fingerprints import digest_of, fingerprint_of
from study.data.held_out import OUTLIERS, HeldOutRows, Seen, load_external, load_outliers, require_same_rows
from study.data.inspection import Inspection
from study.data.row_loader import id_order
from study.data.splits import Split, make_split
from study.data.tasks import TASKS, Task

MIN_ROWS = 2  # in each part of a split


@dataclass(frozen=True)
class Prepared:
    """A study's data and its split.

    With held-out classes, `data` names the others only, and the held-out rows have the target -1.
    """

    data: Dataset
    split: Split
    sets: Mapping[str, HeldOutRows]  # the spec's outliers and external sets, by name
    inspection: Inspection

    def fingerprint(self) -> dict[str, str]:
        """A digest of each thing that training depends on."""
        split, groups = self.split, self.data.groups
        parts = [split.test, *(rows for fold in split.folds for rows in fold)]
        return fingerprint_of(self.data) | {
            "groups": digest_of(() if groups is None else groups),
            "splits": digest_of(rows.tobytes() for rows in parts),
        }


def prepare(spec: Spec, source: str = "spec", progress: cache.OnProgress | None = None) -> Prepared:
    """Loads, splits and checks the data. Raises one error that lists all that is wrong with it."""
    inspection, protocol, ood = Inspection(spec.data.drop), spec.protocol, spec.data.ood
    data = loading.load(spec.data, protocol.seed, inspection, progress)
    task, sets = TASKS[spec.data.task], {}
    if ood and not ood.classes:
        with inspection.gathering():
            sets[OUTLIERS] = load_outliers(spec, ood, data.intake, "data.ood", progress)
    if protocol.test == "cross" and not protocol.crossed:
        inspection.warn("One fold cannot test every row, so protocol.test_share of them are held out")
    with inspection.gathering():
        task.check_counts(data.named_targets, data.groups, protocol.folds if data.parts is None else None, inspection)
        split = make_split(id_order(data.ids), data.groups, task.strata(data.targets), data.parts, protocol)
        known = set(map(cells.name_key, data.names))
        for code in spec.data.classes:
            if cells.name_key(code) not in known:
                raise InputError(f"data.classes: the data has no class '{code}'. It has {some(data.names, 10)}.")
        if ood and ood.classes:
            data = without_held_out_classes(data, spec.data)
            is_held_out = data.targets < 0
            outliers = split.test[is_held_out[split.test]]
            split = split.only(~is_held_out)
            if len(outliers):
                sets[OUTLIERS] = HeldOutRows(data, outliers)
            inspection.drop("of held-out classes, outside the test set", int(is_held_out.sum()) - len(outliers))
        _check_split(data, split, task, inspection)
        if spec.objective not in scoring_task(spec.data, data.names).metrics:
            raise InputError(f"protocol.objective: {spec.objective} is not computed for {len(data.names):,} classes.")
    raise_all(source, inspection.problems)
    for name, block in spec.data.external.items():
        sets[name] = load_external(spec, block, data.intake, Seen.of(data), f"{source}: data.external.{name}", progress)
    return Prepared(data, split, sets, inspection)


def prepare_setup(
    spec: Spec, name: str, plain: Prepared, source: str, progress: cache.OnProgress | None = None
) -> Prepared:
    """The data under one of the spec's setups. Its variants are compared with all others, on the same rows."""
    place = f"{source}: variants.setup.{name}"
    own = prepare(spec.under(spec.setups[name]), place, progress)
    if not np.array_equal(own.data.ids, plain.data.ids):
        raise InputError(
            f"{place}: it leaves out other rows than the plain data does "
            f"({some(sorted(set(plain.data.ids) ^ set(own.data.ids)))}). Fill in their cells, or remove them from the "
            "table."
        )
    if not np.array_equal(own.data.targets, plain.data.targets, equal_nan=True):
        raise InputError(
            f"{place}: it puts the targets in another frame, where their errors cannot be compared with the others'. "
            "Give it a study of its own."
        )
    for set_name, held_out in own.sets.items():
        require_same_rows(set_name, name, held_out, plain.sets[set_name])
    plain.inspection.warnings += [note for note in own.inspection.warnings if note not in plain.inspection.warnings]
    return own


def scoring_task(data: Data, names: Sequence[str]) -> analysis.tasks.Task:
    """The task of the analysis, with what the spec says of the classes. None of that enters training."""
    try:
        return analysis.tasks.TASKS[data.task](names, data.unit).described(data.classes, data.positive, data.ordered)
    except InputError as error:
        raise InputError(f"data.{error}") from None


def without_held_out_classes(data: Dataset, block: Data) -> Dataset:
    """Gives the rows of the classes under `ood` the target -1, and numbers the other classes anew."""
    if not (block.ood and block.ood.classes):
        return data
    codes = {name: code for code, name in block.classes.items()}
    classes = [codes.get(name, name) for name in block.ood.classes]
    known = {cells.name_key(name): name for name in data.names}
    for name in classes:
        if name not in data.names and cells.name_key(name) not in known:
            raise InputError(f"data.ood.classes: there is no class '{name}'. {suggest(name, data.names)}")
    held = {name if name in data.names else known[cells.name_key(name)] for name in classes}
    kept = [name for name in data.names if name not in held]
    if len(kept) < 2:
        raise InputError("data.ood.classes: at least two classes must be left to train on.")
    index = np.array([kept.index(name) if name in kept else -1 for name in data.names], dtype=np.int64)
    return replace(data, targets=index[data.targets], names=kept)


def _check_split(data: Dataset, split: Split, task: Task, inspection: Inspection) -> None:
    if min(len(rows) for fold in ([split.test], split.own_tests, *split.folds) for rows in fold) < MIN_ROWS:
        raise InputError(
            f"{count(len(data), 'row')} leave fewer than {MIN_ROWS} in the test set or in a fold. "
            "Add data, lower protocol.folds, or raise protocol.test_share and validation_share."
        )
    for part, rows in [("the test set", split.test), *(("a fold's training rows", rows) for rows, _ in split.folds)]:
        absent = task.missing_from(data.named_targets, rows)
        if absent:
            inspection.warn(f"No row of class {some(absent)} is in {part}")
    side = np.full(len(data), -1)  # rows that are only ever trained on keep 0
    side[split.folds[0][0]] = 0
    for number, (_, validation) in enumerate(split.folds, start=1):
        side[validation] = number
    for number, test in enumerate(split.own_tests or [split.test], start=len(split.folds) + 1):
        side[test] = number
    first: dict[int, int] = {}
    twins = []
    rows, digests = data.every_image
    for row, digest in zip(rows[side[rows] >= 0].tolist(), digests[side[rows] >= 0].tolist(), strict=True):
        other = first.setdefault(digest, row)
        if side[other] != side[row]:
            twins.append(f"{data.ids[other]} = {data.ids[row]}")
    if twins:
        inspection.warn(
            f"{count(len(twins), 'image')} identical to one on another side of a split, which flatters the scores",
            f"{some(twins)}. Remove the copies, or give them one data.group.",
        )
