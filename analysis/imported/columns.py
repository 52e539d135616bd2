"""The columns of another tool's predictions: what each one is, and its cells as a study would read them."""

import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from analysis.columns import FINDINGS, GAUSSIAN, KEYS, PREDICTED, RESERVED, numbers_in, require, text_of
from analysis.levels import holds_ids
from analysis.records import Note
from search_spaces.common import cells
from search_spaces.common.errors import InputError, count, some, suggest

SPLITS = ("validation", "test", "ood")
FEWEST_GROUPS = 5
_TOTALS = ("total", "sum", "mean", "average", "grand total")


@dataclass
class ForeignColumns:
    """`table` has the long table's columns, and those of `subgroups`."""

    table: pd.DataFrame
    subgroups: list[str] = field(default_factory=list)
    named: bool = False  # the table gave ids, which are else the rows' positions
    notes: list[Note] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)  # how each column that is no prediction was taken

    def find(self, name: str, option: str) -> str:
        for column in self.table:
            if cells.column_key(column) == cells.column_key(name):
                return str(column)
        raise InputError(f"{option}: there is no column '{name}'. {suggest(name, list(self.table))}")

    def described(self) -> str:
        predicted = [name for name in self.table if name in PREDICTED or name.startswith("p_")]
        by_role: dict[str, list[str]] = {"truth": ["y"], "prediction": predicted}
        for column, role in self.roles.items():
            by_role.setdefault(role, []).append(column)
        by_role.setdefault("group", ["none, so each row counts as one patient"])
        return " ".join(f"{role.capitalize()}: {some(names, 8)}." for role, names in by_role.items())

    def leave_out(self, rows: pd.Series, why: str) -> None:
        if rows.any():
            self.notes.append(Note(text=f"{count(int(rows.sum()), 'row')} left out ({why})"))
            self.table = self.table[~rows]


def read_columns(table: pd.DataFrame, group: str | None, subgroups: Sequence[str] | None) -> ForeignColumns:
    table = table.rename(columns=_column_name)
    if table.columns.has_duplicates:
        raise InputError(f"two columns are called '{table.columns[table.columns.duplicated()][0]}'. Rename one.")
    foreign = ForeignColumns(table)
    if {"image", "distance", "refer", "reason"} <= set(table):
        _from_answers(foreign)
    foreign.named = "id" in foreign.table
    foreign.roles |= {
        name: name for name in (*KEYS[:-1], "target") if name in foreign.table and name not in foreign.roles.values()
    }
    _take_groups(foreign, group, subgroups)
    _take_keys(foreign)
    _take_classes(foreign)
    return foreign


def _column_name(given: object) -> str:
    name = cells.clean(str(given))
    reserved = {cells.column_key(name): name for name in RESERVED}
    return f"p_{name[2:].strip()}" if name[:2].lower() == "p_" else reserved.get(cells.column_key(name), name)


def _one_spelling(column: pd.Series) -> pd.Series:
    text = text_of(column)
    return text.map(cells.commonest_spellings(Counter(text)))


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
    targets, parts = (findings, ("y", *FINDINGS)) if findings and not targets else (targets, ("y", *GAUSSIAN))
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
    rest = rest.drop(columns="image") if "id" in rest else rest.rename(columns={"image": "id"})
    foreign.roles |= {} if "id" in table else {"image": "id"}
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


def _take_groups(foreign: ForeignColumns, group: str | None, subgroups: Sequence[str] | None) -> None:
    table = foreign.table
    others = [name for name in table if name not in RESERVED and not name.startswith("p_")]
    asked = None if subgroups is None else [foreign.find(name, "--subgroups") for name in subgroups]
    chosen = foreign.find(group, "--group") if group else _likely_group(table, others, asked or [])
    columns = {
        name: _one_spelling(table[name]) for name in [*(others if asked is None else asked), *filter(None, [chosen])]
    }
    for name, values in columns.items():
        parts = {cells.PART_NAMES.get(cell.casefold()) for cell in values.unique()} - {None}
        if "test" in parts and len(parts) > 1 and "split" not in table:
            raise InputError(f"'{name}' seems to tell test rows from others. Call it 'split', or all count as test.")
    foreign.table = table = table.drop(columns=[*others, "group"], errors="ignore")
    for name in dict.fromkeys([*others, *columns]):
        if name == chosen:
            table["group"], foreign.roles[name] = columns[name], "group"
        elif name in columns and not holds_ids(name, columns[name].unique()):
            renamed = f"subgroup_{name}" if name in RESERVED else name
            foreign.subgroups.append(renamed)
            table[renamed], foreign.roles[name] = columns[name], "subgroup"
        else:
            foreign.roles[name] = "not used, as it may identify someone" if name in columns else "not used"
    if chosen:
        _check_groups(foreign, chosen, insisted=group is not None)


def _likely_group(table: pd.DataFrame, others: Sequence[str], subgroups: Sequence[str]) -> str | None:
    if "group" in table and "group" not in subgroups:
        return "group"
    patients = [name for name in others if cells.names_patients(name) and name not in subgroups]
    if len(patients) > 1:
        raise InputError(f"the columns {some(patients)} could each name the patient. Choose one with --group.")
    return patients[0] if patients else None


def _check_groups(foreign: ForeignColumns, column: str, insisted: bool) -> None:
    groups = foreign.table["group"]
    require(~cells.are_blank(groups.to_numpy()), foreign.table, f"'{column}' is blank.")
    for what, rows in cells.spelling_doubts(groups.to_numpy()).items():
        foreign.notes.append(Note(text=f"'{column}' {what}", details=f"row {some(list(groups.index[rows]))}."))
    cases = foreign.table["id"].nunique() if foreign.named else len(groups)
    distinct = groups.nunique()
    if distinct < min(FEWEST_GROUPS, cases) and not insisted:
        raise InputError(
            f"'{column}' has only {count(distinct, 'value')}, and a group is what intervals resample: a patient, say. "
            f"If it is a site or a trial's arm, give --subgroups {column}. To keep it, give --group {column}."
        )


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
    grouped = "group" in table
    if not grouped:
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
    if grouped and not table["group"].equals(table["id"]):
        # A site that names no groups has its ids in their place, which may look like the study's groups.
        at_a_site = ~table["split"].isin((*SPLITS, "train")) & (table["group"] != table["id"])
        tested = ((table["split"] == "test") | at_a_site).groupby([table["fold"], table["group"]]).transform("any")
        leaked = tested & table["split"].isin(("train", "validation"))
        require(
            ~leaked,
            table,
            "this row's group is in the test set too, which flatters the scores. Keep each group on one side.",
        )
    if len(table) and (table["split"] == "train").all():
        raise InputError("no row has the split 'test'.")
    foreign.table = table
    foreign.leave_out(table["split"] == "train", "of the training set")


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
