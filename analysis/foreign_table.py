"""Another tool's predictions, in the columns of the long table: checked, and made into evidence."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from analysis.classification import ClassPrediction, softmax_response
from analysis.evaluation import Evaluation
from analysis.evidence import Cases, Entry, Evidence, Part, short_labels
from analysis.long_table import RESERVED, SURENESS
from analysis.metrics import METRICS, sureness
from analysis.regression import GaussianPrediction

SPLITS = ("validation", "test", "ood")
_NOT_TEST = {"train", "training", "val", "valid", "validation"}
BOX_NAMES = (
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("left", "top", "right", "bottom"),
)
FLOOR = 1e-12  # under probabilities, which other tools often round to 0
_BOX_ORDER = "Name the targets x1, y1, x2 and y2."

Folds = dict[str, dict[int, dict[str, Part]]]  # by variant, fold and split


class TableError(ValueError):
    """A table of predictions cannot be used. The message names the cause and the remedy."""


def evaluate(
    table: pd.DataFrame,
    *,
    task: str | None = None,
    objective: str | None = None,
    unit: str = "",
    name: str = "predictions",
) -> Evaluation:
    """Analyse any tool's predictions, given in the columns of a study's `predictions()`.

    Regression needs y, mean and std. Classification needs y and either p_<class> for each class, or predicted and
    confidence. variant, fold, split, id, group and target are optional, and any other column is a subgroup.
    `task` need be given only for "box".
    """
    return Evaluation(from_table(table, task, objective, unit, name))


def _text(column: pd.Series) -> pd.Series:
    whole = column.dtype.kind == "f" and (column.dropna() % 1 == 0).all()
    return (column.astype("Int64") if whole else column).astype(object).where(column.notna(), "").astype(str)


def _require(good: Any, table: pd.DataFrame, message: str) -> None:
    if not np.all(good):
        bad = table.index[~np.asarray(good)]
        raise TableError(f"row {bad[0]}" + (f" and {len(bad) - 1:,} more" if len(bad) > 1 else "") + f": {message}")


def _numbers(table: pd.DataFrame, column: str) -> Any:
    values = pd.to_numeric(table[column], errors="coerce").to_numpy(dtype=np.float64)
    _require(np.isfinite(values) | (np.isinf(values) & ("confidence" in column)), table, f"'{column}' is not a number.")
    return values


def _normalised(table: pd.DataFrame, classifies: bool, subgroups: Sequence[str]) -> pd.DataFrame:
    defaults = {"variant": "model", "fold": 0, "split": "test", "target": "y"}
    table = table.assign(**{key: value for key, value in defaults.items() if key not in table})
    if "id" not in table:
        table["id"] = table.groupby(["variant", "fold", "split", "target"], dropna=False).cumcount()
    if "group" not in table:
        table["group"] = table["id"]
    for column in (
        "variant",
        "split",
        "id",
        "group",
        "target",
        *subgroups,
        *(("y", "predicted") if classifies else ()),
    ):
        if column in table:
            table[column] = _text(table[column])
    for column in ("variant", "id", "group", "target"):
        _require(table[column] != "", table, f"'{column}' is blank.")
    for column in subgroups:
        if "test" in (levels := {each.lower() for each in table[column].unique()}) and levels & _NOT_TEST:
            raise TableError(f"'{column}' seems to tell test rows from others. Call it 'split', or all count as test.")
    summed = table["id"].str.casefold().str.rstrip(":").isin(("total", "sum", "mean", "average", "grand total"))
    _require(~summed, table, "this is a row of totals, not a case. Remove it.")
    table["split"] = table["split"].str.lower().replace({"val": "validation", "valid": "validation"})
    _require(table["split"].isin(SPLITS), table, "'split' must be validation, test or ood.")
    folds = _numbers(table, "fold")
    _require(folds % 1 == 0, table, "'fold' is not a whole number.")
    table["fold"] = folds.astype(int)
    repeated = table.duplicated(["variant", "fold", "split", "id", "target"])
    _require(
        ~repeated, table, "this id comes twice for one variant, fold and split. Add the column that tells them apart."
    )
    return table


def _gaussian(rows: pd.DataFrame, names: list[str], labelled: bool) -> tuple[Any, GaussianPrediction]:
    _require(rows.groupby("id")["target"].transform("size") == len(names), rows, "this id lacks a row for some target.")
    mean, std = (_numbers(rows, column) for column in ("mean", "std"))
    _require(std > 0, rows, "'std' must be above 0.")
    model = _numbers(rows, "std_model") if "std_model" in rows else np.zeros(len(rows))
    y = _numbers(rows, "y").reshape(-1, len(names)) if labelled else None
    return y, GaussianPrediction(*(each.reshape(-1, len(names)) for each in (mean, std, model)))


def _classes(rows: pd.DataFrame, names: list[str], labelled: bool) -> tuple[Any, ClassPrediction]:
    def indices(column: str) -> Any:
        found = pd.Index(names).get_indexer(rows[column].where(rows[column] != ""))
        _require(found >= 0, rows, f"'{column}' is none of the classes ({', '.join(names[:10])}).")
        return found

    if f"p_{names[0]}" in rows:
        p = np.stack([_numbers(rows, f"p_{name}") for name in names], axis=1)
        sums_to_one = (p >= 0).all(axis=1) & (np.abs(p.sum(axis=1) - 1) < 0.02)
        _require(sums_to_one, rows, "the p_ columns are not probabilities that sum to 1. Give one for every class.")
        with np.errstate(divide="ignore"):
            exact = np.log(p / p.sum(axis=1, keepdims=True))
        logs, response = np.where(p > 0, exact, np.log(FLOOR)), softmax_response(exact)
        if "predicted" in rows:
            said = np.arange(len(rows)), indices("predicted")
            remedy = "Remove it to score the likeliest class, or give 'confidence' in place of the p_ columns."
            _require(p[said] == p.max(axis=1), rows, f"'predicted' is not the likeliest class. {remedy}")
            logs[said] += 1e-12  # so that it wins a tie of rounded probabilities
    else:
        logs = np.where(indices("predicted")[:, None] == np.arange(len(names)), 0.0, np.log(FLOOR))
        response = np.zeros(len(rows))
    given = rows.rename(columns={} if "confidence_sr" in rows else {"confidence": "confidence_sr"})
    defaults = (response, np.zeros(len(rows)), np.zeros(len(rows)))
    sureness = [_numbers(given, n) if n in given else default for n, default in zip(SURENESS, defaults, strict=True)]
    return indices("y") if labelled else None, ClassPrediction(logs, *(np.nan_to_num(each) for each in sureness))


def _column_name(given: object) -> str:
    name = str(given).strip()
    return name.lower() if name.lower() in RESERVED else f"p_{name[2:]}" if name[:2] == "P_" else name


def _corners(names: list[str], table: pd.DataFrame) -> list[str]:
    """A box's targets in their order: by their names, or else as they come, unless the rows may have been sorted."""
    if len(names) != 4:
        raise TableError(f"a box takes four rows an image. {_BOX_ORDER}")
    plain = {name.lower().replace("_", ""): name for name in names}
    for known in BOX_NAMES:
        if set(known) == set(plain):
            return [plain[each] for each in known]
    place = table.groupby(["variant", "fold", "split", "id"]).cumcount()
    if names == sorted(names) or (table["target"].map(names.index) != place).any():
        raise TableError(f"the order of the box's targets ({', '.join(names)}) is not clear. {_BOX_ORDER}")
    return names


