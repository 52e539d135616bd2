"""What an analysis starts from: every variant's predictions, on every fold and split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.metrics import METRICS, Metric, Scored, choose_confidence

AXES = ("backbone", "transfer", "pretraining", "output", "ensemble", "layers")


def axes_of(variant: str) -> dict[str, str]:
    """The six values in a variant's id. Another tool's names have none."""
    values = variant.split("/")
    return dict(zip(AXES, values, strict=True)) if len(values) == len(AXES) else {}


def short_labels(variants: Sequence[str]) -> dict[str, str]:
    """Distinct names that leave out what all variants share."""
    every = [axes_of(variant) for variant in variants]
    if not all(every):
        return {variant: variant for variant in variants}
    varying = [axis for axis in AXES[:3] if len({axes[axis] for axes in every}) > 1]
    depths = len({axes["layers"] for axes in every if axes["ensemble"] not in ("none", "deep")}) > 1
    labels = {}
    for variant, axes in zip(variants, every, strict=True):
        words = [axes[axis] for axis in varying if axes[axis] != "none"]
        if axes["ensemble"] == "none":
            words.append(axes["output"])
        else:
            depth = "all layers" if axes["layers"] == "all" else f"last {axes['layers']}"
            words.append(axes["ensemble"] + f" ({depth})" * (depths and axes["ensemble"] != "deep"))
        labels[variant] = " ".join(words)
    return labels if len(set(labels.values())) == len(labels) else {variant: variant for variant in variants}


@dataclass(frozen=True)
class Cases:
    """The rows of one split. Out-of-distribution rows have no `y`."""

    ids: NDArray[Any]
    groups: NDArray[Any]
    y: NDArray[Any] | None
    subgroups: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Part:
    """One fit's prediction of one split."""

    cases: Cases
    prediction: Any


@dataclass(frozen=True)
class Entry:
    """One variant. `folds` maps a fold's number and a split's name to a Part, as far as they are done."""

    id: str
    label: str
    folds: Mapping[int, Mapping[str, Part]]
    state: str = "done"
    notes: Sequence[str] = ()  # its failure and its health warnings
    settings: Mapping[str, Any] = field(default_factory=dict)
    trials: Sequence[Mapping[str, Any]] = ()
    histories: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    training_seconds: float = np.nan  # for one fold, with what it builds on
    seconds_per_image: float = np.nan

    @property
    def axes(self) -> dict[str, str]:
        return axes_of(self.id)

    def parts(self, split: str) -> dict[int, Part]:
        return {fold: parts[split] for fold, parts in sorted(self.folds.items()) if split in parts}

    @cached_property
    def confidence(self) -> str:
        """For classes: the confidence function that did best on validation rows."""
        parts = self.parts("validation").values()
        return choose_confidence([Scored(np.asarray(part.cases.y), part.prediction) for part in parts])

    def scored(self, split: str) -> dict[int, Scored]:
        parts = self.parts(split).items()
        return {fold: Scored(np.asarray(part.cases.y), part.prediction, self.confidence) for fold, part in parts}


@dataclass(frozen=True)
class Evidence:
    """All entries predict the same test cases, in the same order."""

    name: str
    task: str
    names: Sequence[str]  # of the targets or classes
    objective: str
    entries: Sequence[Entry]
    unit: str = ""
    baseline: Entry | None = None  # what the training targets alone predict
    searched_fold: int | None = None  # the fold whose validation rows chose the settings
    grouped: bool = False
    repeats: bool = False  # the folds share their training rows and differ in their seeds
    probabilities: bool = True  # false for a table that has classes and confidences only
    seed: int = 0
    notes: Sequence[str] = ()
    provenance: Mapping[str, str] = field(default_factory=dict)

    @property
    def metrics(self) -> dict[str, Metric]:
        known = METRICS[self.task]
        return known if self.probabilities else {name: known[name] for name in ("accuracy", "aurc", "excess_aurc")}

    @property
    def anonymous_notes(self) -> list[str]:
        """What follows a note's colon lists rows and ids."""
        return [note.split(": ")[0].rstrip(".") + "." for note in self.notes]

    @property
    def classifies(self) -> bool:
        return self.task == "classification"

    @property
    def headline(self) -> str:
        """The metric of the point prediction."""
        return next(iter(self.metrics))

    @property
    def tested(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.parts("test")]

    @property
    def test_cases(self) -> Cases | None:
        return next((part.cases for entry in self.entries for part in entry.parts("test").values()), None)

    def validation_score(self, entry: Entry) -> float:
        """The objective's mean over folds. The searched fold flatters its settings, so it counts only when alone."""
        scores = {fold: self.metrics[self.objective](scored) for fold, scored in entry.scored("validation").items()}
        fresh = [score for fold, score in scores.items() if fold != self.searched_fold] or list(scores.values())
        return float(np.mean(fresh)) if fresh else np.nan

    def unit_of(self, metric: str) -> str:
        unit = self.unit or ("share of the side" if self.task == "box" else "")
        return unit if self.metrics[metric].in_units else "nats" if metric == "nll" else ""
