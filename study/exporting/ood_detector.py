"""How far an image lies from the training images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from analysis.predictions import Floats

MOST_DIRECTIONS = 1024
RIDGE = 1e-4  # of the mean variance, added in every direction
COLOURFUL = 10  # the mean gap between a pixel's channels, of 255; a tinted scan has less


def views(images: NDArray[Any], features: Floats) -> list[Floats]:
    """The backbone's features, and the image's coarse layout without its brightness and contrast.

    A network learns to ignore much of the layout, so its features alone miss about half of the photographs that a
    model of X-rays is shown.
    """
    if images.shape[2:] == (1, 1):
        return [features]
    layout = functional.adaptive_avg_pool2d(torch.tensor(images, dtype=torch.float64), 6).flatten(1).numpy()
    return [features, (layout - layout.mean(axis=1, keepdims=True)) / (layout.std(axis=1, keepdims=True) + 1)]


@dataclass(frozen=True)
class _Mahalanobis:
    """The Mahalanobis distance from the training rows' mean, in units of its own upper spread among those rows."""

    centre: Floats
    directions: Floats  # (directions, features), orthonormal
    variances: Floats  # along each, and last that of all the remaining directions

    @classmethod
    def fit(cls, rows: Floats) -> "_Mahalanobis":
        from sklearn.decomposition import PCA

        width, total = rows.shape[1], rows.var(axis=0).sum()
        with np.errstate(invalid="ignore"):  # collapsed features have no variance to explain
            pca = PCA(min(MOST_DIRECTIONS, len(rows) // 2, width), svd_solver="full").fit(rows)
        variances = pca.singular_values_**2 / len(rows)
        rest = max(total - variances.sum(), 0) / max(width - len(variances), 1)
        measure = cls(pca.mean_, pca.components_.copy(), np.r_[variances, rest] + RIDGE * total / width + 1e-12)
        middle, upper = np.quantile(measure.distance(rows), [0.5, 0.95])
        return replace(measure, variances=measure.variances * max(upper - middle, 0.1) ** 2)

    def distance(self, rows: Floats) -> Floats:
        offsets = rows - self.centre
        along = offsets @ self.directions.T
        rest = ((offsets - along @ self.directions) ** 2).sum(axis=1, keepdims=True)
        return np.sqrt((np.hstack([along**2, rest]) / self.variances).sum(axis=1))


@dataclass(frozen=True)
class OodDetector:
    """The mean distance over an image's `views`."""

    measures: Sequence[_Mahalanobis]

    @classmethod
    def fit(cls, batches: Sequence[list[Floats]]) -> "OodDetector":
        return cls([_Mahalanobis.fit(np.concatenate(view)) for view in zip(*batches, strict=True)])

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "OodDetector":
        numbers = sorted({name.split("/")[1] for name in tensors if name.startswith("familiarity/")})
        return cls(
            [
                _Mahalanobis(*(tensors[f"familiarity/{n}/{f.name}"].numpy() for f in fields(_Mahalanobis)))
                for n in numbers
            ]
        )

    def tensors(self) -> dict[str, Tensor]:
        each = ((number, *item) for number, measure in enumerate(self.measures) for item in vars(measure).items())
        return {f"familiarity/{number}/{name}": torch.from_numpy(values) for number, name, values in each}

    def distance(self, images: NDArray[Any], features: Floats) -> Floats:
        pairs = zip(self.measures, views(images, features), strict=True)
        return np.mean([measure.distance(view) for measure, view in pairs], axis=0)


def is_colourful(pixels: NDArray[Any]) -> bool:
    return bool(np.ptp(pixels, axis=0).mean() > COLOURFUL)


def is_blank(images: NDArray[Any]) -> NDArray[np.bool_]:
    """One colour, perhaps between the black bars of padding.

    A network can map that to the very middle of its features, where no distance shows it.
    """
    one_colour = ((images == 0) | (images == images.max(axis=(2, 3), keepdims=True))).all(axis=(1, 2, 3))
    in_bars = (np.ptp(images, axis=2) == 0).all(axis=(1, 2)) | (np.ptp(images, axis=3) == 0).all(axis=(1, 2))
    return np.asarray(one_colour & in_bars & (images.shape[2] * images.shape[3] > 1))
