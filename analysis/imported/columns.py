"""The columns of another tool's predictions: what each one is, and its cells as a study would read them."""

import difflib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from analysis.columns import FINDINGS, GAUSSIAN, KEYS, RESERVED, is_of_a_shape, numbers_in, require, text_of
from analysis.imported.foreign import ForeignColumns
from analysis.imported.groups import refuse_leaks, take_groups
from analysis.predictions import Floats
from analysis.records import Note
from search_spaces.common import cells
from search_spaces.common.errors import InputError, some
from search_spaces.common.wild_numbers import are_codes, are_listed, in_doubt

SPLITS = ("validation", "test", "ood")
_TOTALS = ("total", "sum", "mean", "average", "grand total")


def read_columns(
    table: pd.DataFrame, group: str | None, subgroups: Sequence[str] | None, unknown: Sequence[str], real: Sequence[str]
) -> ForeignColumns:
    table = table.rename(columns=_column_name)
    if table.columns.has_duplicates:
        raise InputError(f"two columns are called '{table.columns[table.columns.duplicated()][0]}'. Rename one.")
    foreign = ForeignColumns(table)
    if {"image", "distance", "refer", "reason"} <= set(table):
        _from_answers(foreign)
    _take_lone_probability(foreign)
    foreign.named = "id" in foreign.table
    foreign.roles |= {
        name: name for name in (*KEYS[:-1], "target") if name in foreign.table and name not in foreign.roles.values()
    }
    take_groups(foreign, group, subgroups)
    _take_keys(foreign)
    _settle_wild_truths(foreign, unknown, real)
    _take_classes(foreign)
    return foreign


def _column_name(given: object) -> str:
    name = cells.clean(str(given))
    reserved = {cells.column_key(name): name for name in RESERVED}
    return f"p_{name[2:].strip()}" if name[:2].lower() == "p_" else reserved.get(cells.column_key(name), name)


def _tells_the_same(column: pd.Series, truth: pd.Series) -> bool:
    """The target's own column, perhaps with codes in the place of the classes' names."""
    pairs = len(set(zip(column, truth, strict=True)))
    return column.equals(truth) or pairs == column.nunique() == truth.nunique() < len(truth) / 4


def _from_answers(foreign: ForeignColumns) -> None:
    """What `study predict` wrote: a row per image, and columns for each target."""
    table = foreign.table
    targets = [name.removesuffix("_std_model") for name in table if name.endswith("_std_model")]
    findings = [
        name.removesuffix("_threshold")
        for name in table
        if name.endswith("_threshold") and name.replace("_threshold", "_probability") in table
    ]
    shape = filter(is_of_a_shape, (name.removeprefix(f"{target}_") for target in targets[:1] for name in table))
    targets, parts = (findings, ("y", *FINDINGS)) if findings and not targets else (targets, ("y", *GAUSSIAN, *shape))
    wide = [f"{target}_{part}" for target in targets for part in (*parts, "low", "high")]
    wide += ["predicted", "confidence", "y"] if findings else []
    foreign.leave_out(pd.to_numeric(table["distance"], errors="coerce").isna(), "with no prediction")
    # The user's own table came through, and its columns called target or fold mean something else.
    unused = ["low", "high", "distance", "refer", "reason", "set", "probability", "target", *wide, *targets]
    unused += [] if table["image"].duplicated().any() else ["fold"]
    truths = [name for name in table if name != "y" and "y" in table and _tells_the_same(table[name], table["y"])]
    table, rest = (
        foreign.table,
        foreign.table.drop(columns=unused + [truth for truth in truths if truth not in RESERVED], errors="ignore"),
    )
    if "id" in rest and (text_of(rest["id"]) != "").all():
        rest = rest.drop(columns="image")
    else:  # a case has no one id, if that column names its views
        rest, foreign.roles["image"] = rest.drop(columns="id", errors="ignore").rename(columns={"image": "id"}), "id"
    pieces = [
        rest.assign(
            target=target,
            **{part: table[f"{target}_{part}"] for part in parts if f"{target}_{part}" in table},
        )
        for target in targets
    ]
    foreign.table = pd.concat(pieces).sort_index(kind="stable") if pieces else rest
    if "y" not in foreign.table:
        raise InputError(
            "these answers have no truth beside them. Give `study predict` a table that has the target's column, or "
            "add it as y."
        )


def _take_lone_probability(foreign: ForeignColumns) -> None:
    """With no `target` to name a finding, it is that of the class 1 of two."""
    table = foreign.table
    has_another_form = {"target", "mean", "predicted"} & set(table) or any(name.startswith("p_") for name in table)
    if not {"y", "probability"} <= set(table) or has_another_form:
        return
    if "threshold" in table:
        foreign.table = table.assign(target="finding")
        return
    truths = {
        cells.truth_key(cells.name_key(cell)) for cell in text_of(table["y"]).unique() if not cells.is_blank(cell)
    }
    if truths - {"true", "false"}:
        raise InputError("'probability' does not say of which class it is. Give a column p_<class> for each class.")
    probability = numbers_in(table, "probability")
    foreign.table = table.drop(columns="probability").assign(p_0=1 - probability, p_1=probability)


