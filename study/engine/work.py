"""A stage that is running."""

import time
from dataclasses import dataclass, field

from analysis.records import EpochRow, Trial
from study.engine.search import Search
from study.engine.variant_run import VariantRun
from study.planning.graph import Stage


@dataclass
class Work:
    """A stage that is running. It has a `search` and a `trial` if it is a trial of its variant's search."""

    stage: Stage
    run: VariantRun | None = None
    search: Search | None = None
    trial: Trial | None = None
    started: float = field(default_factory=time.monotonic)
    share: float = 0.0
    node: str | None = None
    epochs: list[EpochRow] = field(default_factory=list)
    deadline: float | None = None  # under a time limit

    @property
    def label(self) -> str:
        return f"{self.run.label}, trial {self.trial.number}" if self.run and self.trial else self.stage.label

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started
