"""What an analysis starts from: every variant's predictions, on every fold and split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.formats import listing
from analysis.metrics.selective import choose_confidence
from analysis.predictions import Integers, Scored
from analysis.records import History, Note, Status, Trial, best_trial, rank_of
from analysis.tasks.base import Task
from search_spaces.common.errors import InputError, suggest
from search_spaces.grid import TIMM_HUB, TRANSFORMERS

BLEND = "blend"  # the id of the variant that mixes the others
WITHOUT_COPIES = "test without copies"
AXES = ("backbone", "transfer", "pretraining", "output", "ensemble", "layers")


def axes_of(variant: str) -> dict[str, str]:
    """The six values in a variant's id, and its setup if it has one. Another tool's names have none."""
    values = variant.split("/")
    values[-1], _, setup = values[-1].partition("@")  # a backbone's own @ names a revision on the hub
    if values[0].startswith((TRANSFORMERS, TIMM_HUB)):
        values[0] = values[0].replace("--", "/")
    if len(values) != len(AXES):
        return {}
    axes = dict(zip(AXES, values, strict=True))
    if setup:
        axes["setup"] = setup
    return axes


def short_labels(variants: Sequence[str]) -> dict[str, str]:
    """Distinct names that leave out what all variants share."""
    if BLEND in variants:
        return short_labels([variant for variant in variants if variant != BLEND]) | {BLEND: BLEND}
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
            words.append(f"{axes['ensemble']} ({depth})" if depths and axes["ensemble"] != "deep" else axes["ensemble"])
        labels[variant] = " ".join(words + [f"@{axes['setup']}" for _ in range("setup" in axes)])
    return labels if len(set(labels.values())) == len(labels) else {variant: variant for variant in variants}


def variant_named(name: str, labels: Mapping[str, str], place: str) -> str:
    """The id of the variant with that id or label, or of the only one whose own method has that name."""
    for variant, label in labels.items():
        if name in (variant, label):
            return variant
    found = [variant for variant in labels if own_method(variant) == name]
    if len(found) > 1:
        raise InputError(f"{place}: '{name}' could be {listing([labels[own] for own in found])}. Give one of those.")
    if not found:
        raise InputError(f"{place}: there is no variant '{name}'. {suggest(name, labels.values())}")
    return found[0]


def own_method(variant: str) -> str:
    """Its ensemble, or else its output."""
    axes = axes_of(variant)
    return axes.get("output", "") if axes.get("ensemble", "none") == "none" else axes["ensemble"]


@dataclass(frozen=True)
class Cases:
    """The rows of one split. Out-of-distribution rows have no `y`."""

    ids: NDArray[Any]
    groups: NDArray[Any]
    y: NDArray[Any] | None
    subgroups: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Any) -> "Cases":
        subgroups = {name: levels[rows] for name, levels in self.subgroups.items()}
        return Cases(self.ids[rows], self.groups[rows], None if self.y is None else self.y[rows], subgroups)

    @classmethod
    def pooled(cls, parts: Sequence["Cases"]) -> "Cases":
        ids, groups, y = (np.concatenate([getattr(part, name) for part in parts]) for name in ("ids", "groups", "y"))
        return cls(
            ids,
            groups,
            y,
            {name: np.concatenate([part.subgroups[name] for part in parts]) for name in parts[0].subgroups},
        )


@dataclass(frozen=True)
class SplitPrediction:
    """One fit's prediction of one split."""

    cases: Cases
    prediction: Any


