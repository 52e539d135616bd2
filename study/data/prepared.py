"""A study's data: loaded, split, checked, and identified by a fingerprint."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

import analysis.tasks
from analysis.records import Note
from search_spaces.common import cells
from search_spaces.common.errors import InputError, count, raise_all, some, suggest
from search_spaces.schema import Data, Spec
from study.data import cache, loading
from study.data.dataset import Dataset
from study.data.inspection import Findings
from study.data.loading import id_order
from study.data.splits import Rows, Split, make_split
from study.data.tasks import TASKS, Task

MIN_ROWS = 2  # in each part of a split


@dataclass(frozen=True)
class EvaluationSet:
    """Held-out rows besides the test set. They key only their own stages, so adding them trains nothing again."""

    data: Dataset  # which may be the study's own
    rows: Rows

    @cached_property
    def fingerprint(self) -> str:
        return _digest([self.data.digests[self.rows].tobytes(), self.data.inputs[self.rows].tobytes()])


@dataclass(frozen=True)
class Prepared:
    """With held-out classes, `data` names the others only, and the held-out rows have the target -1."""

    data: Dataset
    split: Split
    sets: Mapping[str, EvaluationSet]  # by name
    findings: Findings

    def fingerprint(self) -> dict[str, str]:
        """A digest of each thing that training depends on, so that a difference can be named."""
        data, split = self.data, self.split
        return {
            "ids": _digest(data.ids),
            "images": _digest([data.images.shape[1:], data.digests.tobytes()]),
            "targets": _digest([data.targets.tobytes(), *data.names]),
            "groups": _digest(() if data.groups is None else data.groups),
            "inputs": _digest([data.inputs.tobytes()]),
            "splits": _digest([split.test.tobytes(), *(rows.tobytes() for fold in split.folds for rows in fold)]),
        }


def _digest(values: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for value in values:
        digest.update(value if isinstance(value, bytes) else str(value).encode(errors="replace") + b"\0")
    return digest.hexdigest()[:16]


def prepare(spec: Spec, source: str = "spec", progress: cache.OnProgress | None = None) -> Prepared:
    """Raises one error that lists all that is wrong with the data."""
    findings, ood = Findings(spec.data.drop), spec.data.ood
    data = loading.load(spec.data, spec.protocol.seed, findings, progress)
    task, sets = TASKS[spec.data.task], {}
    if ood and not ood.classes:
        second = Findings(ood.drop)
        with second.gathering():
            outliers = loading.load_second(ood, data.frame, spec.protocol.seed, second)
            sets["ood"] = EvaluationSet(outliers, np.arange(len(outliers)))
        findings.problems += [f"data.ood: {problem}" for problem in second.problems]
        findings.warnings += [Note(text=f"In data.ood, {note.text}", details=note.details) for note in second.warnings]
        findings.dropped |= {f"data.ood: {reason}": rows for reason, rows in second.dropped.items()}
    if spec.protocol.test == "cross" and not spec.protocol.crossed:
        findings.warn("One fold cannot test every row, so protocol.test_share of them are held out")
    with findings.gathering():
        task.check_counts(
            data.named_targets, data.groups, spec.protocol.folds if data.parts is None else None, findings
        )
        split = make_split(id_order(data.ids), data.groups, task.strata(data.targets), data.parts, spec.protocol)
        known = set(map(cells.name_key, data.names))
        if unknown := [code for code in spec.data.classes if cells.name_key(code) not in known]:
            raise InputError(f"data.classes: the data has no class '{unknown[0]}'. It has {some(data.names, 10)}.")
        if ood and ood.classes:
            codes = {name: code for code, name in spec.data.classes.items()}
            data = _hold_out(data, [codes.get(name, name) for name in ood.classes])
            held, split = split.test[data.targets[split.test] < 0], split.only(data.targets >= 0)
            sets = {"ood": EvaluationSet(data, held)} if len(held) else {}
            findings.drop("of held-out classes, outside the test set", int((data.targets < 0).sum()) - len(held))
        _check_split(data, split, task, findings)
        if spec.objective not in scoring_task(spec.data, data.names).metrics:
            raise InputError(f"protocol.objective: {spec.objective} is not computed for {len(data.names):,} classes.")
    raise_all(source, findings.problems)
    return Prepared(data, split, sets, findings)


def prepare_setup(
    spec: Spec, name: str, plain: Prepared, source: str, progress: cache.OnProgress | None = None
) -> Prepared:
    """The data under one of the spec's setups. Its variants are compared with all others, on the same rows."""
    own = prepare(spec.under(spec.setups[name]), place := f"{source}: variants.setup.{name}", progress)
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
    plain.findings.warnings += [note for note in own.findings.warnings if note not in plain.findings.warnings]
    return own


def scoring_task(data: Data, names: Sequence[str]) -> analysis.tasks.Task:
    """The task of the analysis, with what the spec says of the classes. None of that enters training."""
    try:
        return analysis.tasks.TASKS[data.task](names, data.unit).described(data.classes, data.positive, data.ordered)
    except InputError as error:
        raise InputError(f"data.{error}") from None


def _hold_out(data: Dataset, classes: list[str]) -> Dataset:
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


def _check_split(data: Dataset, split: Split, task: Task, findings: Findings) -> None:
    if min(len(rows) for fold in ([split.test], split.own_tests, *split.folds) for rows in fold) < MIN_ROWS:
        raise InputError(
            f"{count(len(data), 'row')} leave fewer than {MIN_ROWS} in the test set or in a fold. "
            "Add data, lower protocol.folds, or raise protocol.test_share and validation_share."
        )
    for part, rows in [("the test set", split.test), *(("a fold's training rows", rows) for rows, _ in split.folds)]:
        if absent := task.missing_from(data.named_targets, rows):
            findings.warn(f"No row of class {some(absent)} is in {part}")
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
        findings.warn(
            f"{count(len(twins), 'image')} identical to one on another side of a split, which flatters the scores",
            f"{some(twins)}. Remove the copies, or give them one data.group.",
        )
