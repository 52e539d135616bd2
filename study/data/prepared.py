"""A study's data: loaded, split, checked, and identified by a fingerprint."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from search_spaces.errors import InputError, count, raise_all, some, suggest
from search_spaces.schema import Spec
from study.data import cache, cells, dataset
from study.data.dataset import Dataset, id_order
from study.data.findings import Findings
from study.data.splits import Rows, Split, make_split
from study.data.targets import TARGETS

MIN_ROWS = 2  # in each part of a split


@dataclass(frozen=True)
class Prepared:
    """With held-out classes, `data` names the others only, and the held-out rows have the target -1."""

    data: Dataset
    split: Split
    outliers: Dataset
    outlier_rows: Rows  # of `outliers`, which may be `data` itself
    findings: Findings

    def fingerprint(self) -> dict[str, str]:
        """A digest of each thing that results depend on, so that a difference can be named."""
        data, split = self.data, self.split
        return {
            "ids": _digest(data.ids),
            "images": _digest([data.images.shape[1:], data.digests.tobytes()]),
            "targets": _digest([data.targets.tobytes(), *data.names]),
            "groups": _digest(() if data.groups is None else data.groups),
            "inputs": _digest([data.inputs.tobytes()]),
            "splits": _digest([split.test.tobytes(), *(rows.tobytes() for fold in split.folds for rows in fold)]),
            "outliers": _digest([self.outliers.digests[self.outlier_rows].tobytes(), self.outlier_inputs.tobytes()]),
        }

    @property
    def outlier_inputs(self) -> Any:
        return self.outliers.inputs[self.outlier_rows]


def _digest(values: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for value in values:
        digest.update(value if isinstance(value, bytes) else str(value).encode(errors="replace") + b"\0")
    return digest.hexdigest()[:16]


def prepare(spec: Spec, source: str = "spec", progress: cache.Progress | None = None) -> Prepared:
    """Raises one error that lists all that is wrong with the data."""
    findings, ood = Findings(spec.data.drop), spec.data.ood
    data = dataset.load(spec.data, spec.protocol.seed, findings, progress)
    outliers, outlier_rows = data, np.empty(0, np.int64)
    if ood and not ood.classes:
        second = Findings(ood.drop)
        with second.gathering():
            outliers = dataset.load_second(ood, data, spec.protocol.seed, second)
            outlier_rows = np.arange(len(outliers))
        findings.problems += [f"data.ood: {problem}" for problem in second.problems]
        findings.dropped |= {f"data.ood: {reason}": rows for reason, rows in second.dropped.items()}
    with findings.gathering():
        strata = TARGETS[spec.data.task].strata(data.targets)
        if spec.data.task == "classification":
            _check_classes(data, spec, findings)
        split = make_split(id_order(data.ids), data.groups, strata, data.parts, spec.protocol)
        if ood and ood.classes:
            data = outliers = _hold_out(data, ood.classes)
            outlier_rows, split = split.test[data.targets[split.test] < 0], split.only(data.targets >= 0)
            findings.drop(
                "of held-out classes, outside the test set", int((data.targets < 0).sum()) - len(outlier_rows)
            )
        _check_split(data, split, spec, findings)
    raise_all(source, findings.problems)
    return Prepared(data, split, outliers, outlier_rows, findings)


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


def _check_classes(data: Dataset, spec: Spec, findings: Findings) -> None:
    if len(data.names) < 2:
        raise InputError(f"data.target: there is only one class, '{data.names[0]}'.")
    if data.parts is not None:
        return
    sizes = np.bincount([label for label, _ in set(zip(data.targets.tolist(), data.units, strict=True))])
    needed, unit = max(spec.protocol.folds, 2) + 1, "row" if data.groups is None else "group"
    if few := [
        f"'{name}' ({count(size, unit)})" for name, size in zip(data.names, sizes, strict=True) if size < needed
    ]:
        findings.problems.append(
            f"{count(len(few), 'class')} with fewer than the {needed} {unit}s that a test set and "
            f"{count(spec.protocol.folds, 'fold')} need: {some(few)}. Mend any slip of spelling, "
            "leave them out with data.where, or lower protocol.folds."
        )


def _check_split(data: Dataset, split: Split, spec: Spec, findings: Findings) -> None:
    if min(len(split.test), *(len(rows) for fold in split.folds for rows in fold)) < MIN_ROWS:
        raise InputError(
            f"{count(len(data), 'row')} leave fewer than {MIN_ROWS} in the test set or in a fold. "
            "Add data, lower protocol.folds, or raise protocol.test_share and validation_share."
        )
    if spec.data.task == "classification":
        parts = [("the test set", split.test), *(("a fold's training rows", training) for training, _ in split.folds)]
        for part, rows in parts:
            if absent := [data.names[i] for i in np.setdiff1d(np.arange(len(data.names)), data.targets[rows])]:
                findings.warnings.append(f"No row of class {some(absent)} is in {part}.")
    side = np.full(len(data), -1)  # rows that are only ever trained on keep 0
    side[split.folds[0][0]] = 0
    for number, (_, validation) in enumerate(split.folds, start=1):
        side[validation] = number
    side[split.test] = len(split.folds) + 1
    first: dict[int, int] = {}
    twins = []
    for row in np.flatnonzero(side >= 0).tolist():
        other = first.setdefault(int(data.digests[row]), row)
        if side[other] != side[row]:
            twins.append(f"{data.ids[other]} = {data.ids[row]}")
    if twins:
        findings.warnings.append(
            f"{count(len(twins), 'image')} identical to one on another side of a split, which flatters the scores: "
            f"{some(twins)}. Remove the copies, or give them one data.group."
        )
