"""The patients and the subgroups in another tool's predictions, and the leaks between its splits."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from analysis.columns import RESERVED, is_of_a_shape, require, text_of
from analysis.imported.foreign import ForeignColumns
from analysis.levels import holds_ids, is_plainly_safe
from analysis.records import Note
from search_spaces.common import cells, patients
from search_spaces.common.errors import InputError, count, some

FEWEST_GROUPS = 5
_OWN_SPLITS = ("train", "validation", "test", "ood")
_FILE_COLUMN = re.compile("(image|img|file)(id|name|path)?|path")
_EXTENSION = r"(?i)\.(png|jpe?g|tiff?|bmp|dcm|nii(\.gz)?)$"


def _one_spelling(column: pd.Series) -> pd.Series:
    text = text_of(column)
    return text.map(cells.commonest_spellings(Counter(text)))


def _keys(column: pd.Series, key: Callable[[str], str] = patients.id_key) -> pd.Series:
    return column.map({cell: key(cell) for cell in column.unique()}).astype(object)


def take_groups(foreign: ForeignColumns, group: str | None, subgroups: Sequence[str] | None) -> None:
    """Leaves only the column `group`, and the subgroups that were asked for or are plainly safe."""
    table = foreign.table
    others = [name for name in table if name not in RESERVED and not (name.startswith("p_") or is_of_a_shape(name))]
    asked = None if subgroups is None else [foreign.find(name, "--subgroups") for name in subgroups]
    signs = _columns_of_patients(foreign, group, others, asked or [])
    columns = {name: _one_spelling(table[name]) for name in [*others, *(asked or ()), *signs]}
    for name, values in columns.items():
        parts = {cells.PART_NAMES.get(cell.casefold()) for cell in values.unique()} - {None}
        is_flag = re.fullmatch("(is|in)(train(ing)?|test)", cells.column_key(name)) and values.nunique() == 2
        if (is_flag or ("test" in parts and len(parts) > 1)) and "split" not in table:
            raise InputError(
                f"'{name}' seems to tell test rows from others. Give a column 'split' that holds train and test."
            )
    files = [name for name in others if _FILE_COLUMN.fullmatch(cells.column_key(name))]
    if files and not foreign.named:
        foreign.files = text_of(table[files[0]])
    foreign.table = table = table.drop(columns=[*others, "group"], errors="ignore")
    shown = [name for name in columns if is_plainly_safe(name, columns[name].unique())] if asked is None else asked
    for name, values in columns.items():
        if name in signs:
            foreign.roles[name] = "group"
        elif holds_ids(name, values.unique()):
            foreign.roles[name] = "not used, as it may identify someone"
        elif name in shown:
            renamed = f"subgroup_{name}" if name in RESERVED else name
            foreign.subgroups.append(renamed)
            table[renamed], foreign.roles[name] = values, "subgroup"
        else:
            foreign.roles[name] = "not used, unless --subgroups names it" if asked is None else "not used"
    if group != patients.INDEPENDENT:
        _join_groups(foreign, {name: columns[name] for name in signs}, insisted=group is not None)
    foreign.grouped = "group" in foreign.table


def _columns_of_patients(
    foreign: ForeignColumns, group: str | None, others: Sequence[str], subgroups: Sequence[str]
) -> list[str]:
    if group == patients.INDEPENDENT:
        return []
    table = foreign.table
    given = [foreign.find(group, "--group")] if group else [name for name in table if name == "group"]
    found = [name for name in others if patients.names_patients(name) and table[name].nunique() > 2]
    if not found:
        found = [name for name in others if patients.names_exams(name) and table[name].nunique() >= patients.FEW_GROUPS]
    return [name for name in dict.fromkeys([*given, *found]) if name not in subgroups or (group and name in given)]


def _case_of_each_row(foreign: ForeignColumns) -> pd.Series:
    table = foreign.table
    if foreign.named:
        return text_of(table["id"])
    keys = [table[name] for name in ("variant", "fold", "split", "target") if name in table]
    places = table.groupby(keys or np.zeros(len(table)), dropna=False).cumcount().astype(str)
    return text_of(table["split"]) + " " + places if "split" in table else places


def _join_groups(foreign: ForeignColumns, columns: dict[str, pd.Series], insisted: bool) -> None:
    table = foreign.table
    if not columns and foreign.named:
        in_ids = _keys(text_of(table["id"]), patients.patient_in_path)
        if (in_ids != "").mean() > 0.5 and 1 < in_ids.nunique() < table["id"].nunique():
            columns, foreign.roles["the patient in each id"] = {"id": in_ids}, "group"
    if not columns:
        return
    name, labels = next(iter(columns.items()))
    is_given = insisted or name == "group"
    if is_given:
        require(~cells.are_blank(labels.to_numpy()), table, f"'{name}' is blank.")
    for what, rows in cells.spelling_doubts(labels.to_numpy()).items():
        foreign.notes.append(Note(text=f"'{name}' {what}", details=f"row {some(list(labels.index[rows]))}."))
    # A row that a study left ungrouped has its id as its group, and 007.png is not 7.png.
    is_own = labels.equals(text_of(table["id"])) if foreign.named else False
    keys = [_keys(own, patients.patient_key) for own in columns.values()]
    if is_given:
        keys[0] = labels if is_own else _keys(labels)
    else:  # a case whose patient is unknown stands alone
        labels = labels.where(keys[0] != "", "case " + _case_of_each_row(foreign))
        keys.append(labels)
    sets = patients.linked([own.to_numpy(dtype=object) for own in keys])
    cases, distinct = table["id"].nunique() if foreign.named else len(table), len(set(sets.tolist()))
    if distinct < min(FEWEST_GROUPS, cases) and not insisted:
        raise InputError(
            f"'{name}' has only {count(distinct, 'value')}, and a group is what intervals resample: a patient, say. "
            f"If it is a site or a trial's arm, give --subgroups {name}. To keep it, give --group {name}."
        )
    table["group"] = patients.least_label(sets, labels.to_numpy(dtype=object))


def refuse_leaks(table: pd.DataFrame, foreign: ForeignColumns) -> None:
    """Stops at a case or a patient that was tested on, and also learned from."""
    learned = table["split"].isin(("train", "validation"))
    if not learned.any():
        return
    is_grouped = (table["group"] != table["id"]) | (foreign.grouped and not foreign.named)
    # A site that names no groups has its ids in their place, which may look like the study's groups.
    is_tested = (table["split"] == "test") | (~table["split"].isin(_OWN_SPLITS) & is_grouped)
    if is_grouped.any():
        for split in table["split"][is_tested].unique():
            in_split = is_tested & (table["split"] == split)
            tested = in_split.groupby([table["fold"], table["group"]]).transform("any")
            where = "the test set" if split == "test" else f"the external set '{split}'"
            problem = f"this row's group is in {where} too, which flatters the scores. Keep each group on one side."
            require(~(tested & learned), table, problem)
    if foreign.files is not None:
        table = table.assign(id=foreign.files)
    if foreign.named or foreign.files is not None:
        ids = _keys(table["id"].str.replace(_EXTENSION, "", regex=True))
        tested = (table["split"] == "test").groupby([table["fold"], ids]).transform("any")
        if (tested & learned).any() and not _are_positions(table):
            problem = (
                "this id is in the test set too, which flatters the scores. Remove the row, or give different cases "
                "different ids."
            )
            require(~(tested & learned), table, problem)


def _are_positions(table: pd.DataFrame) -> bool:
    """Whether each split numbers its own rows from the start, so that one id stands for cases with different truths."""
    if "y" not in table or not table["id"].str.isdecimal().all():
        return False
    numbers = table["id"].astype(np.float64).groupby([table["fold"], table["split"]]).agg(["min", "max", "nunique"])
    restart = ((numbers["min"] <= 1) & (numbers["max"] - numbers["min"] < numbers["nunique"])).all()
    return bool(restart and (table.groupby(["fold", "id", "target"])["y"].nunique() > 1).any())
