"""Another tool's predictions, in the columns of the long table: checked, and made into an experiment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from analysis.experiment import Cases, Experiment, SplitPrediction, VariantResult, short_labels
from analysis.imported.columns import SPLITS, read_columns
from analysis.records import Note
from analysis.tasks import TASKS
from analysis.tasks.base import Task
from analysis.tasks.tables import PROBABILITY_FLOOR
from search_spaces.common.errors import InputError, some, suggest

Folds = dict[str, dict[int, dict[str, SplitPrediction]]]  # by variant, fold and split


def _same(a: Cases, b: Cases) -> bool:
    equal = np.array_equal(a.ids, b.ids) and np.array_equal(a.groups, b.groups)
    return equal and np.allclose(np.asarray(a.y), np.asarray(b.y), 1e-5, 0, equal_nan=True)


def _parts(folds: Folds, split: str) -> list[tuple[str, int, SplitPrediction]]:
    return [
        (name, k, parts[split]) for name, by_split in folds.items() for k, parts in by_split.items() if split in parts
    ]


def _is_crossed(folds: Folds, named: bool) -> bool:
    """Whether each fold has test rows of its own. Else all must have the same."""
    parts = _parts(folds, "test")
    if not parts:
        raise InputError("no row has the split 'test'.")
    first = {fold: part.cases for _, fold, part in reversed(parts)}
    groups = [set(cases.groups) for cases in first.values()]
    crossed = len(first) > 1 and len(set().union(*groups)) == sum(map(len, groups))
    for variant, fold, part in parts:
        if not _same(first[fold] if crossed else parts[0][2].cases, part.cases):
            raise InputError(
                f"variant '{variant}', fold {fold} has other test ids, groups or y than the first. Every variant and "
                "fold must predict the same test rows, or each group must be tested in one fold."
                + ("" if named else " That takes an id column, to tell the rows apart.")
            )
    return crossed


def _check_alike(folds: Folds) -> None:
    """A variant that lacks a hard fold would win unfairly."""
    has = {
        name: {(fold, split) for fold, parts in by_split.items() for split in parts if split != "ood"}
        for name, by_split in folds.items()
    }
    for name, own in has.items():
        missing = set().union(*has.values()) - own
        if missing:
            fold, split = min(missing)
            raise InputError(
                f"variant '{name}' has no {split} rows in fold {fold}, and another variant has, so their scores "
                "cannot be compared. Give every variant the same folds and splits."
            )


def _check_validation(folds: Folds, named: bool) -> None:
    """These rows choose the winner. Unless the table has `named` its rows, their ids are only their positions."""
    first: dict[int, Cases] = {}
    for variant, fold, part in _parts(folds, "validation"):
        if not _same(first.setdefault(fold, part.cases), part.cases):
            raise InputError(
                f"variant '{variant}', fold {fold} has other validation ids, groups or y than the first variant. "
                "Their scores cannot be compared. Give the same rows, or no validation rows."
            )
        tested = folds[variant][fold].get("test")
        test = tested.cases if tested else _parts(folds, "test")[0][2].cases
        shared, here, there = np.intersect1d(part.cases.ids, test.ids, return_indices=True)
        if not len(shared) or not np.array_equal(np.asarray(part.cases.y)[here], np.asarray(test.y)[there]):
            continue
        if named or (
            tested and np.array_equal(part.prediction.confidence("sr")[here], tested.prediction.confidence("sr")[there])
        ):
            raise InputError(
                f"variant '{variant}', fold {fold} has validation rows that are test rows too, and test rows must not "
                "choose the winner. Remove them, or give different cases different ids."
            )


def _task_of(table: pd.DataFrame, name: str | None, unit: str, given: Sequence[str]) -> Task:
    """The named task, or else the first that the columns suit."""
    if name is not None and name not in TASKS:
        raise InputError(f"the task '{name}' is unknown. {suggest(name, TASKS)}")
    for kind in [TASKS[name]] if name else TASKS.values():
        if "y" in table and len(table) and (task := kind.of_table(table, unit)):
            return task
    raise InputError(
        (f"these columns do not suit the task '{name}': " if name else "")
        + "give rows with the columns y, mean and std; or y and p_<class> for each class; or y, predicted and "
        f"confidence; or y, target and probability. The columns are: {some([name for name in given if name], 12)}."
    )


def from_table(
    given: pd.DataFrame,
    *,
    name: str,
    task_name: str | None = None,
    objective: str | None = None,
    unit: str = "",
    positive: Any = None,
    ordered: bool | Sequence[Any] = False,
    group: str | None = None,
    subgroups: Sequence[str] | None = None,
    unknown: Sequence[str] = (),
    real: Sequence[str] = (),
) -> Experiment:
    columns = read_columns(given, group, subgroups, unknown, real)
    table = columns.table
    task = _task_of(table, task_name, unit, list(map(str, given.columns)))
    order = {} if isinstance(ordered, bool) else {str(label): str(label) for label in ordered}
    task = task.described(order, None if positive is None else str(positive), bool(ordered))
    objective = objective or task.default_objective
    valid = [key for key, metric in task.metrics.items() if metric.sign]
    if objective not in valid:
        raise InputError(f"'{objective}' cannot be the objective here. Choose from: {', '.join(valid)}.")

    folds: Folds = {variant: {} for variant in table["variant"].unique()}
    for (variant, fold, split), unsorted in table.groupby(["variant", "fold", "split"], sort=False):
        rows = unsorted.sort_values("id", kind="stable")
        y, prediction = task.tables.read_rows(rows, labelled=split != "ood")
        each_once = rows[:: len(rows) // len(prediction.confidence("sr"))]
        about = {column: each_once[column].to_numpy(dtype=object) for column in ("id", "group", *columns.subgroups)}
        cases = Cases(about.pop("id"), about.pop("group"), y, about)
        folds[variant].setdefault(int(fold), {})[split] = SplitPrediction(cases, prediction)
    crossed, sites = _is_crossed(folds, columns.named), [name for name in table["split"].unique() if name not in SPLITS]
    for site in sites:
        first, *others = (part.cases for _, _, part in _parts(folds, site))
        if not all(_same(first, other) for other in others):
            raise InputError(f"every variant and fold must predict the same rows of the external set '{site}'.")
    _check_alike(folds)
    _check_validation(folds, columns.named)
    results = [
        VariantResult(variant, label, folds[variant], crossed=crossed)
        for variant, label in short_labels(list(folds)).items()
    ]
    test = results[0].test_cases()

    rounded = any((table[f"p_{label}"] == 0).any() for label in task.classes if f"p_{label}" in table)
    return Experiment(
        name=name,
        task=task,
        objective=objective,
        variants=results,
        sites=sites,
        searched_folds=() if crossed else (0,),
        grouped=len(set(test.groups)) < len(test),
        notes=columns.notes
        + [Note(text=f"The split '{site}' is taken as an external test set") for site in sites]
        + ([Note(text=f"Probabilities of 0 count as {PROBABILITY_FLOOR:g} at most in the NLL")] if rounded else []),
        provenance={"Columns": columns.described()},
    )
