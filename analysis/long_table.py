"""Predictions as one long table, a row per image (and target), and the way back from such a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from analysis.classification import CONFIDENCES, ClassPrediction, softmax_response
from analysis.evaluation import Evaluation
from analysis.evidence import Cases, Entry, Evidence, Part, short_labels
from analysis.metrics import METRICS
from analysis.regression import GaussianPrediction

KEYS = ("variant", "fold", "split", "id", "group")
GAUSSIAN = ("mean", "std", "std_model")
SURENESS = tuple(f"confidence_{name}" for name in CONFIDENCES)
RESERVED = (*KEYS, "y", "target", "predicted", "confidence", *GAUSSIAN, *SURENESS)
SPLITS = ("validation", "test", "ood")
FLOOR = 1e-12  # under probabilities, which other tools often round to 0


class TableError(ValueError):
    """A table of predictions cannot be used. The message names the cause and the remedy."""


def to_table(evidence: Evidence) -> pd.DataFrame:
    pieces = []
    names = np.array(evidence.names, dtype=object)
    for entry in evidence.entries:
        for fold, split, part in ((f, s, p) for f, parts in sorted(entry.folds.items()) for s, p in parts.items()):
            cases, prediction = part.cases, part.prediction
            about = {"id": cases.ids, "group": cases.groups}
            about |= {f"subgroup_{n}" if n in RESERVED or n[:2] == "p_" else n: v for n, v in cases.subgroups.items()}
            if evidence.classifies:
                values = {"y": None if cases.y is None else names[cases.y], "predicted": names[prediction.predicted]}
                values |= {name: getattr(prediction, name) for name in SURENESS}
            else:
                about = {name: np.repeat(column, len(names)) for name, column in about.items()}
                values = {"y": np.nan if cases.y is None else cases.y.ravel(), "target": np.tile(names, len(cases))}
                values |= {name: getattr(prediction, name).ravel() for name in GAUSSIAN}
            pieces.append(pd.DataFrame({"variant": entry.id, "fold": fold, "split": split} | about | values))
    own = ("predicted", *SURENESS) if evidence.classifies else ("target", *GAUSSIAN)
    return pd.concat(pieces, ignore_index=True) if pieces else pd.DataFrame(columns=[*KEYS, "y", *own])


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
    else:
        logs = np.where(indices("predicted")[:, None] == np.arange(len(names)), 0.0, np.log(FLOOR))
        response = np.zeros(len(rows))
    given = rows.rename(columns={} if "confidence_sr" in rows else {"confidence": "confidence_sr"})
    defaults = (response, np.zeros(len(rows)), np.zeros(len(rows)))
    sureness = [_numbers(given, n) if n in given else default for n, default in zip(SURENESS, defaults, strict=True)]
    return indices("y") if labelled else None, ClassPrediction(logs, *(np.nan_to_num(each) for each in sureness))


def from_table(table: pd.DataFrame, task: str | None, objective: str | None, unit: str, name: str) -> Evidence:
    table = table.rename(columns=str)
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
    if task == "box" and len(names) != 4:
        raise TableError("a box takes four rows an image, with the targets in the order x1, y1, x2, y2.")
    table["target"] = pd.Categorical(table["target"], table["target"].unique())

    folds: dict[str, dict[int, dict[str, Part]]] = {variant: {} for variant in table["variant"].unique()}
    test: Cases | None = None
    for (variant, fold, split), unsorted in table.groupby(["variant", "fold", "split"], sort=False):
        rows = unsorted.sort_values(["id", "target"])
        y, prediction = (_classes if classifies else _gaussian)(rows, names, split != "ood")
        first = rows.iloc[:: 1 if classifies else len(names)]
        about = {column: first[column].to_numpy(dtype=object) for column in ("id", "group", *subgroups)}
        cases = Cases(about.pop("id"), about.pop("group"), y, about)
        if split == "test":
            test = test or cases
            if not (
                np.array_equal(test.ids, cases.ids)
                and np.array_equal(test.groups, cases.groups)
                and np.allclose(np.asarray(test.y), y, 1e-5, 0)
            ):
                raise TableError(
                    f"variant '{variant}', fold {fold} has other test ids, groups or y than the first. Every variant "
                    "and fold must predict the same test rows. If each row was held out once, leave out 'fold'."
                )
        folds[variant].setdefault(int(fold), {})[split] = Part(cases, prediction)
    if test is None:
        raise TableError("no row has the split 'test'.")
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