def _same(a: Cases, b: Cases) -> bool:
    equal = np.array_equal(a.ids, b.ids) and np.array_equal(a.groups, b.groups)
    return equal and np.allclose(np.asarray(a.y), np.asarray(b.y), 1e-5, 0)


def _parts(folds: Folds, split: str) -> list[tuple[str, int, Part]]:
    return [(name, k, parts[split]) for name, each in folds.items() for k, parts in each.items() if split in parts]


def _shared_test_set(folds: Folds) -> Cases:
    if not (parts := _parts(folds, "test")):
        raise TableError("no row has the split 'test'.")
    for variant, fold, part in parts:
        if not _same(parts[0][2].cases, part.cases):
            raise TableError(
                f"variant '{variant}', fold {fold} has other test ids, groups or y than the first. Every variant "
                "and fold must predict the same test rows. If each row was held out once, leave out 'fold'."
            )
    return parts[0][2].cases


def _check_validation(folds: Folds, test: Cases, named: bool) -> None:
    """These rows choose the winner. Unless the table has `named` its rows, their ids are only their positions."""
    first: dict[int, Cases] = {}
    for variant, fold, part in _parts(folds, "validation"):
        if not _same(first.setdefault(fold, part.cases), part.cases):
            raise TableError(
                f"variant '{variant}', fold {fold} has other validation ids, groups or y than the first variant. "
                "Their scores cannot be compared. Give the same rows, or no validation rows."
            )
        shared, here, there = np.intersect1d(part.cases.ids, test.ids, return_indices=True)
        if not len(shared) or not np.array_equal(np.asarray(part.cases.y)[here], np.asarray(test.y)[there]):
            continue
        tested = folds[variant][fold].get("test")
        if named or (tested and np.array_equal(sureness(part.prediction)[here], sureness(tested.prediction)[there])):
            raise TableError(
                f"variant '{variant}', fold {fold} has validation rows that are test rows too, and test rows must not "
                "choose the winner. Remove them, or give different cases different ids."
            )


