"""How close the point prediction is to the truth."""

import numpy as np

from analysis.metrics.base import Metric, mean_of
from analysis.predictions import Floats


def iou(a: Floats, b: Floats) -> Floats:
    """Intersection over union of boxes (x1, y1, x2, y2). A box that is turned inside out is empty."""

    def area(low: Floats, high: Floats) -> Floats:
        return np.prod(np.clip(high - low, 0, None), axis=1)

    shared = area(np.maximum(a[:, :2], b[:, :2]), np.minimum(a[:, 2:], b[:, 2:]))
    union = area(a[:, :2], a[:, 2:]) + area(b[:, :2], b[:, 2:]) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def rmse(label: str = "RMSE", targets: int | slice = slice(None)) -> Metric:
    """Pooled over rows and `targets`."""
    mean_square = mean_of(lambda scored: (scored.y - scored.prediction.mean)[:, targets] ** 2)
    return Metric(label, lambda scored, counts: np.sqrt(mean_square(scored, counts)), unit=None)


MAE = Metric("MAE", mean_of(lambda scored: np.abs(scored.y - scored.prediction.mean)), unit=None)
IOU = Metric("IoU", mean_of(lambda scored: iou(scored.y, scored.prediction.mean)), sign=-1, bounds=(0, 1))
ACCURACY = Metric("Accuracy", mean_of(lambda scored: 1 - scored.errors), sign=-1, bounds=(0, 1))
