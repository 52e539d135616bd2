"""A probability and a threshold for each finding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from analysis.predictions import FindingsPrediction
from trainables.estimates.base import Estimate, Members, add_in_logs, constant, to_numpy


def _log_sigmoid(values: Tensor) -> Tensor:
    return values.clamp(max=0) - (-values.abs()).exp().log1p()


def _sigmoid(values: Tensor) -> Tensor:
    """It keeps the digits of tiny probabilities, which ONNX's own loses."""
    return _log_sigmoid(values).exp()


@dataclass(frozen=True)
class FindingsEstimate(Estimate):
    """All are (rows, findings). A finding is called from its threshold on."""

    log_odds: Tensor  # of the members' mean probability
    thresholds: Tensor  # in log odds
    variance: Tensor  # of the probability, over the members

    meanings: ClassVar = {
        "predicted": "(rows, findings): whether each reaches its threshold",
        "set": "(rows, findings): whether each is in the conformal set",
        "confidence": "(rows,): ranks the cases, and is no probability",
        "probability": "(rows, findings)",
        "threshold": "(rows, findings): the probability from which each is called",
    }

    @classmethod
    def of_members(cls, members: Members) -> Self:
        """Makes two passes, so that memory does not grow with the members' number. Both tails keep their digits."""
        count, present, absent = 0, None, None
        for logits in members():
            present = add_in_logs(present, _log_sigmoid(logits.double()).logsumexp(0))
            absent = add_in_logs(absent, _log_sigmoid(-logits.double()).logsumexp(0))
            count += len(logits)
        if present is None or absent is None:
            raise ValueError("an ensemble has no members")
        squares = zeros = torch.zeros_like(present)
        if count > 1:
            mean = (present - constant(math.log(count), present)).exp()
            for logits in members():
                squares = squares + (_sigmoid(logits.double()) - mean).square().sum(0)
        return cls(present - absent, zeros, squares / count)

    @classmethod
    def mixed(cls, estimates: Sequence[Self]) -> Self:
        """The thresholds are mixed as the probabilities are."""
        within = cls.joined(estimates, torch.stack)
        between = cls.of_members(lambda: [within.log_odds])
        thresholds = cls.of_members(lambda: [within.thresholds]).log_odds
        return cls(between.log_odds, thresholds, between.variance + within.variance.mean(0))

    def with_constants(self, constants: Sequence[float]) -> Self:
        """The constants are the thresholds."""
        return replace(self, thresholds=torch.zeros_like(self.log_odds) + constant(constants, self.log_odds))

    def softened(self, factors: Sequence[float]) -> Self:
        """The one factor is a temperature."""
        temperature = constant(factors, self.log_odds)
        return replace(self, log_odds=self.log_odds / temperature, thresholds=self.thresholds / temperature)

    @property
    def called(self) -> Tensor:
        return self.log_odds >= self.thresholds

    def point(self) -> Tensor:
        return self.log_odds

    def confidence(self, function: str) -> Tensor:
        """Minus the members' mean spread, or minus the share of wrong calls that the model itself expects."""
        if function == "std":
            return -self.variance.sqrt().mean(1)
        return -_sigmoid(torch.where(self.called, -self.log_odds, self.log_odds)).mean(1)

    def answer(self, conformal: float | Sequence[float], confidence_function: str) -> dict[str, Tensor]:
        return {
            "predicted": self.called,
            "set": self.thresholds - self.log_odds <= constant(conformal, self.log_odds),
            "confidence": self.confidence(confidence_function),
            "probability": _sigmoid(self.log_odds),
            "threshold": _sigmoid(self.thresholds),
        }

    def to_prediction(self) -> FindingsPrediction:
        return FindingsPrediction(*map(to_numpy, (self.log_odds, self.thresholds, self.variance.sqrt())))

    @classmethod
    def of_prediction(cls, prediction: FindingsPrediction) -> Self:
        return cls(*map(torch.tensor, (prediction.log_odds, prediction.thresholds, prediction.std_model**2)))
