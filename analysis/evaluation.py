"""The public face of the analysis."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.comparison.comparison import Comparison
from analysis.experiment import Experiment
from analysis.imported.table import from_table
from analysis.report import tables
from analysis.report.writing import write_report
from search_spaces.values import as_list


@dataclass(frozen=True)
class Verdict:
    """The winner's id, the ids of the variants that tie with it, and by `str()` the verdict in words."""

    winner: str | None
    ties: list[str]
    _words: str = field(repr=False)

    def __str__(self) -> str:
        return self._words


class Evaluation:
    """What `analysis.evaluate` returns, and the base of a study's results."""

    def __init__(self, experiment: Experiment) -> None:
        self._comparison = Comparison(experiment)

    def _repr_html_(self) -> str:
        """What Jupyter shows."""
        return tables.results(self._comparison).html(str(self._comparison.verdict))

    def summary(self, split: str = "test") -> pd.DataFrame:
        """A row per variant: its axes, and each test metric's mean over folds, with <metric>_sd beside it.

        `split` may name an external set, or a corruption and its severity, such as "blur 3".
        """
        return self._comparison.on(split).summary.copy()

    def scores(self) -> pd.DataFrame:
        """variant, split, metric, value, low and high: every score of every finished variant, with its 95% interval."""
        return self._comparison.every_score.copy()

    def verdict(self) -> Verdict:
        """`.winner` and `.ties` are variants' ids, and `str()` gives the verdict in words."""
        decision = self._comparison.verdict
        return Verdict(decision.winner, decision.ties, str(decision))

    def effects(self) -> pd.DataFrame:
        """What each axis is worth, with intervals."""
        return self._comparison.effects.copy()

    def subgroups(self) -> pd.DataFrame:
        """Each variant's test scores by subgroup and by range of the target."""
        return self._comparison.subgroups.copy()

    def report(self, folder: str | os.PathLike[str]) -> Path:
        """Write report.html and tables/ into a folder. Returns the page's path."""
        return write_report(self._comparison, Path(folder))


def evaluate(
    table: pd.DataFrame,
    *,
    task: str | None = None,
    objective: str | None = None,
    unit: str = "",
    name: str = "predictions",
    positive: Any = None,
    ordered: bool | Sequence[Any] = False,
    group: str | None = None,
    subgroups: Sequence[str] | None = None,
    unknown: Any = (),
    real: Any = (),
) -> Evaluation:
    """Analyse any tool's predictions, given in the columns of a study's `predictions()`.

    Regression needs y, mean and std. Classification needs y and either p_<class> for each class, or predicted and
    confidence. variant, fold, split, id, group and target are optional. `subgroups` lists the columns to break the
    scores down by; by default those that plainly identify nobody. `group` names the column of patients, if its own
    name does not say so, or is "none". `unknown` lists the values of y that stand for a missing one, and `real` those
    that only look so.
    `task` need be given only for "box". `positive` is the class that sensitivity speaks of. `ordered` is true for
    numbered grades, or lists the classes from the lowest.
    """
    return Evaluation(
        from_table(
            table,
            name=name,
            task_name=task,
            objective=objective,
            unit=unit,
            positive=positive,
            ordered=ordered,
            group=group,
            subgroups=[subgroups] if isinstance(subgroups, str) else subgroups,
            unknown=list(map(str, as_list(unknown))),
            real=list(map(str, as_list(real))),
        )
    )
