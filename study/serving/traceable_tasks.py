"""Each task's steps from a network's outputs to the answer, in float64 operations that ONNX has.

They repeat what `trainables.tasks` and `analysis.tasks` do in NumPy. An export checks that the two agree.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn

from analysis.predictions import ClassPrediction, FindingsPrediction, Floats, GaussianPrediction
from study.serving.rules import Rules
from trainables.tasks.regression import Gaussian

NEVER = -1e30  # stands for the logarithm of 0


class Finishing(NamedTuple):
    """What one fold adds to its network's outputs."""

    task: Any  # the network's own, which knows how the targets were standardised
    constants: Tensor  # noise variances or thresholds; 0 if it has none
    factors: Tensor  # of its calibration; 1 if it has none
    lengths: Tensor  # (rows, 1): of one pixel, or 1 if the target is no length
    distance: Tensor  # (rows,): from the nearest class, or 0


class Frame(NamedTuple):
    """As `Decoding.frame`: a position in the file times `scale`, plus `shift`, is its share of the model's frame."""

    scale: Tensor
    shift: Tensor


class Answer(NamedTuple):
    outputs: dict[str, Tensor]
    confidence: Tensor
    overlooked: Tensor  # it may be positive, although another class is likelier


def _variance(values: Tensor) -> Tensor:
    return (values - values.mean(0)).square().mean(0)


def _stacked(folds: Sequence[Any]) -> Any:
    return type(folds[0])(*(torch.stack(each) for each in zip(*folds, strict=True)))


class GraphTask(nn.Module, ABC):
    needs_sizes: ClassVar[bool] = False
    meanings: ClassVar[dict[str, str]]  # of its outputs
    conformal: Tensor

    def __init__(self, rules: Rules) -> None:
        super().__init__()
        self.rules = rules
        self.register_buffer("conformal", torch.tensor(rules.conformal, dtype=torch.float64))

    @abstractmethod
    def of_fold(self, outputs: Any, fold: Finishing) -> Any:
        """One fold's prediction, from (members, rows, outputs) or from a `Gaussian`."""

    @abstractmethod
    def mix(self, folds: Sequence[Any]) -> Any: ...

    @abstractmethod
    def answer(self, prediction: Any, frame: Frame) -> Answer: ...

    @abstractmethod
    def main_outputs(self, prediction: Any, size: Floats) -> dict[str, Floats]:
        """What a NumPy prediction says that they must be, for files of this width and height."""


class Moments(NamedTuple):
    mean: Tensor
    variance: Tensor
    model_variance: Tensor


class Regression(GraphTask):
    meanings = {  # noqa: RUF012
        "mean": "(rows, targets): the prediction",
        "std": "(rows, targets): its standard deviation",
        "std_model": "(rows, targets): the same without the noise",
        "low": "(rows, targets): the lower end of the conformal interval",
        "high": "(rows, targets): its upper end",
    }

    def of_fold(self, outputs: Tensor | Gaussian, fold: Finishing) -> Moments:
        if isinstance(outputs, Gaussian):
            mean, model, noise = (each.double() for each in outputs)
        else:
            mean, model = outputs.double().mean(0), _variance(outputs.double())
            noise = torch.zeros_like(model)
        scale, stretch = fold.task.scale, (fold.lengths * fold.factors).square()
        return Moments(
            (mean * scale + fold.task.centre) * fold.lengths,
            ((model + noise) * scale.square() + fold.constants) * stretch,
            model * scale.square() * stretch,
        )

    def mix(self, folds: Sequence[Moments]) -> Moments:
        means, *variances = _stacked(folds)
        return Moments(means.mean(0), *(each.mean(0) + _variance(means) for each in variances))

    def in_file_units(self, prediction: Moments, frame: Frame) -> Moments:
        return prediction

    def answer(self, prediction: Moments, frame: Frame) -> Answer:
        confidence = -prediction.variance.mean(1)
        mean, variance, model_variance = self.in_file_units(prediction, frame)
        reach = self.conformal * variance.sqrt()
        outputs = {"mean": mean, "std": variance.sqrt(), "std_model": model_variance.sqrt()}
        outputs |= {"low": mean - reach, "high": mean + reach}
        return Answer(outputs, confidence, torch.zeros_like(confidence, dtype=torch.bool))

    def main_outputs(self, prediction: GaussianPrediction, size: Floats) -> dict[str, Floats]:
        return {"mean": prediction.mean, "std": prediction.std}


class Box(Regression):
    needs_sizes = True

    def main_outputs(self, prediction: GaussianPrediction, size: Floats) -> dict[str, Floats]:
        return {name: each * np.tile(size, 2) for name, each in super().main_outputs(prediction, size).items()}

    def in_file_units(self, prediction: Moments, frame: Frame) -> Moments:
        scale, shift = (each.repeat(1, 2) for each in frame)
        mean, *variances = prediction
        return Moments((mean - shift) / scale, *(each / scale.square() for each in variances))


class Votes(NamedTuple):
    logs: Tensor  # of the classes' mean probabilities
    variance: Tensor  # of the likeliest class's probability
    entropy: Tensor  # of the members' votes
    distance: Tensor


def _is_class(values: Tensor, index: Tensor | int) -> Tensor:
    return torch.arange(values.shape[-1], device=values.device) == index