@dataclass(frozen=True)
class VariantResult:
    """One variant. `folds` maps a fold's number and a split's name to a SplitPrediction, as far as they are done."""

    id: str
    label: str
    folds: Mapping[int, Mapping[str, SplitPrediction]]
    state: str = "done"
    notes: Sequence[str] = ()  # its failure and its health warnings
    settings: Mapping[str, Any] = field(default_factory=dict)
    trials: Sequence[Trial] = ()
    histories: Mapping[int, History] = field(default_factory=dict)
    training_seconds: float = np.nan  # for one fold, with what it builds on
    seconds_per_image: float = np.nan
    crossed: bool = False  # each fold has test rows of its own
    later_searches: Mapping[int, Sequence[Trial]] = field(default_factory=dict)  # by fold, if each has its own
    calibration: Mapping[int, Sequence[float]] = field(default_factory=dict)  # each fold's factors
    uncalibrated: "VariantResult | None" = None
    fixed_confidence: str = ""  # the confidence function, where another view of the same fits has chosen it
    wanted_confidence: str | None = None  # the spec's, which holds if it ranks this variant's cases at all
    network_settings: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)  # by fold, under an ensemble
    kept_epochs: Mapping[int, int] = field(default_factory=dict)  # of each fold's network
    blend: Mapping[int, Mapping[str, int]] = field(default_factory=dict)  # by fold: how often it holds each variant
    space: Mapping[str, Any] = field(default_factory=dict)  # each setting's value, range or choices
    train_share: float = 1.0  # of the training groups
    family: str = ""  # the same for variants that differ in that share alone

    def settings_of(self, fold: int, sign: int) -> Mapping[str, Any]:
        best = best_trial(self.later_searches.get(fold, ()), sign)
        return best.settings if best else self.settings

    def members_among(self, variants: Sequence["VariantResult"]) -> list["VariantResult"]:
        """Those that a blend holds, in any fold."""
        return [variant for variant in variants if any(variant.id in counts for counts in self.blend.values())]

    def calibrated(self, task: Task) -> "VariantResult":
        """With each fold's predictions softened by what its validation rows ask for."""
        factors = {fold: task.fit_calibration(scored) for fold, scored in self.by_fold("validation").items()}
        folds = {
            fold: {
                split: replace(part, prediction=part.prediction.softened(factors[fold]))
                for split, part in parts.items()
            }
            for fold, parts in self.folds.items()
        }
        return replace(self, folds=folds, calibration=factors, uncalibrated=None if task.always_calibrated else self)

    @property
    def axes(self) -> dict[str, str]:
        return axes_of(self.id)

    def parts(self, split: str) -> dict[int, SplitPrediction]:
        return {fold: parts[split] for fold, parts in sorted(self.folds.items()) if split in parts}

    @cached_property
    def confidence_function(self) -> str:
        """Where validation rows are other folds' test rows, they choose none."""
        if self.fixed_confidence:
            return self.fixed_confidence
        parts = list((self.parts("validation") or self.parts("test")).values())
        wanted = self.wanted_confidence
        if parts and (self.crossed or not self.parts("validation")):
            functions = parts[0].prediction.confidence_functions
            ranks = wanted in functions and np.ptp(parts[0].prediction.confidence(wanted)) > 0
            return str(wanted) if ranks else parts[0].prediction.usual_confidence
        return choose_confidence([Scored(np.asarray(part.cases.y), part.prediction) for part in parts], wanted)

    def scored(self, split: str) -> dict[int, Scored]:
        """What is scored: each fold, or all folds' test rows as one set if each has its own."""
        folds = self.by_fold(split)
        return {0: Scored.pooled(list(folds.values()))} if self.crossed and split == "test" and folds else folds

    def test_fits(self) -> list[Scored]:
        """What each fit says of its test rows."""
        return list(self.by_fold("test").values())

    def tested_on(self, split: str, crossed: bool) -> "VariantResult":
        """The same fits, with that split as their test set."""
        folds = {
            fold: {new: parts[old] for new, old in (("validation", "validation"), ("test", split)) if old in parts}
            for fold, parts in self.folds.items()
        }
        if len(self.parts(split)) < len(self.parts("test")):  # some folds alone would be other fits than the rest
            folds = {
                fold: {name: values for name, values in parts.items() if name != "test"}
                for fold, parts in folds.items()
            }
        before = self.uncalibrated and self.uncalibrated.tested_on(split, crossed)
        return replace(
            self, folds=folds, crossed=crossed, uncalibrated=before, fixed_confidence=self.confidence_function
        )

    def without(self, ids: Sequence[str]) -> "VariantResult":
        """The same fits, with these rows taken out of the test set."""
        folds = {fold: dict(parts) for fold, parts in self.folds.items()}
        for fold, part in self.parts("test").items():
            kept = ~pd.Index(part.cases.ids).isin(ids)
            folds[fold]["test"] = SplitPrediction(part.cases[kept], part.prediction[kept])
        return replace(self, folds=folds, uncalibrated=self.uncalibrated and self.uncalibrated.without(ids))

    def test_cases(self) -> Cases:
        """The rows of `scored`."""
        parts = [part.cases for part in self.parts("test").values()]
        return Cases.pooled(parts) if self.crossed else parts[0]

    def by_fold(self, split: str) -> dict[int, Scored]:
        parts = self.parts(split).items()
        return {
            fold: Scored(np.asarray(part.cases.y), part.prediction, self.confidence_function) for fold, part in parts
        }


