"""Which columns are to be predicted, and as which task."""

import re

import numpy as np

from search_spaces.common import cells
from search_spaces.common.errors import InputError
from study.data.tables.table import Table
from study.data.tasks import TASKS
from study.data.tasks.multilabel import NO_FINDING
from study.starter.guess import Given, Guess, ask

MOST_CLASSES = 20  # whole numbers with more values than this are measurements
_TARGET = re.compile("target|label|class|^y$|diagnos|outcome|grade|finding|^dx$|boneage")
ASIDE = re.compile(
    r"^(width|height|sex|gender|male|female|site|hospital|scanner|device|fold|index|column\d+|unnamed.*)$"
)


def settle_target(table: Table, rest: list[str], found: Guess, given: Given) -> None:
    tasks = {given.task: TASKS[given.task]} if given.task else TASKS
    # The tasks whose columns are known by their names.
    named = {name: each for name, task in tasks.items() if (each := task.columns_by_name(table))}
    if given.target:
        found.settle("target", [table.find(name) for name in given.target], "as given")
    elif named:
        name, columns = next(iter(named.items()))
        found.settle("target", columns, f"named as the columns of a {name} are")
    elif (
        given.task
        and len(
            flags := [
                name
                for name in rest
                if TASKS[given.task].as_written(table, [name, name], True) is not None
                and not ASIDE.match(cells.column_key(name))
            ]
        )
        > 1
    ):
        found.settle("target", [name for name in flags if not NO_FINDING.fullmatch(name)], "the columns of 0 and 1")
    else:
        for task in tasks.values():
            task.refuse_unnamed(table, asked=given.task is not None)
        plausible = [name for name in rest if not ASIDE.match(cells.column_key(name))] or rest
        likely = [name for name in plausible if _TARGET.search(cells.column_key(name))] or plausible
        if not likely:
            raise InputError(f"{table.name}: no column is left that varies, so there is nothing to predict.")
        if len(likely) > 1:
            found.settle("target", [ask("Which column is to be predicted?", rest, "--target")], "as answered")
        else:
            found.settle("target", likely, "the one column that looks like a label")
    targets = found.data["target"]
    for name, task in tasks.items():
        if (keys := task.as_written(table, targets, asked=given.task is not None)) is not None:
            for key, value in keys.items():
                found.settle(key, value, "as the cells suggest; check it")
            return found.settle("task", name, "as given" if given.task else "an image may have several of these labels")
    if given.task:
        TASKS[given.task].check_columns(targets)
        return found.settle("task", given.task, "as given")
    if len(targets) > 1:
        task_name = next((name for name, columns in named.items() if columns == targets), "regression")
        return found.settle("task", task_name, f"{len(targets)} target columns")
    numbers, filled = table.numbers(targets[0]), ~table.blanks(targets[0])
    known, distinct = numbers[np.isfinite(numbers)], len(set(table.names(targets[0])[filled]))
    if 2 * len(known) <= filled.sum() or distinct == 2:
        return found.settle("task", "classification", f"{distinct} classes")
    if distinct > MOST_CLASSES or (known % 1).any() or np.ptp(known) > 2 * distinct:
        return found.settle("task", "regression", f"{distinct:,} different numbers, {known.min():g} to {known.max():g}")
    if re.search("label|class|categor|digit|type", targets[0].casefold()):
        return found.settle("task", "classification", f"{distinct} numbered classes")
    question = f"'{targets[0]}' holds {distinct} whole numbers. Are they classes or measurements?"
    return found.settle("task", ask(question, ["classification", "regression"], "--task"), "as answered")
