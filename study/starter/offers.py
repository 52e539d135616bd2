"""What else a table offers a model: a pixel's size, extra inputs, and the order of grades."""

import re
from collections.abc import Sequence

import numpy as np

from search_spaces.common import cells
from search_spaces.common.errors import InputError
from search_spaces.common.patients import identifies
from search_spaces.tasks import TASKS
from study.data.measures import MILLIMETRES
from study.data.tables.table import Table
from study.starter.guess import NONE, Given, Guess, ask_several, ask_yes, can_ask
from study.starter.targets import ASIDE, GRADE, SCALE

MOST_INPUTS, OLDEST = 8, 110
_SEX = re.compile("^(patient)?(sex|gender|male|female)$")
_AGE = re.compile("^(patient)?age(years|yrs)?$")
_LENGTH = re.compile("length|diameter|circumference|perimeter|thickness|distance|radius")
_NO_LENGTH = re.compile("area|volume|ratio|stay")
_NUMBERED = re.compile(r"([a-z]*?)[ _-]?(\d+|iv|i{1,3})")
_ROMAN = {"i": 1, "ii": 2, "iii": 3, "iv": 4}
_SCALES_OF_WORDS = (
    "none|no|nodr|normal|healthy|absent minimal|doubtful|verymild mild moderate severe proliferative|proliferatedr",
    "low medium|intermediate high",
)


def settle_scale(table: Table, rest: Sequence[str], guessed: Guess, given: Given) -> None:
    data = guessed.data
    if given.scale not in (None, NONE):
        if "scale" not in TASKS[data["task"]].own_keys:
            raise InputError("--scale has a meaning only for the regression of a length.")
        if {"case", "spacing"} & set(data) or not isinstance(data["image"], str):
            raise InputError("--scale is for single images. These rows are volumes, or cases of several views.")
        guessed.settle("scale", table.find(str(given.scale)) or given.scale, "as given")
        return
    columns = [name for name in rest if SCALE.search(cells.column_key(name)) and name not in data["target"]]
    is_plain = "case" not in data and "spacing" not in data and isinstance(data["image"], str)
    if given.scale or not (columns and is_plain and "scale" in TASKS[data["task"]].own_keys):
        return
    column, names = columns[0], [cells.column_key(name) for name in data["target"]]
    unit = data.get("unit", "").lower()
    is_length = (
        unit in MILLIMETRES and not any(map(_NO_LENGTH.search, names)) and (unit or all(map(_LENGTH.search, names)))
    )
    if is_length:
        guessed.settle("scale", column, "the target is a length, so it is learned in pixels and converted by this")
    elif ask_yes(f"Is the target a length in the image, and '{column}' the length of a pixel (--scale)?"):
        guessed.settle("scale", column, "as answered")
    else:
        guessed.possible_scale = column


def settle_inputs(table: Table, rest: Sequence[str], guessed: Guess, given: Given) -> None:
    """Only the user knows whether a column reveals the label. A sex and an age do not, unless the target is an age."""
    data = guessed.data
    if given.inputs:
        columns = [table.find(name) or name for name in given.inputs if name != NONE]
        for name in set(columns) & set(data["target"]):
            raise InputError(f"--input {name}: this is the target, which the model must not be given.")
        if columns:
            guessed.settle("inputs", columns, "as given")
        return
    others = [name for name in rest if name not in data["target"] and not identifies(name)]
    keys = {name: cells.column_key(name) for name in others if not SCALE.search(cells.column_key(name))}
    guessed.possible_inputs = [
        name
        for name, key in keys.items()
        if _SEX.match(key) or (np.isfinite(table.numbers(name)).mean() > 0.9 and not ASIDE.match(key))
    ][:MOST_INPUTS]
    if not guessed.possible_inputs or TASKS[data["task"]].has_box:
        return
    predicts_an_age = any("age" in re.findall("age|stage|image", cells.column_key(name)) for name in data["target"])
    likely = []
    for name in guessed.possible_inputs:
        if _SEX.match(keys[name]):
            is_likely = len(set(table.names(name))) == 2 and not table.blanks(name).any()
        else:
            ages = table.numbers(name)
            is_likely = bool(_AGE.match(keys[name]) and not predicts_an_age and ((ages >= 0) & (ages <= OLDEST)).all())
        if is_likely and "case" not in data:
            likely.append(name)
    if not can_ask():
        guessed.likely_inputs = likely
        return
    question = "Which columns are known before the label is, so that the model may be given them (--input)?"
    answered = ask_several(question, guessed.possible_inputs, likely)
    guessed.possible_inputs = []
    if answered:
        guessed.settle("inputs", answered, "as answered")


def settle_order(column: str, guessed: Guess, given: Given) -> None:
    """Of a classifier's classes, which are in that column."""
    classes = guessed.classes
    if given.ordered is False or (given.ordered is None and len(classes) < 3):
        return
    order, names_tell = _order_of(classes)
    if given.ordered and order is None:
        raise InputError("--ordered: the classes' names show no order. List them from the lowest, as data.classes.")
    if order is None:
        return
    if given.ordered:
        why = "as given"
    elif names_tell or GRADE.search(cells.column_key(column)):
        why = "the classes are grades, which adds quadratic kappa"
    elif ask_yes(f"Are the classes grades, from {order[0]} to {order[-1]} (--ordered)?"):
        why = "as answered"
    else:
        return
    if not np.isfinite(cells.to_numbers(classes, ".")).all():
        guessed.settle("classes", order, "from the lowest")
    guessed.settle("ordered", True, why)


def _order_of(classes: Sequence[str]) -> tuple[list[str] | None, bool]:
    """The classes from the lowest, if their names have an order, and whether those say that they are grades."""
    numbers = cells.to_numbers(classes, ".")
    if np.isfinite(numbers).all():
        return [classes[place] for place in np.argsort(numbers)], False
    for scale in _SCALES_OF_WORDS:
        steps = {word: step for step, words in enumerate(scale.split()) for word in words.split("|")}
        ranks = {name: steps.get(cells.column_key(name), -1) for name in classes}
        if -1 not in ranks.values() and len(set(ranks.values())) == len(classes):
            return sorted(classes, key=ranks.__getitem__), True
    matches = {name: match for name in classes if (match := _NUMBERED.fullmatch(name.casefold()))}
    prefixes = {match[1] for match in matches.values()}
    if len(matches) < len(classes) or len(prefixes) > 1:
        return None, False
    order = sorted(classes, key=lambda name: _ROMAN.get(matches[name][2]) or int(matches[name][2]))
    return order, bool(GRADE.search(prefixes.pop()))
