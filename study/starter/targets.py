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
GRADE = re.compile("grade|stage|severity|rating|birads|gleason|^(kl|isup)$")
SCALE = re.compile("pixel(size|spacing)|perpixel|^spacing")
ASIDE = re.compile(
    r"^(width|height|sex|gender|male|female|site|hospital|scanner|device|fold|index|column\d+|unnamed.*)$"
)


def _flag_columns(table: Table, names: list[str], task: str) -> list[str]:
    """The columns that could each be one of the task's several targets, as a finding's column of 0 and 1 is."""
    return [
        name
        for name in names
        if TASKS[task].as_written(table, [name, name], True) is not None and not ASIDE.match(cells.column_key(name))
    ]


def settle_target(table: Table, rest: list[str], guessed: Guess, given: Given) -> None:
    tasks = {given.task: TASKS[given.task]} if given.task else TASKS
    # The tasks whose columns are known by their names.
    by_task = {name: task.columns_by_name(table) for name, task in tasks.items()}
    named = {name: columns for name, columns in by_task.items() if columns}
    flags = _flag_columns(table, rest, given.task) if given.task and not given.target else []
    if given.target:
        guessed.settle("target", [table.find(name) for name in given.target], "as given")
    elif named:
        name, columns = next(iter(named.items()))
        guessed.settle("target", columns, f"named as the columns of a {name} are")
    elif len(flags) > 1:
        guessed.settle("target", [name for name in flags if not NO_FINDING.fullmatch(name)], "the columns of 0 and 1")
    else:
        for task in tasks.values():
            task.refuse_unnamed(table, asked=given.task is not None)
        by_name = {name: cells.column_key(name) for name in rest}
        plausible = [name for name, key in by_name.items() if not (ASIDE.match(key) or SCALE.search(key))] or rest
        likely = [name for name in plausible if _TARGET.search(cells.column_key(name))] or plausible
        if not likely:
            raise InputError(f"{table.name}: no column is left that varies, so there is nothing to predict.")
        if len(likely) > 1:
            guessed.settle("target", [ask("Which column is to be predicted?", rest, "--target")], "as answered")
        else:
            guessed.settle("target", likely, "the one column that looks like a label")
    targets = guessed.data["target"]
    for name, task in tasks.items():
        keys = task.as_written(table, targets, asked=given.task is not None)
        if keys is not None:
            for key, value in keys.items():
                guessed.settle(key, value, "as the cells suggest; check it")
            return guessed.settle(
                "task", name, "as given" if given.task else "an image may have several of these labels"
            )
    if given.task:
        TASKS[given.task].check_columns(targets)
        return guessed.settle("task", given.task, "as given")
    if len(targets) > 1:
        task_name = next((name for name, columns in named.items() if columns == targets), "regression")
        return guessed.settle("task", task_name, f"{len(targets)} target columns")
    numbers, filled = table.numbers(targets[0]), ~table.blanks(targets[0])
    known, distinct = numbers[np.isfinite(numbers)], len(set(table.names(targets[0])[filled]))
    if 2 * len(known) <= filled.sum() or distinct == 2:
        return guessed.settle("task", "classification", f"{distinct} classes")
    if distinct > MOST_CLASSES or (known % 1).any() or np.ptp(known) > 2 * distinct:
        return guessed.settle(
            "task", "regression", f"{distinct:,} different numbers, {known.min():g} to {known.max():g}"
        )
    if re.search("label|class|categor|digit|type", targets[0].casefold()) or GRADE.search(cells.column_key(targets[0])):
        return guessed.settle("task", "classification", f"{distinct} numbered classes")
    question = f"'{targets[0]}' holds {distinct} whole numbers. Are they classes or measurements?"
    return guessed.settle("task", ask(question, ["classification", "regression"], "--task"), "as answered")
