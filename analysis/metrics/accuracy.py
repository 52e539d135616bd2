"""How close the point prediction is to the truth."""

import math

import numpy as np

from analysis.metrics.base import Metric, Resampling, every_row, mean_loss, mean_of, ratio
from analysis.predictions import Floats, Scored


def iou(a: Floats, b: Floats) -> Floats:
    """Intersection over union of boxes (x1, y1, x2, y2). A box that is turned inside out is empty."""

    def area(low: Floats, high: Floats) -> Floats:
        return np.prod(np.clip(high - low, 0, None), axis=1)

    shared = area(np.maximum(a[:, :2], b[:, :2]), np.minimum(a[:, 2:], b[:, 2:]))
    union = area(a[:, :2], a[:, 2:]) + area(b[:, :2], b[:, 2:]) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def rmse(label: str = "RMSE", targets: int | slice = slice(None)) -> Metric:
    """Pooled over rows and `targets`."""

    def squares(scored: Scored) -> Floats:
        return _errors(scored)[:, targets] ** 2

    mean_square = mean_of(squares)
    return Metric(
        label, lambda scored, counts: np.sqrt(mean_square(scored, counts)), unit=None, losses=squares, is_root=True
    )


def _errors(scored: Scored) -> Floats:
    return scored.prediction.mean - scored.y


def _r2(scored: Scored, counts: Floats) -> Floats:
    """Averaged over the targets, as scikit-learn does."""
    centred, rows = scored.y - scored.y.mean(axis=0), counts.sum(axis=1, keepdims=True)
    total = counts @ centred**2 - (counts @ centred) ** 2 / rows
    varies = total > 1e-9 * (counts @ centred**2)  # by more than rounding
    return 1 - ratio(counts @ _errors(scored) ** 2, np.where(varies, total, 0)).mean(axis=1)


def _unexplained(scored: Scored) -> Floats:
    return ratio(_errors(scored) ** 2, np.broadcast_to(scored.y.var(axis=0), scored.y.shape), 0)


def agreement(target: int, suffix: str = "") -> dict[str, Metric]:
    """Bland and Altman's: the mean of prediction less truth, and that ± 1.96 standard deviations."""

    def limit(deviations: float) -> Resampling:
        def resampled(scored: Scored, counts: Floats) -> Floats:
            errors, rows = _errors(scored)[:, target], counts.sum(axis=1)
            bias = counts @ errors / rows
            return bias + deviations * np.sqrt(ratio(np.maximum(counts @ errors**2 - rows * bias**2, 0), rows - 1))

        return resampled

    named = {
        "bias": ("Bias", 0),
        "agreement_low": ("Lower limit of agreement", -1.96),
        "agreement_high": ("Upper limit of agreement", 1.96),
    }
    return {
        f"{name}[{suffix}]" if suffix else name: Metric(
            f"{label} {suffix}".strip(), limit(deviations), sign=0, unit=None, bounds=ANYWHERE
        )
        for name, (label, deviations) in named.items()
    }


ANYWHERE = (-math.inf, math.inf)
R2 = Metric("R²", _r2, sign=-1, bounds=(-math.inf, 1), losses=_unexplained)
BIAS = Metric("Bias", mean_of(_errors), sign=0, unit=None, bounds=ANYWHERE)
ERROR_RATE = Metric("Error rate", mean_of(lambda scored: scored.errors), every_row, bounds=(0, 1))
MAE = mean_loss("MAE", lambda scored: np.abs(_errors(scored)), unit=None)
IOU = Metric("IoU", mean_of(lambda scored: iou(scored.y, scored.prediction.mean)), sign=-1, bounds=(0, 1))
ACCURACY = Metric("Accuracy", mean_of(lambda scored: 1 - scored.errors), every_row, sign=-1, bounds=(0, 1))