@dataclass(frozen=True)
class Experiment:
    """All variants predict the same test cases, in the same order."""

    name: str
    task: Task
    objective: str
    variants: Sequence[VariantResult]
    baseline: VariantResult | None = None  # what the training targets alone predict
    input_baseline: VariantResult | None = None  # what the extra inputs and the scale predict without the image
    searched_folds: Sequence[int] = ()  # whose validation rows chose some variant's settings
    row_kind: str = "image"  # or a case of several, or a volume
    grouped: bool = False
    repeats: bool = False  # the folds share their training rows and differ in their seeds
    seed: int = 0
    notes: Sequence[Note] = ()
    status: Status | None = None  # a table of predictions has none
    identity: str = ""  # differs between studies whose test cases or images differ
    provenance: Mapping[str, str] = field(default_factory=dict)
    training: Cases | None = None  # of the first fold
    left_out: Mapping[str, int] = field(default_factory=dict)  # rows, by the reason
    sites: Sequence[str] = ()  # the splits that are external test sets
    degraded: Mapping[tuple[str, int], str] = field(default_factory=dict)  # the split of each corruption and severity
    twins: Sequence[str] = ()  # the ids of the test rows that have a copy among the training or validation rows
    reference: str | None = None  # the id of the variant that all others are compared with
    choosing_task: Task | None = None  # that scores validation rows, if `task` has been fitted to another test set

    @property
    def baselines(self) -> list[VariantResult]:
        """Those that have predicted the test set, the stronger first."""
        return [own for own in (self.input_baseline, self.baseline) if own and own.parts("test") and self.tested]

    @property
    def test_sets(self) -> list[str]:
        """Those that every score is given for."""
        has_fresh_rows = self.twins and self.test_cases and len(self.test_cases) - len(self.twins) >= 2
        return ["test", *([WITHOUT_COPIES] if has_fresh_rows else []), *self.sites]

    @property
    def axes(self) -> tuple[str, ...]:
        return (*AXES, "setup") if any("setup" in result.axes for result in self.variants) else AXES

    def against(self, reference: str, place: str) -> "Experiment":
        labels = {result.id: result.label for result in self.variants}
        return replace(self, reference=variant_named(reference, labels, place))

    def tested_on(self, split: str) -> "Experiment":
        """With an external or a degraded set as the test set. All that validation chose stays."""
        if split == "test":
            return self
        known = [*self.test_sets, *self.degraded.values()]
        if split not in known:
            raise InputError(f"there is no test set '{split}'. {suggest(split, known)}")

        def move(result: VariantResult) -> VariantResult:
            if split == WITHOUT_COPIES:
                return result.without(self.twins)
            return result.tested_on(split, self.crossed and split not in self.sites)  # all folds predict a whole site

        moved = replace(
            self,
            variants=list(map(move, self.variants)),
            baseline=self.baseline and move(self.baseline),
            input_baseline=self.input_baseline and move(self.input_baseline),
            sites=(),
            degraded={},
            twins=(),
            choosing_task=self.choosing_task or self.task,
        )
        own, cases = self.test_cases, moved.test_cases
        if not (own and cases):
            return moved
        task = self.task.comparing(np.asarray(own.y), [np.asarray(cases.y)])
        return replace(moved, task=task, grouped=len(set(cases.groups)) < len(cases))

    @property
    def anonymous_notes(self) -> list[str]:
        return [f"{note.text}." for note in self.notes]

    @property
    def sign(self) -> int:
        """1 if a lower objective is better, else -1."""
        return self.task.metrics[self.objective].sign

    @property
    def headline(self) -> str:
        """The metric of the point prediction."""
        return next(iter(self.task.metrics))

    @property
    def tested(self) -> list[VariantResult]:
        return [result for result in self.variants if result.parts("test")]

    @cached_property
    def test_cases(self) -> Cases | None:
        return self.tested[0].test_cases() if self.tested else None

    @property
    def crossed(self) -> bool:
        return any(result.crossed for result in self.variants)

    @property
    def tested_in(self) -> Integers | None:
        """Each test row's fold, if it has only one."""
        if not (self.crossed and self.tested):
            return None
        return np.concatenate([np.full(len(part.cases), fold) for fold, part in self.tested[0].parts("test").items()])

    def validation_score(self, result: VariantResult, name: str = "", folds: Sequence[int] = ()) -> float:
        """The mean over folds of the objective, or of another score.

        A searched fold flatters its settings, so it counts only if all were.
        """
        metric = (self.choosing_task or self.task).metrics[name or self.objective]
        own = result.scored("validation")
        scores = {fold: metric(own[fold]) for fold in folds or own if fold in own}
        fresh = [score for fold, score in scores.items() if fold not in self.searched_folds] or list(scores.values())
        return float(np.mean(fresh)) if fresh else np.nan

    def validation_rank(self, result: VariantResult, folds: Sequence[int] = ()) -> tuple[float, float]:
        """The lower the better. The NLL breaks a tie, as of two AURCs of 0."""
        nll = self.validation_score(result, "nll", folds) if "nll" in self.task.metrics else 0.0
        return rank_of(self.sign, self.validation_score(result, folds=folds), nll)