def from_table(table: pd.DataFrame, task: str | None, objective: str | None, unit: str, name: str) -> Evidence:
    table = table.rename(columns=_column_name)
    if table.columns.has_duplicates:
        raise TableError(f"two columns are called '{table.columns[table.columns.duplicated()][0]}'. Rename one.")
    columns = set(table.columns)
    classes = [column[2:] for column in table.columns if column.startswith("p_") and not {"mean", "std"} <= columns]
    classifies = bool(classes) or ("predicted" in columns and bool(columns & {"confidence", *SURENESS}))
    if "y" not in columns or not (classifies or {"mean", "std"} <= columns) or table.empty:
        raise TableError(
            "give rows with the columns y, mean and std; or y and p_<class> for each class; or y, predicted and "
            f"confidence. The columns are: {', '.join(table.columns[:20])}."
        )
    task = task or ("classification" if classifies else "regression")
    if task not in METRICS or classifies != (task == "classification"):
        raise TableError(f"these columns do not suit the task '{task}'. Tasks are {', '.join(METRICS)}.")
    subgroups = [column for column in table.columns if column not in RESERVED and not column.startswith("p_")]
    table = _normalised(table, classifies, subgroups)
    labels = table[table["split"] != "ood"]
    names = classes or (
        sorted({*labels["y"], *table["predicted"]} - {""}) if classifies else list(table["target"].unique())
    )
    names = _corners(names, table) if task == "box" else names
    table["target"] = pd.Categorical(table["target"], table["target"].unique() if classifies else names)

    folds: Folds = {variant: {} for variant in table["variant"].unique()}
    for (variant, fold, split), unsorted in table.groupby(["variant", "fold", "split"], sort=False):
        rows = unsorted.sort_values(["id", "target"])
        y, prediction = (_classes if classifies else _gaussian)(rows, names, split != "ood")
        first = rows.iloc[:: 1 if classifies else len(names)]
        about = {column: first[column].to_numpy(dtype=object) for column in ("id", "group", *subgroups)}
        cases = Cases(about.pop("id"), about.pop("group"), y, about)
        if task == "box" and y is not None:
            _require((y[:, :2] <= y[:, 2:]).all(axis=1), first, f"this box is inside out. {_BOX_ORDER}")
        folds[variant].setdefault(int(fold), {})[split] = Part(cases, prediction)
    test = _shared_test_set(folds)
    _check_validation(folds, test, named="id" in columns)
    short = short_labels(list(folds))
    evidence = Evidence(
        name=name,
        task=task,
        names=names,
        objective=objective or ("aurc" if classifies else "crps"),
        entries=[Entry(variant, short[variant], each) for variant, each in folds.items()],
        unit=unit,
        searched_fold=0,
        grouped=len(set(test.groups)) < len(test),
        probabilities=bool(classes) or not classifies,
        notes=[f"Probabilities of 0 count as {FLOOR:g} in the NLL."]
        * any((table[f"p_{c}"] == 0).any() for c in classes),
    )
    if evidence.objective not in (valid := [key for key, metric in evidence.metrics.items() if metric.sign]):
        raise TableError(f"'{objective}' cannot be the objective here. Choose from: {', '.join(valid)}.")
    return evidence
