"""The metrics of each task. One function scores the rows as they are and any resample of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis import classification, regression, weighted
from analysis.classification import CONFIDENCES, ClassPrediction
from analysis.regression import GaussianPrediction
from analysis.weighted import Floats

Prediction = GaussianPrediction | ClassPrediction


@dataclass(frozen=True)
class Scored:
    """Truth, a prediction of it and, for classes, the name of the confidence function in use."""

    y: NDArray[Any]
    prediction: Any
    confidence: str = "sr"

    @property
    def gaussian(self) -> tuple[Floats, Floats, Floats]:
        return self.y, self.prediction.mean, self.prediction.std

    @property
    def errors(self) -> Floats:
        """Each row's loss: its mean squared error, or 1 for a wrong class."""
        if isinstance(self.prediction, ClassPrediction):
            return (self.prediction.predicted != self.y).astype(np.float64)
        return np.mean((self.y - self.prediction.mean) ** 2, axis=1)

    @property
    def sureness(self) -> Floats:
        return sureness(self.prediction, self.confidence)


def sureness(prediction: Prediction, confidence: str = "sr") -> Floats:
    """What ranks the rows, surest highest."""
    return prediction.confidence(confidence) if isinstance(prediction, ClassPrediction) else -prediction.variance


@dataclass(frozen=True)
class Metric:
    label: str
    resampled: Callable[[Scored, Floats], Floats]  # counts (resamples, rows) -> (resamples,)
    sign: int = 1  # 1 if lower is better, -1 if higher is, 0 if neither
    in_units: bool = False

    def __call__(self, scored: Scored) -> float:
        return float(self.resampled(scored, np.ones((1, len(scored.y))))[0])


def _mean_of(entries: Callable[[Scored], Floats]) -> Callable[[Scored, Floats], Floats]:
    return lambda scored, counts: weighted.mean(entries(scored).reshape(len(scored.y), -1).mean(axis=1), counts)


def _ece(scored: Scored, counts: Floats) -> Floats:
    probability = scored.prediction.probability
    gaps = np.zeros((len(probability), classification.ECE_BINS))
    gaps[np.arange(len(probability)), classification.probability_bins(probability)] = 1 - scored.errors - probability
    return np.abs(counts @ gaps).sum(axis=1) / counts.sum(axis=1)


def _excess_aurc(scored: Scored, counts: Floats) -> Floats:
    errors = scored.errors
    return weighted.aurc(errors, scored.sureness, counts) - weighted.aurc(errors, -errors, counts)


_REGRESSION = {
    "rmse": Metric("RMSE", lambda s, counts: np.sqrt(weighted.mean(s.errors, counts)), in_units=True),
    "qp20": Metric(
        "QP 20%",
        lambda s, counts: np.sqrt(weighted.mean_below_quantile(s.errors, s.prediction.variance, 0.2, counts)),
        in_units=True,
    ),
    "mae": Metric("MAE", _mean_of(lambda s: np.abs(s.y - s.prediction.mean)), in_units=True),
    "crps": Metric("CRPS", _mean_of(lambda s: regression.crps(*s.gaussian)), in_units=True),
    "nll": Metric("NLL", _mean_of(lambda s: regression.nll(*s.gaussian))),
    "coverage90": Metric("90% coverage", _mean_of(lambda s: regression.covered(*s.gaussian, 0.9)), sign=0),
    "width90": Metric(
        "90% width", _mean_of(lambda s: 2 * regression.half_width(s.prediction.std, 0.9)), sign=0, in_units=True
    ),
}

METRICS = {
    "regression": _REGRESSION,
    "box": _REGRESSION | {"iou": Metric("IoU", _mean_of(lambda s: regression.iou(s.y, s.prediction.mean)), sign=-1)},
    "classification": {
        "accuracy": Metric("Accuracy", _mean_of(lambda s: 1 - s.errors), sign=-1),
        "aurc": Metric("AURC", lambda s, counts: weighted.aurc(s.errors, s.sureness, counts)),
        "excess_aurc": Metric("Excess AURC", _excess_aurc),
        "nll": Metric("NLL", _mean_of(lambda s: classification.nll(s.y, s.prediction.log_probabilities))),
        "brier": Metric("Brier", _mean_of(lambda s: classification.brier(s.y, s.prediction.log_probabilities))),
        "ece": Metric("ECE", _ece),
    },
}


def choose_confidence(validation: list[Scored]) -> str:
    """The confidence function with the lowest mean AURC on validation rows. Softmax response wins a tie.

    A function that is constant, as two are for a single network, ranks nothing and is not a candidate.
    """
    if not validation or not isinstance(validation[0].prediction, ClassPrediction):
        return "sr"
    ranking = [
        name for name in CONFIDENCES if any(len(set(each.prediction.confidence(name))) > 1 for each in validation)
    ]
    return min(
        ranking or ["sr"],
        key=lambda name: sum(classification.aurc(each.errors, each.prediction.confidence(name)) for each in validation),
    )


def validation_score(task: str, metric: str, y: NDArray[Any], prediction: Prediction) -> float:
    """The score that picks epochs and settings, under the confidence function that suits these rows best."""
    return METRICS[task][metric](Scored(y, prediction, choose_confidence([Scored(y, prediction)])))