def _take_keys(foreign: ForeignColumns) -> None:
    defaults = {"variant": "model", "fold": 0, "split": "test", "target": "y"}
    table = foreign.table.assign(**{key: value for key, value in defaults.items() if key not in foreign.table})
    written = text_of(table["split"]).str.strip()
    known = written.str.lower().replace(cells.PART_NAMES)
    is_site = ~known.isin((*SPLITS, "train"))
    slips = [
        name for name in set(known[is_site]) if not name or difflib.get_close_matches(name, [*SPLITS, "train"], 1, 0.7)
    ]
    require(
        ~(known.isin(slips) | (is_site & ~(known == "test").any())),
        table,
        "'split' must be validation, test or ood. Beside test rows, a name unlike those is an external set.",
    )
    table["split"] = known.where(~is_site, written)
    if not foreign.named:
        table["id"] = table.groupby(["variant", "fold", "split", "target"], dropna=False).cumcount().to_numpy()
    if "group" not in table:
        table["group"] = table["id"]
    for column in ("variant", "id", "group", "target"):
        table[column] = text_of(table[column])
        require(table[column] != "", table, f"'{column}' is blank.")
    require(
        ~table["id"].str.casefold().str.rstrip(":").isin(_TOTALS),
        table,
        "this is a row of totals, not a case. Remove it.",
    )
    folds = numbers_in(table, "fold")
    require(folds % 1 == 0, table, "'fold' is not a whole number.")
    table["fold"] = folds.astype(int)
    repeated = table.duplicated(["variant", "fold", "split", "id", "target"])
    require(
        ~repeated, table, "this id comes twice for one variant, fold and split. Add the column that tells them apart."
    )
    refuse_leaks(table, foreign)
    if len(table) and (table["split"] == "train").all():
        raise InputError("no row has the split 'test'.")
    foreign.table = table
    foreign.leave_out(table["split"] == "train", "of the training set")


def _settle_wild_truths(foreign: ForeignColumns, unknown: Sequence[str], real: Sequence[str]) -> None:
    """Leaves out the cases whose truth is a code for unknown, and stops at any other that may be one."""
    table = foreign.table
    if not {"y", "mean"} <= set(table):
        if unknown and "y" in table:
            is_open = text_of(table["y"]).map(cells.name_key).isin(list(map(cells.name_key, unknown)))
            if FINDINGS[0] in table:  # the case's other findings still count
                foreign.table = table.assign(y=table["y"].mask(is_open))
            else:
                foreign.leave_out(is_open, "whose truth is unknown")
        return
    is_unknown = pd.Series(are_listed(_truths(table), unknown), table.index)
    by_case = is_unknown.groupby([table[key].to_numpy() for key in KEYS[:-1]]).transform("any")
    foreign.leave_out(by_case, "whose truth is unknown")
    for target, rows in foreign.table[foreign.table["split"] != "ood"].groupby("target"):
        truths = _truths(rows.drop_duplicates(["split", "id"]))
        doubtful = np.unique(truths[in_doubt(truths, str(target), real)])
        means = pd.to_numeric(rows["mean"], errors="coerce").to_numpy(dtype=np.float64)
        is_failure = (
            are_codes(np.nan_to_num(np.r_[means, truths]))[: len(means)]
            & ~np.isin(means, truths)
            & (np.abs(means) >= 99)
        )
        problem = "'mean' is a code for a missing value. Remove the rows that have no prediction, or give --real."
        require(~is_failure | are_listed(means, real), rows, problem)
        is_foreseen = np.isclose(means, _truths(rows), rtol=0.2, atol=0)
        doubtful = np.setdiff1d(doubtful, _truths(rows)[is_foreseen])  # no model foresees a code
        shown = ",".join(f"{value:.12g}" for value in doubtful[:8])
        require(
            ~np.isin(_truths(rows), doubtful),
            rows,
            f"'y' is {shown}, which lies apart from all others, as a code for a missing value or a slip does. To leave "
            f"such rows out, give --unknown={shown}. If they are right, give --real={shown}.",
        )


def _truths(table: pd.DataFrame) -> Floats:
    return pd.to_numeric(table["y"], errors="coerce").to_numpy(dtype=np.float64)


def _take_classes(foreign: ForeignColumns) -> None:
    """One spelling for each class: that of its p_ column, or else the commonest."""
    table = foreign.table
    names = [column[2:] for column in table if column.startswith("p_")]
    if "y" not in table or {"mean", "std"} <= set(table) or not (names or "predicted" in table):
        return
    given = {name: text_of(table[name]).str.strip() for name in ("y", "predicted") if name in table}
    counts = pd.concat(given.values()).value_counts()
    blank = set(counts.index[cells.are_blank(counts.index.to_numpy())]) - set(names)
    labelled = table["split"] != "ood"
    require(~(given["y"].isin(blank) & labelled), table, "'y' is blank. Remove the rows whose truth is unknown.")
    if "predicted" in given:
        require(~given["predicted"].isin(blank), table, "'predicted' is blank.")
    plain = {cells.name_key(label) for label in (*counts.index.drop(list(blank)), *names)}
    binary = {cells.truth_key(key) for key in plain} <= {"true", "false"}

    def key(name: str) -> str:
        return cells.truth_key(cells.name_key(name)) if binary else cells.name_key(name)

    spelled = {key(name): name for name in reversed([*names, *given["y"].value_counts().index, *counts.index])}
    chosen = {name: name if name in names else spelled[key(name)] for name in counts.index}
    if not names and len({cells.name_key(label, match_case=True) for label in given["y"].unique()}) > len(
        set(map(key, given["y"].unique()))
    ):
        foreign.notes.append(
            Note(text="Labels that differ only in letter case count as one class. Give p_ columns to keep them apart")
        )
    foreign.table = table = table.assign(**{name: column.map(chosen) for name, column in given.items()})
    truths = set(table["y"][labelled])
    if not names and (lone := truths ^ set(table["predicted"])):
        foreign.notes.append(
            Note(text=f"Only one of 'y' and 'predicted' has the class {some(sorted(lone))}. Check the spelling")
        )
    if not names and not truths & set(table["predicted"]):
        raise InputError(
            f"'y' has the classes {some(sorted(truths))}, and 'predicted' has "
            f"{some(sorted(set(table['predicted'])))}. Name them alike."
        )
