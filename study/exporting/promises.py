"""The guarantees on a model card, and how far each may be off at this number of calibration rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from analysis.comparison.intervals import Interval
from analysis.experiment import Cases, Experiment, VariantResult
from analysis.metrics.base import ratio
from analysis.metrics.guarantees import lowest_coverage, rows_for_level, upper_bound
from analysis.predictions import Booleans, Integers, Prediction, Scored
from analysis.report.text_table import markdown_text
from search_spaces.common.errors import count
from search_spaces.data_schema import Data
from study.exporting.options import ExportOptions
from study.exporting.thresholds import Referral
from study.serving.rules import Outcome, Rules
from study.storage.records import DataRecord


@dataclass(frozen=True)
class CardFacts:
    """What an export has settled, for its card."""

    block: Data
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
    elsewhere: Sequence[str]  # what the report says of it on each external set
    quoted: Mapping[str, Interval]  # the report's scores, if the card is not to compute its own
    nested: bool  # those are of the variant that each fold chose
    calibration: Scored  # one row a group
    referred: int  # of those
    overlooked: int  # of those, as possibly positive
    ordinary_rows: int  # that set the threshold for unfamiliar images


@dataclass(frozen=True)
class ScoredRows:
    """The rows that score a model, and what its rules make of them."""

    cases: Cases
    scored: Scored
    accepted: Booleans
    familiar: Booleans

    @classmethod
    def of(cls, cases: Cases, outcome: Outcome, prediction: Prediction, rules: Rules, fits: Integers | None) -> Self:
        scored = Scored(np.asarray(cases.y), prediction, rules.confidence_function, fits)
        masks = rules.reasons(outcome) == 0, rules.familiar(outcome)
        return cls(cases, scored, *(mask.numpy() for mask in masks))


class Promises:
    """Writes each guarantee as a sentence. A rate is shown only from rows that did not set its threshold."""

    def __init__(self, facts: CardFacts, rows: ScoredRows) -> None:
        self.facts, self.rows, self.options, self.rules = facts, rows, facts.options, facts.rules
        self.task = facts.experiment.task
        _, self.group, self.group_sizes = np.unique(rows.cases.groups, return_inverse=True, return_counts=True)
        self.sure = f"With {100 * self.options.confidence:g}% confidence"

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

    def _elsewhere(self, happened: NDArray[Any], among: Booleans) -> str:
        """The test rows are a check only if new data has set the thresholds."""
        return (
            f" On the study's own test rows, for which this is not promised: {self._seen(happened, among)}."
            if self.options.calibrate
            else ""
        )

    def _coverage(self) -> str:
        rules, scored, guarantees = self.rules, self.rows.scored, self.task.guarantees
        promise, size = map(markdown_text, guarantees.coverage_promise(scored.prediction, rules.conformal, rules.level))
        seen = self._elsewhere(guarantees.covers(scored, rules.conformal), guarantees.coverable(scored))
        return f"- **Coverage.** {promise}. {size} {self._lowest_coverage()}{seen}"

    def _lowest_coverage(self) -> str:
        """The promise is an average over draws of the calibration rows, and this model has one draw."""
        calibration, level = self.facts.calibration, self.rules.level
        rows, whose = int(self.task.guarantees.coverable(calibration).sum()), ""
        if self.task.classes and isinstance(self.rules.conformal, list):
            sizes = np.bincount(calibration.y, minlength=len(self.task.classes))
            is_few = sizes < rows_for_level(level)
            by_threshold = {f"'{self.task.classes[index]}'": sizes[index] for index in np.flatnonzero(~is_few)}
            by_threshold |= {"the rare classes": sizes[is_few].sum()} if is_few.any() else {}
            name = min(by_threshold, key=lambda own: lowest_coverage(by_threshold[own], level, self.options.confidence))
            rows, whose = int(by_threshold[name]), f" of {markdown_text(name)}"
        about = "about " if self.task.guarantees.covers_shares else ""  # as if each case were held whole or not at all
        lowest = math.floor(100 * lowest_coverage(rows, level, self.options.confidence))
        return (
            f"The promise is an average over draws of the calibration rows. With {count(rows, 'row')}{whose}, "
            f"this model's own coverage{' of it' if whose else ''} may be as low as {about}{lowest}% "
            f"({100 * self.options.confidence:g}% confidence)."
        )

    def _unfamiliar(self) -> str:
        alarms = max(self.options.false_alarms, 1 / (self.facts.ordinary_rows + 1))
        fits = self.rows.scored.fits  # the distances are the first fold's, which has learned from the others' rows
        whose, unseen = ("the", True) if fits is None else ("the first fold's", fits == 0)
        ordinary = count(self.facts.ordinary_rows, "calibration row" if self.options.calibrate else "validation row")
        return (
            f"- **Unfamiliar images** are referred, by their distance from the training images. About {alarms:.1%} of "
            f"ordinary images are false alarms, as set on {ordinary}, one a group. On {whose} test rows: "
            f"{self._seen(~self.rows.familiar, unseen)}."
        )

    def _sensitivity(self, promised: float, positive: int) -> str:
        rows, calibration = self.rows, self.facts.calibration
        caught = ~rows.accepted | (rows.scored.prediction.predicted == positive)
        cases = count(int((calibration.y == positive).sum()), "calibration row")
        return (
            f"- **Sensitivity.** {self.sure}, at least {100 * promised:g}% of the cases of "
            f"'{markdown_text(self.task.classes[positive])}' are called so or referred, as set on its {cases}."
            f"{self._elsewhere(caught, rows.scored.y == positive)} Expect "
            f"{self._expected(self.facts.overlooked)} of all cases to be referred for this."
        )

    def _expected(self, happened: int) -> str:
        """A share of the calibration rows, with its 95% interval."""
        rows = len(self.facts.calibration.y)
        low, high = 1 - upper_bound(rows - happened, rows, 0.975), upper_bound(happened, rows, 0.975)
        return f"{happened / rows:.0%} ({low:.0%} to {high:.0%})"

    def _referral(self, referral: Referral) -> str:
        wrong = self.task.guarantees.mistakes(self.rows.scored, referral.tolerance)
        mistake = markdown_text(self.task.guarantees.mistake_name(referral.tolerance))
        rough = ""
        if self.options.sensitivity:
            rough = " It is approximate, as the same rows set the threshold for sensitivity."
        if referral.tolerance and not self.options.tolerance:
            rough += " That tolerance comes from the validation errors; `--tolerance` sets another."
        return (
            f"- **Referral.** {self.sure}, at most {100 * referral.risk:g}% of the accepted cases are {mistake} "
            f"(Clopper-Pearson).{rough}{self._elsewhere(wrong, self.rows.accepted)} Expect "
            f"{self._expected(self.facts.referred)} of cases to be referred, for any reason."
        )
