"""How far an image lies from the training images in feature space."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.regression import Floats

MOST_DIRECTIONS = 1024
RIDGE = 1e-4  # of the mean variance, added in every direction


@dataclass(frozen=True)
class Familiarity:
    """The Mahalanobis distance from the training features' mean. Directions in which they never varied count most."""

    centre: Floats
    directions: Floats  # (directions, features), orthonormal
    variances: Floats  # along each, and last that of all the remaining directions

    @classmethod
    def fit(cls, features: Floats) -> "Familiarity":
        centre = features.mean(axis=0)
        _, singular, directions = np.linalg.svd(features - centre, full_matrices=False)
        variances = singular**2 / len(features)
        kept = min(MOST_DIRECTIONS, len(features) // 2, features.shape[1])
        rest = variances[kept:].sum() / max(features.shape[1] - kept, 1)
        ridge = RIDGE * variances.sum() / features.shape[1] + 1e-12
        return cls(centre, directions[:kept].copy(), np.r_[variances[:kept], rest] + ridge)

    def distance(self, features: Floats) -> Floats:
        offsets = features - self.centre
        along = offsets @ self.directions.T
        rest = ((offsets - along @ self.directions) ** 2).sum(axis=1, keepdims=True)
        return np.sqrt((np.hstack([along**2, rest]) / self.variances).sum(axis=1))


def is_blank(images: NDArray[Any]) -> NDArray[np.bool_]:
    """One colour, perhaps between the black bars of padding.

    A network can map that to the very middle of its features, where no distance shows it.
    """
    one_colour = ((images == 0) | (images == images.max(axis=(2, 3), keepdims=True))).all(axis=(1, 2, 3))
    in_bars = (np.ptp(images, axis=2) == 0).all(axis=(1, 2)) | (np.ptp(images, axis=3) == 0).all(axis=(1, 2))
    return np.asarray(one_colour & in_bars & (images.shape[2] * images.shape[3] > 1))
