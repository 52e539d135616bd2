"""The guarantees on a model card, each beside what was seen on the scored rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from analysis.experiment import Cases, Experiment, VariantResult
from analysis.metrics.base import ratio
from analysis.predictions import Booleans, Scored
from analysis.report.text_table import markdown_text
from search_spaces.common.errors import count
from study.exporting.options import ExportOptions
from study.exporting.thresholds import Referral
from study.serving.rules import Outcome, Rules
from study.storage.records import DataRecord

FEWEST_TO_JUDGE = 20  # scored rows, with which a share is near enough to normal


@dataclass(frozen=True)
class CardFacts:
    """What an export has settled, for its card."""

    data: DataRecord
    experiment: Experiment
    result: VariantResult
    folds: list[int]
    options: ExportOptions
    rules: Rules
    referral: Referral | None
    warnings: Sequence[str]
    stand_in: bool  # on the scored rows, its folds' own predictions stood in for the combined model's
    approximate: bool  # and so they did on the calibration rows
    calibration_rows: int
    ordinary_rows: int  # that set the threshold for unfamiliar images


@dataclass(frozen=True)
class ScoredRows:
    """The rows that check a model, and what its rules make of them."""

    cases: Cases
    scored: Scored
    accepted: Booleans
    familiar: Booleans
    overlooked: Booleans  # referred as possibly positive

    @classmethod
    def of(cls, cases: Cases, outcome: Outcome, rules: Rules) -> Self:
        scored = Scored(np.asarray(cases.y), outcome.estimate.to_prediction(), rules.confidence_function)
        masks = rules.reasons(outcome) == 0, rules.familiar(outcome), rules.overlooked(outcome)
        return cls(cases, scored, *(mask.numpy() for mask in masks))


class Promises:
    """Writes each guarantee as a sentence, with how often it held on the scored rows."""

    def __init__(self, facts: CardFacts, rows: ScoredRows) -> None:
        self.facts, self.rows, self.options, self.rules = facts, rows, facts.options, facts.rules
        self.task = facts.experiment.task
        _, self.group, self.group_sizes = np.unique(rows.cases.groups, return_inverse=True, return_counts=True)
        self.sure = f"With {100 * self.options.confidence:g}% confidence"
        self.for_whom = ""
        if facts.data.grouped:
            self.for_whom = (
                " This holds for one image drawn from a new group, such as a patient, and not for all images."
            )

    def lines(self) -> Iterator[str]:
        """The items of a Markdown list."""
        yield self._coverage()
        yield self._unfamiliar()
        if self.options.sensitivity is not None and self.rules.positive is not None:
            yield self._sensitivity(self.options.sensitivity, self.rules.positive)
        if self.facts.referral:
            yield self._referral(self.facts.referral)
        else:
            yield "- **No case is referred for its uncertainty**, as the export was given no `--risk` or `--refer`."

    def _seen(self, happened: NDArray[Any], among: Booleans | bool = True) -> str:
        """How often something happened."""
        counted = np.broadcast_to(among, len(self.group)).astype(float)
        weights = np.array([counted, counted / self.group_sizes[self.group]])
        by_image, by_group = ratio(weights @ happened, weights.sum(axis=1))
        if math.isnan(by_image):
            return "no such case"
        return f"{by_group:.1%} by group and {by_image:.1%} by image" if self.facts.data.grouped else f"{by_image:.1%}"

    def _against_chance(self, promised: float, happened: NDArray[Any], among: Booleans, lowest_of: int = 1) -> str:
        """A sentence on whether what was seen bears a promise out, or nothing if these rows cannot tell.

        Both a threshold and its check come from samples, so a promise that holds can look broken.
        """
        facts, groups = self.facts, len(np.unique(self.group[among]))
        if facts.approximate or self.options.calibrate or groups < FEWEST_TO_JUDGE:
            return ""
        both_samples = 1 + len(self.group_sizes) / facts.calibration_rows
        standard_error = math.sqrt(promised * (1 - promised) * both_samples / groups)
        luck = NormalDist().inv_cdf(1 - 0.025 / lowest_of) * standard_error
        chance = f"chance alone moves it by up to about {100 * luck:.1f} points"
        if np.average(happened[among], weights=1 / self.group_sizes[self.group][among]) >= promised - luck:
            return f" With {count(groups, 'group' if facts.data.grouped else 'row')}, {chance}."
        return f" **That falls short**, as {chance}. The calibration rows may be unusually easy: `--calibrate` on more."

    def _coverage(self) -> str:
        rules, scored, guarantees = self.rules, self.rows.scored, self.task.guarantees
        promise, size = map(markdown_text, guarantees.coverage_promise(scored.prediction, rules.conformal, rules.level))
        covers, among = guarantees.covers(scored, rules.conformal), guarantees.coverable(scored)
        line = f"- **Coverage.** {promise}.{self.for_whom} {size} On the scored rows: {self._seen(covers, among)}."
        classes = []  # that have a promise of their own, and enough rows to judge it
        if isinstance(rules.conformal, list):
            classes = np.flatnonzero(np.bincount(scored.y) >= FEWEST_TO_JUDGE).tolist()
        if classes:
            worst = min(classes, key=lambda index: covers[scored.y == index].mean())
            among = scored.y == worst
            line += f" The lowest is for '{markdown_text(self.task.classes[worst])}': {self._seen(covers, among)}."
        return line + self._against_chance(rules.level, covers, among, max(len(classes), 1))

    def _unfamiliar(self) -> str:
        alarms = max(self.options.false_alarms, 1 / (self.facts.ordinary_rows + 1))
        ordinary = count(self.facts.ordinary_rows, "calibration row" if self.options.calibrate else "validation row")
        return (
            f"- **Unfamiliar images** are referred, by their distance from the training images. About {alarms:.1%} of "
            f"ordinary images are false alarms, as set on {ordinary}, one a group. On the scored rows: "
            f"{self._seen(~self.rows.familiar)}."
        )

    def _sensitivity(self, promised: float, positive: int) -> str:
        rows = self.rows
        caught = ~rows.accepted | (rows.scored.prediction.predicted == positive)
        among = rows.scored.y == positive
        return (
            f"- **Sensitivity.** {self.sure}, at least {100 * promised:g}% of the cases of "
            f"'{markdown_text(self.task.classes[positive])}' are called so or referred.{self.for_whom} On the scored "
            f"rows: {self._seen(caught, among)}.{self._against_chance(promised, caught, among)} Of all cases, "
            f"{rows.overlooked.mean():.1%} were referred for this."
        )

    def _referral(self, referral: Referral) -> str:
        accepted = self.rows.accepted
        wrong = self.task.guarantees.mistakes(self.rows.scored, referral.tolerance)
        mistake = markdown_text(self.task.guarantees.mistake_name(referral.tolerance))
        rough = ""
        if self.options.sensitivity:
            rough = " It is approximate, as the same rows set the threshold for sensitivity."
        share = f"{1 - accepted.mean():.0%}"
        if self.options.calibrate:
            expected = f"Of the scored rows, {share} were referred"
        else:
            expected = f"Expect {share} of cases to be referred, as on the scored rows"
        return (
            f"- **Referral.** {self.sure}, at most {100 * referral.risk:g}% of the accepted cases are {mistake} "
            f"(Clopper-Pearson).{self.for_whom}{rough} {expected}. There, {wrong[accepted].sum():,} of the "
            f"{accepted.sum():,} accepted were {mistake}: {self._seen(wrong, accepted)}."
        )
