"""A probability for each class, and five confidences in the likeliest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from analysis.predictions import OWN, ClassPrediction
from trainables.estimates.base import Estimate, Members, add_in_logs, constant, to_numpy

LOG_OF_ZERO = -1e30


def _is_class(values: Tensor, index: Tensor | int) -> Tensor:
    return torch.arange(values.shape[-1], device=values.device) == index


def _is_likeliest(values: Tensor) -> Tensor:
    return _is_class(values, values.argmax(-1, keepdim=True))


def _log_of_the_rest(logs: Tensor, left_out: Tensor) -> Tensor:
    """log(1 - p). It is summed from the other classes, as p itself rounds to 1."""
    return logs.masked_fill(left_out, LOG_OF_ZERO).logsumexp(-1)


def _entropy(votes: Tensor, members: int) -> Tensor:
    # Sorted, so that equal splits of the vote tie exactly, whichever classes they fall on.
    shares = votes.sort(-1).values.double() / members
    return -(shares * shares.masked_fill(shares == 0, 1).log()).sum(-1)  # torch 2.10 cannot export special.entr


@dataclass(frozen=True)
class ClassEstimate(Estimate):
    logs: Tensor  # (rows, classes): of the members' mean probability
    variance: Tensor  # (rows,): of the likeliest class's probability, over the members
    entropy: Tensor  # (rows,): of the members' votes
    distance: Tensor  # (rows,): from the nearest class in feature space, or 0 where that is not measured
    own: Tensor  # (rows,): the output's own confidence, or 0 if it has none

    meanings: ClassVar = {
        "predicted": "(rows,): the place of the likeliest class in `names`",
        "probability": "(rows,): that class's probability",
        "confidence": "(rows,): ranks the cases, and is no probability",
        "set": "(rows, classes): whether each class is in the conformal set",
        "probabilities": "(rows, classes)",
    }

    @classmethod
    def of_members(cls, members: Members) -> Self:
        """Makes two passes, so that memory does not grow with the members' number and the variance is exact."""
        count, total, votes = 0, None, torch.zeros(())
        for logits in members():
            total = add_in_logs(total, logits.double().log_softmax(-1).logsumexp(0))
            votes = _is_likeliest(logits).float().sum(0) + votes
            count += len(logits)
        if total is None:
            raise ValueError("an ensemble has no members")
        logs = total - constant(math.log(count), total)
        zeros = torch.zeros_like(logs[:, 0])
        if count == 1:
            return cls(logs, zeros, zeros, zeros, zeros)
        # The spread of p is that of 1 - p, which keeps its digits when p rounds to 1.
        likeliest = _is_likeliest(logs)
        mean_doubt = logs.exp().masked_fill(likeliest, 0).sum(-1)
        squares = zeros
        for logits in members():
            doubts = logits.double().softmax(-1).masked_fill(likeliest, 0).sum(-1)
            squares = squares + (doubts - mean_doubt).square().sum(0)
        return cls(logs, squares / count, _entropy(votes, count), zeros, zeros)

    @classmethod
    def mixed(cls, estimates: Sequence[Self]) -> Self:
        within = cls.joined(estimates, torch.stack)
        between = cls.of_members(lambda: [within.logs])
        return cls(
            between.logs,
            between.variance + within.variance.mean(0),
            between.entropy + within.entropy.mean(0),
            within.distance.mean(0),
            within.own.mean(0),
        )

    def for_blend(self) -> Self:
        return replace(self, own=torch.zeros_like(self.own))

    def softened(self, factors: Sequence[float]) -> Self:
        """The one factor is a temperature."""
        return replace(self, logs=(self.logs / constant(factors, self.logs)).log_softmax(-1))

    def point(self) -> Tensor:
        return self.logs

    def confidence(self, function: str) -> Tensor:
        if function == "sr":
            return -_log_of_the_rest(self.logs, _is_likeliest(self.logs))
        if function == "std":
            return -self.variance.sqrt()
        return {"entropy": -self.entropy, "distance": -self.distance, OWN: self.own}[function]

    def may_be(self, positive: int, least_odds: float) -> Tensor:
        odds = self.logs[:, positive] - _log_of_the_rest(self.logs, _is_class(self.logs, positive))
        return (self.logs.argmax(-1) != positive) & ~(odds < constant(least_odds, odds))

    def answer(self, conformal: float | Sequence[float], confidence_function: str) -> dict[str, Tensor]:
        """The likeliest class is always in the set, which can only raise the coverage."""
        highest = self.logs.amax(-1, keepdim=True)
        return {
            "predicted": self.logs.argmax(-1),
            "probability": highest[:, 0].exp(),
            "confidence": self.confidence(confidence_function),
            "set": (-self.logs <= constant(conformal, self.logs)) | (self.logs == highest),
            "probabilities": self.logs.exp(),
        }

    def to_prediction(self) -> ClassPrediction:
        confidences = map(self.confidence, ClassPrediction.confidence_functions)
        return ClassPrediction(*map(to_numpy, (self.logs, *confidences)))

    @classmethod
    def of_prediction(cls, prediction: ClassPrediction) -> Self:
        doubts = prediction.confidence_std**2, -prediction.confidence_entropy, -prediction.confidence_distance
        return cls(*map(torch.tensor, (prediction.log_probabilities, *doubts, prediction.confidence_own)))
