"""Tables for people and for papers, and their CSV, Markdown and LaTeX forms. Users' text stays text in each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis import summary
from analysis.evidence import Evidence
from analysis.formats import decimals, number, with_sd
from analysis.verdict import Decision

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
}
_EXTRA_LABELS = {
    "aurc_normalised": "AURC / point estimate",
    "auroc": "OOD AUROC",
    "aupr_in": "AUPR-in",
    "aupr_out": "AUPR-out",
}


def markdown_text(text: str) -> str:
    """An underscore inside a word is no markup, so it stays as it is."""
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


@dataclass(frozen=True)
class Printed:
    """A table of finished text. The first `left` columns hold words, and the others numbers."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1

    def markdown(self) -> str:
        rule = ["---" if column < self.left else "---:" for column in range(len(self.header))]
        lines = [list(map(markdown_text, self.header)), rule, *(list(map(markdown_text, row)) for row in self.rows)]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{markdown_text(self.caption)}\n"

    def latex(self) -> str:
        def escaped(text: str) -> str:
            return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

        head, *body = (" & ".join(map(escaped, row)) + r" \\" for row in (self.header, *self.rows))
        columns = "l" * self.left + "r" * (len(self.header) - self.left)
        lines = [r"% \usepackage{booktabs}", r"\begin{table}", r"\centering", rf"\caption{{{escaped(self.caption)}}}"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])

    def csv(self) -> str:
        return to_csv(pd.DataFrame(self.rows, columns=self.header))


def as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula, so such text gets a leading apostrophe."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula and not re.fullmatch(r"[-+][0-9.]+(?: ± [0-9.]+)?", str(cell)) else cell


def to_csv(table: pd.DataFrame, header: bool = True) -> str:
    safe = table.astype(object).map(as_text).set_axis([as_text(name) for name in table.columns], axis=1)
    return safe.to_csv(index=False, header=header, lineterminator="\n")


def column_labels(evidence: Evidence, table: pd.DataFrame) -> dict[str, str]:
    """The summary's columns that are worth printing, with their headings."""
    labels = {name: metric.label for name, metric in evidence.metrics.items()}
    labels |= {name: f"RMSE {name[5:-1]}" for name in table.columns if re.fullmatch(r"rmse\[.*\]", name, re.DOTALL)}
    return labels | {
        name: label for name, label in _EXTRA_LABELS.items() if name in table and table[name].notna().any()
    }


def places_of(evidence: Evidence, table: pd.DataFrame, column: str) -> int:
    """All errors in the target's units get the same number of decimals, so that they can be compared."""
    in_units = column.startswith("rmse") or (column in evidence.metrics and evidence.metrics[column].in_units)
    return decimals(table["crps" if in_units else column])


def spread_note(evidence: Evidence, table: pd.DataFrame) -> str:
    cases, folds = evidence.test_cases, int(table["folds"].max()) if len(table) else 0
    unit = f" Errors are in {evidence.unit}." if evidence.unit and not evidence.classifies else ""
    unit = " Errors are shares of the image's side." if evidence.task == "box" else unit
    if cases is None:
        return "No test predictions yet."
    if folds < 2:
        return f"Scores of one fit each on {len(cases):,} test images.{unit}"
    fits = "seeds" if evidence.repeats else "folds' fits"
    return (
        f"Mean ± standard deviation over the {folds} {fits}, each scored on the same {len(cases):,} test images.{unit}"
    )


def ranked(evidence: Evidence, table: pd.DataFrame) -> pd.DataFrame:
    """Finished variants first, by validation score."""
    scores = evidence.metrics[evidence.objective].sign * table["validation"]
    return table.iloc[np.lexsort((scores, table["state"] != "done"))]


def results(
    evidence: Evidence, table: pd.DataFrame, verdict: Decision, columns: Sequence[str] | None = None
) -> Printed:
    labels = column_labels(evidence, table)
    shown = [name for name in columns or labels if name in labels]
    places = {name: places_of(evidence, table, name) for name in shown}
    names = {entry.id: entry.label for entry in evidence.entries}

    def cells(scores: pd.Series | dict[str, float]) -> list[str]:
        return [with_sd(scores.get(n, np.nan), scores.get(f"{n}_sd", np.nan), places[n]) for n in shown]

    rows = []
    for _, row in ranked(evidence, table).iterrows():
        standing = verdict.standing_of(row["variant"])
        rows.append([names[row["variant"]], standing or (row["state"] if row["state"] != "done" else ""), *cells(row)])
    if evidence.baseline and evidence.tested:
        rows.append([evidence.baseline.label, "baseline", *cells(summary.scores(evidence, evidence.baseline))])
    ordered = len(table) > 1 and bool(table["validation"].notna().all())
    caption = (
        spread_note(evidence, table) + f" Rows are in the order of validation {labels[evidence.objective]}." * ordered
    )
    return Printed(caption, ["Variant", "Verdict", *(labels[name] for name in shown)], rows, left=2)


def grids(evidence: Evidence, table: pd.DataFrame, metric: str) -> dict[str, Printed]:
    """For each backbone, the layout of Wu et al.'s tables: output and transfer down, pre-training across."""
    found, places = {}, places_of(evidence, table, metric)
    for backbone, own in table[table["backbone"] != ""].groupby("backbone", sort=False):
        cells = {}
        for _, row in own.iterrows():
            method = row["output"] if row["ensemble"] == "none" else f"{row['ensemble']} (layers: {row['layers']})"
            cell = with_sd(row[metric], row[f"{metric}_sd"], places) if row["state"] == "done" else row["state"]
            cells[method, row["transfer"], row["pretraining"]] = cell
        across = list(dict.fromkeys(own["pretraining"]))
        down = sorted(dict.fromkeys(key[:2] for key in cells), key=lambda key: key[1] == "none")
        found[str(backbone)] = Printed(
            f"Test {evidence.metrics[metric].label} with {backbone}. {spread_note(evidence, table)}",
            ["Output", "Transfer", *("No pre-training" if name == "none" else name.upper() for name in across)],
            [[*key, *(cells.get((*key, name), "") for name in across)] for key in down],
            left=2,
        )
    return found


def effects(evidence: Evidence, table: pd.DataFrame, what_varies: str) -> Printed:
    rows = []
    for row in table.itertuples():
        places = decimals(table.loc[table["metric"] == row.metric, ["low", "high"]].to_numpy().ravel(), digits=2)
        change, low, high = (number(value, places, "+") for value in (row.change, row.low, row.high))
        label, agree = evidence.metrics[row.metric].label, f"{row.pairs_better} of {row.pairs}"
        rows.append([row.axis, f"{row.value} against {row.against}", label, row.finding, change, low, high, agree])
    caption = (
        "Mean change in the test score between variants that differ in one axis only. The 95% intervals hold together "
        f"for each metric, and allow for {what_varies}."
    )
    return Printed(
        caption, ["Axis", "Change", "Metric", "Finding", "Effect", "From", "To", "Pairs better"], rows, left=4
    )
