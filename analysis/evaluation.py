"""The analysis of one set of predictions, each part computed once and when it is first asked for."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from analysis import effects, subgroups, summary, tables
from analysis.cases import Pictures
from analysis.evidence import Evidence
from analysis.intervals import Resampled
from analysis.verdict import Decision, decide


class Analysis:
    """The tables that the page, the terminal and the files all show."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.resampled = evidence, Resampled(evidence)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return summary.summarise(self.evidence)

    @cached_property
    def verdict(self) -> Decision:
        return decide(self.evidence, self.resampled)

    @cached_property
    def effects(self) -> pd.DataFrame:
        return effects.effects(self.evidence, self.resampled)

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        return subgroups.subgroup_table(self.evidence)

    @property
    def cautions(self) -> list[str]:
        """Whom the winner's confident cases leave out."""
        winner = self.resampled.entries.get(self.verdict.winner or "")
        return subgroups.neglected(self.subgroups, winner) if winner else []

    def files(self, pictures: Pictures | None = None) -> dict[str, str]:
        """The page and the tables, by their paths in a report's folder."""
        from analysis import page

        evidence = self.evidence
        files = {"report.html": page.render(page.payload(self, pictures))}
        printed = {"results": tables.results(evidence, self.summary, self.verdict)}
        printed["effects"] = tables.effects(evidence, self.effects, self.resampled.what_varies)
        for metric in dict.fromkeys((evidence.headline, evidence.objective)):
            for backbone, grid in tables.grids(evidence, self.summary, metric).items():
                printed[f"{metric}-{''.join(c if c.isalnum() or c in '_-' else '-' for c in backbone)}"] = grid
        for name, table in printed.items():
            files |= {f"tables/{name}.csv": table.csv(), f"tables/{name}.md": table.markdown()}
            files[f"tables/{name}.tex"] = table.latex()
        exact = {"summary": self.summary, "effects": self.effects, "subgroups": self.subgroups}
        return files | {f"tables/{name}.csv": tables.to_csv(table) for name, table in exact.items()}

    def write(self, folder: Path, pictures: Pictures | None = None) -> Path:
        for name, text in self.files(pictures).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            partial = (folder / name).with_name(f".{Path(name).name}.{os.getpid()}.part")
            # The mark tells Excel that a CSV file is UTF-8.
            partial.write_text(text, "utf-8-sig" if name.endswith(".csv") and not text.isascii() else "utf-8")
            partial.replace(folder / name)
        return folder / "report.html"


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

    def __init__(self, evidence: Evidence) -> None:
        self._analysis = Analysis(evidence)

    def summary(self) -> pd.DataFrame:
        """A row per variant: its axes, and each test metric's mean over folds, with <metric>_sd beside it."""
        return self._analysis.summary.copy()

    def verdict(self) -> Verdict:
        """`.winner` and `.ties` are variants' ids, and `str()` gives the verdict in words."""
        decision = self._analysis.verdict
        return Verdict(decision.winner, decision.ties, str(decision))

    def effects(self) -> pd.DataFrame:
        """What each axis is worth, with intervals."""
        return self._analysis.effects.copy()

    def subgroups(self) -> pd.DataFrame:
        """Each variant's test scores by subgroup and by range of the target."""
        return self._analysis.subgroups.copy()

    def report(self, folder: str | os.PathLike[str]) -> Path:
        """Write report.html and tables/ into a folder. Returns the page's path."""
        return self._analysis.write(Path(folder))
