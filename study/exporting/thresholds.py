"""Sets the rules of a model on its calibration rows, from candidates that other rows have fixed."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from analysis.metrics import guarantees
from analysis.predictions import Floats, Scored
from analysis.tasks.base import Task
from search_spaces.common.errors import InputError, count, some
from study.exporting.options import ExportOptions
from study.serving.rules import Outcome, Rules


@dataclass(frozen=True)
class Referral:
    """At the export's confidence, at most `risk` of the accepted cases are mistakes."""

    risk: float
    tolerance: float | None


@dataclass
class ThresholdFitter:
    """Sets the conformal, sensitivity and referral thresholds.

    `scored` and `outcome` are the calibration rows, one a group.
    """

    task: Task
    options: ExportOptions
    scored: Scored
    outcome: Outcome
    warnings: list[str] = field(default_factory=list)

    def conformal(self) -> float | list[float]:
        scores, level, classes = self.task.guarantees.nonconformity(self.scored), self.options.level, self.task.classes
        rows, needed = self.task.guarantees.coverable(self.scored).sum(), guarantees.rows_for_level(level)
        if rows < needed:
            raise InputError(
                f"--level {level:g} needs at least {needed:,} independent calibration rows, and there are "
                f"{rows:,}. Lower it, or give more with --calibrate."
            )
        if not classes or self.options.coverage == "overall":
            return self.task.guarantees.conformal_threshold(self.scored, level)
        thresholds, few = guarantees.thresholds_by_class(scores, self.scored.y, len(classes), level)
        if few.any():
            result = (
                "every set holds them"
                if np.isinf(thresholds).any()
                else "coverage holds for those together, and not for each"
            )
            self.warnings.append(
                f"Some classes have fewer than the {needed} calibration rows that their own coverage takes "
                f"({some(list(itertools.compress(classes, few)))}), so {result}."
            )
        return thresholds.tolist()

    def suspicious_odds(self) -> float | None:
        wanted, confidence, positive = self.options.sensitivity, self.options.confidence, self.task.positive_index
        if wanted is None or positive is None:
            return None
        odds = self.scored.prediction.log_odds(positive)[self.scored.y == positive]
        threshold = guarantees.sensitivity_threshold(odds, wanted, confidence)
        if threshold is None:
            most = math.floor(1000 * (1 - confidence) ** (1 / len(odds))) / 1000 if len(odds) else 0
            raise InputError(
                f"No model was written: a sensitivity of {wanted:g} with confidence {confidence:g} takes "
                f"{guarantees.rows_for_rate(wanted, confidence):,} calibration rows of "
                f"'{self.task.classes[positive]}', and there are {len(odds):,}. They support {most:g}. Lower "
                "--sensitivity, or give more labelled data with --calibrate."
            )
        return threshold

    def referral(self, rules: Rules, seen: Floats, validation: Sequence[Scored]) -> tuple[float, Referral | None]:
        """The least confidence to accept. `seen` is the whole model on validation rows; `validation` is each fold."""
        task, options, confidence = self.task, self.options, self.scored.confidence
        eligible = (rules.familiar(self.outcome) & ~rules.overlooked(self.outcome)).numpy()
        if options.refer is not None:
            tolerance = options.tolerance or task.guarantees.usual_tolerances(validation[0])[-1]
            threshold = guarantees.share_threshold(confidence, eligible, options.refer)
            trade_off = guarantees.trade_off(
                np.array([threshold]),
                confidence,
                task.guarantees.mistakes(self.scored, tolerance),
                options.confidence,
                eligible,
            )
            share = 1 - trade_off.accepted[0] / trade_off.rows
            if abs(share - options.refer) > 0.05:
                cause = (
                    "--sensitivity and unfamiliar images come first"
                    if options.sensitivity
                    else "that is the nearest that this model can come"
                )
                self.warnings.append(
                    f"{share:.0%} of the calibration rows are referred, not {options.refer:.0%}: {cause}."
                )
            return threshold, self._checked(Referral(math.ceil(trade_off.bounds[0] * 1000) / 1000, tolerance))
        if options.risk is None:
            return -math.inf, None
        before = [(task.guarantees.mistakes(fold, options.tolerance), fold.confidence) for fold in validation]
        thresholds = guarantees.threshold_sequence(seen, before, len(confidence), options.confidence)
        trade_off = guarantees.trade_off(
            thresholds,
            confidence,
            task.guarantees.mistakes(self.scored, options.tolerance),
            options.confidence,
            eligible,
        )
        chosen = trade_off.choose(options.risk)
        if chosen is None:
            raise InputError(self._refusal(trade_off, options.risk))
        return float(trade_off.thresholds[chosen]), self._checked(Referral(options.risk, options.tolerance))

    def _checked(self, referral: Referral) -> Referral:
        shares = {name: np.mean(self.scored.y == index) for index, name in enumerate(self.task.classes)}
        if self.options.sensitivity:
            del shares[self.task.classes[self.task.positive_index or 0]]
        rare = [f"'{name}' ({share:.1%})" for name, share in shares.items() if share <= referral.risk]
        if rare:
            self.warnings.append(
                f"The risk of {100 * referral.risk:g}% exceeds the share of {some(rare)}. It could hold although "
                "every such case is missed: see the table by class."
            )
        return referral

    def _refusal(self, trade_off: guarantees.TradeOff, risk: float) -> str:
        confidence = self.options.confidence
        needed = guarantees.rows_for_rate(1 - risk, confidence)
        helps = self.options.tolerance and trade_off.wrong[-1] and needed <= trade_off.rows
        best = int(trade_off.bounds.argmin())
        lowest = math.ceil(trade_off.bounds[best] * 1000) / 1000
        referred = 1 - trade_off.accepted[best] / trade_off.rows
        text = (
            f"No model was written: no threshold keeps the risk at or below {risk:g} with confidence {confidence:g}. "
            f"The lowest risk that the {count(trade_off.rows, 'calibration row')} support is {lowest:g}, with "
            f"{referred:.0%} of cases referred. Raise --risk{' or --tolerance' if helps else ''}, give more labelled "
            "data with --calibrate, or choose the share to refer with --refer."
        )
        if needed > trade_off.rows:
            text += f" Even with no mistake, this risk takes {needed:,} rows."
        return text