def _likeliest(values: Tensor) -> Tensor:
    return _is_class(values, values.argmax(-1, keepdim=True))


def _log_of_the_rest(logs: Tensor, left_out: Tensor) -> Tensor:
    return logs.masked_fill(left_out, NEVER).logsumexp(-1)


class Classification(GraphTask):
    meanings = {  # noqa: RUF012
        "predicted": "(rows,): the place of the likeliest class in `names`",
        "probability": "(rows,): that class's probability",
        "confidence": "(rows,): ranks the cases, and is no probability",
        "set": "(rows, classes): whether each class is in the conformal set",
        "probabilities": "(rows, classes)",
    }

    def _votes(self, logits: Tensor, distance: Tensor) -> Votes:
        each = logits.double().log_softmax(-1)
        logs = each.logsumexp(0).log_softmax(-1)
        doubts = each.exp().masked_fill(_likeliest(logs), 0).sum(-1)
        shares = _likeliest(logits).double().mean(0)
        entropy = -(shares * shares.masked_fill(shares == 0, 1).log()).sum(-1)
        return Votes(logs, _variance(doubts), entropy, distance)

    def of_fold(self, outputs: Tensor, fold: Finishing) -> Votes:
        votes = self._votes(outputs, fold.distance)
        return votes._replace(logs=(votes.logs / fold.factors).log_softmax(-1))

    def mix(self, folds: Sequence[Votes]) -> Votes:
        within = _stacked(folds)
        between = self._votes(within.logs, within.distance.mean(0))
        return between._replace(
            variance=between.variance + within.variance.mean(0), entropy=between.entropy + within.entropy.mean(0)
        )

    def answer(self, prediction: Votes, frame: Frame) -> Answer:
        logs, rules = prediction.logs, self.rules
        doubts = {
            "sr": _log_of_the_rest(logs, _likeliest(logs)),
            "std": prediction.variance.sqrt(),
            "entropy": prediction.entropy,
            "distance": prediction.distance,
        }
        predicted, confidence = logs.argmax(-1), -doubts[rules.confidence_function]
        overlooked = torch.zeros_like(confidence, dtype=torch.bool)
        if rules.positive is not None and rules.suspicious_odds is not None:
            odds = logs[:, rules.positive] - _log_of_the_rest(logs, _is_class(logs, rules.positive))
            overlooked = (predicted != rules.positive) & ~(odds < rules.suspicious_odds)
        outputs = {
            "predicted": predicted,
            "probability": logs.amax(-1).exp(),
            "confidence": confidence,
            "set": (-logs <= self.conformal) | (logs == logs.amax(-1, keepdim=True)),
            "probabilities": logs.exp(),
        }
        return Answer(outputs, confidence, overlooked)

    def main_outputs(self, prediction: ClassPrediction, size: Floats) -> dict[str, Floats]:
        return {"probabilities": np.exp(prediction.log_probabilities)}


class Findings(NamedTuple):
    log_odds: Tensor
    thresholds: Tensor
    variance: Tensor  # of the probability


def _log_sigmoid(values: Tensor) -> Tensor:
    return values.clamp(max=0) - (-values.abs()).exp().log1p()


def _odds_of_the_mean(log_odds: Tensor) -> Tensor:
    return _log_sigmoid(log_odds).logsumexp(0) - _log_sigmoid(-log_odds).logsumexp(0)


class Multilabel(GraphTask):
    meanings = {  # noqa: RUF012
        "predicted": "(rows, findings): whether each reaches its threshold",
        "set": "(rows, findings): whether each is in the conformal set",
        "confidence": "(rows,): ranks the cases, and is no probability",
        "probability": "(rows, findings)",
        "threshold": "(rows, findings): the probability from which each is called",
    }

    def of_fold(self, outputs: Tensor, fold: Finishing) -> Findings:
        odds = _odds_of_the_mean(outputs.double())
        thresholds = fold.constants.expand_as(odds)
        return Findings(odds / fold.factors, thresholds / fold.factors, _variance(_log_sigmoid(outputs.double()).exp()))

    def mix(self, folds: Sequence[Findings]) -> Findings:
        odds, thresholds, variances = _stacked(folds)
        variance = _variance(_log_sigmoid(odds).exp()) + variances.mean(0)
        return Findings(_odds_of_the_mean(odds), _odds_of_the_mean(thresholds), variance)

    def answer(self, prediction: Findings, frame: Frame) -> Answer:
        odds, thresholds, variance = prediction
        called = odds >= thresholds
        doubts = {"std": variance.sqrt(), "sr": _log_sigmoid(torch.where(called, -odds, odds)).exp()}
        confidence = -doubts[self.rules.confidence_function].mean(1)
        outputs = {
            "predicted": called,
            "set": thresholds - odds <= self.conformal,
            "confidence": confidence,
            "probability": _log_sigmoid(odds).exp(),
            "threshold": _log_sigmoid(thresholds).exp(),
        }
        return Answer(outputs, confidence, torch.zeros_like(confidence, dtype=torch.bool))

    def main_outputs(self, prediction: FindingsPrediction, size: Floats) -> dict[str, Floats]:
        return {"probability": expit(prediction.log_odds), "threshold": expit(prediction.thresholds)}


TASKS: dict[str, type[GraphTask]] = {
    "regression": Regression,
    "box": Box,
    "classification": Classification,
    "multilabel": Multilabel,
}
