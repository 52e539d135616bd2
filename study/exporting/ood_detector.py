"""How far an image lies from the training images."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from torch import Tensor
from torch.nn import functional

from analysis.predictions import Floats
from study.exporting.image_statistics import exposure, texture
from trainables.models.weights import under

MOST_DIRECTIONS = 1024
MOST_CLUSTERS, FEWEST_IN_CLUSTER = 100, 5
LAYOUT = 1  # the place of that view
RIDGE = 1e-4  # of the mean variance, added in every direction
COLOURFUL = 10  # the mean gap between a pixel's channels, of 255; a tinted scan has less


def views(images: NDArray[Any], features: Floats) -> list[Floats]:
    """The backbone's features, the image's coarse layout, and its exposure and texture.

    A network learns to ignore much of the layout, and hardly notices blur, so its features alone miss too much.
    """
    if images.shape[2:] == (1, 1):
        return [features]
    layout = functional.adaptive_avg_pool2d(torch.tensor(images, dtype=torch.float64), 6).flatten(1).numpy()
    layout = (layout - layout.mean(axis=1, keepdims=True)) / (layout.std(axis=1, keepdims=True) + 1)
    return [features, layout, *([np.c_[exposure(images), texture(images)]] if min(images.shape[2:]) > 2 else [])]


@dataclass(frozen=True)
class _Mahalanobis:
    """The Mahalanobis distance from the nearest cluster of training rows, in units of its upper spread among them."""

    centre: Floats
    directions: Floats  # (directions, features), orthonormal
    variances: Floats  # along each, and last that of all the remaining directions

    clusters: Floats  # their means along the directions, in standard deviations; none if the centre alone serves

    @classmethod
    def fit(cls, rows: Floats, clustered: bool) -> "_Mahalanobis":
        from sklearn.decomposition import PCA

        width, total = rows.shape[1], rows.var(axis=0).sum()
        with np.errstate(invalid="ignore"):  # collapsed features have no variance to explain
            pca = PCA(min(MOST_DIRECTIONS, len(rows) // 2, width), svd_solver="full").fit(rows)
        variances = pca.singular_values_**2 / len(rows)
        rest = max(total - variances.sum(), 0) / max(width - len(variances), 1)
        variances = np.r_[variances, rest] + RIDGE * total / width + 1e-12
        whitened = pca.transform(rows) / np.sqrt(variances[:-1])
        measure = cls(
            pca.mean_, pca.components_.copy(), variances, _cluster_means(whitened) if clustered else whitened[:0]
        )
        middle, upper = np.quantile(measure.distance(rows), [0.5, 0.95])
        spread = max(upper - middle, 0.1)
        return replace(measure, variances=variances * spread**2, clusters=measure.clusters / spread)

    def distance(self, rows: Floats) -> Floats:
        offsets = rows - self.centre
        along = offsets @ self.directions.T
        rest = ((offsets - along @ self.directions) ** 2).sum(axis=1) / self.variances[-1]
        clusters = self.clusters if len(self.clusters) else np.zeros((1, along.shape[1]))
        return np.sqrt(cdist(along / np.sqrt(self.variances[:-1]), clusters, "sqeuclidean").min(axis=1) + rest)


def _cluster_means(rows: Floats) -> Floats:
    """They stand in for nearest neighbours. A mean of few rows is left out, as it would tell of single images."""
    from sklearn.cluster import KMeans

    count = min(MOST_CLUSTERS, len(np.unique(rows, axis=0)) // (3 * FEWEST_IN_CLUSTER))
    if count < 2:
        return rows[:0]
    found = KMeans(count, n_init=1, random_state=0).fit(rows)
    return found.cluster_centers_[np.bincount(found.labels_, minlength=count) >= FEWEST_IN_CLUSTER]


@dataclass(frozen=True)
class OodDetector:
    """The larger of two distances: the mean over an image's `views`, and that of its exposure and texture alone.

    Each is 0 for a middling training image and 1 at their 99th percentile. Formats 1 and 2 have only the plain mean
    over the first two views.
    """

    measures: Sequence[_Mahalanobis]
    scales: Floats | None = None  # (2, 2): the median and the 99th percentile, of both distances

    @classmethod
    def fit(cls, batches: Sequence[list[Floats]]) -> "OodDetector":
        """The scales come from rows that the measures have not seen, as those that they have lie too near."""
        seen = [np.concatenate(view) for view in zip(*batches, strict=True)]
        cut = len(seen[0]) // 5 if len(seen[0]) >= 50 else 0
        detector = cls([_Mahalanobis.fit(view[cut:], clustered=number != LAYOUT) for number, view in enumerate(seen)])
        return replace(
            detector, scales=np.quantile(detector._both([view[: cut or None] for view in seen]), [0.5, 0.99], axis=0)
        )

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "OodDetector":
        stored, measures = {name: each.numpy() for name, each in under("familiarity/", tensors).items()}, []
        for number in itertools.takewhile(lambda number: f"{number}/centre" in stored, itertools.count()):
            measures.append(
                _Mahalanobis(*(stored.get(f"{number}/{each.name}", np.empty(0)) for each in fields(_Mahalanobis)))
            )
        return cls(measures, stored.get("scales"))

    def tensors(self) -> dict[str, Tensor]:
        arrays = {
            f"{number}/{name}": values
            for number, each in enumerate(self.measures)
            for name, values in vars(each).items()
        }
        return {
            f"familiarity/{name}": torch.tensor(values) for name, values in (arrays | {"scales": self.scales}).items()
        }

    def _both(self, seen: Sequence[Floats]) -> Floats:
        each = [measure.distance(view) for measure, view in zip(self.measures, seen, strict=False)]
        return np.c_[np.mean(each, axis=0), each[-1]]

    def distance(self, images: NDArray[Any], features: Floats) -> Floats:
        both = self._both(views(images, features))
        if self.scales is None:
            return both[:, 0]
        return ((both - self.scales[0]) / np.maximum(self.scales[1] - self.scales[0], 0.1)).max(axis=1)


def is_colourful(pixels: NDArray[Any]) -> bool:
    return bool(np.ptp(pixels, axis=0).mean() > COLOURFUL)


def is_blank(images: NDArray[Any]) -> NDArray[np.bool_]:
    """One colour, perhaps between the black bars of padding.

    A network can map that to the very middle of its features, where no distance shows it.
    """
    one_colour = ((images == 0) | (images == images.max(axis=(2, 3), keepdims=True))).all(axis=(1, 2, 3))
    in_bars = (np.ptp(images, axis=2) == 0).all(axis=(1, 2)) | (np.ptp(images, axis=3) == 0).all(axis=(1, 2))
    return np.asarray(one_colour & in_bars & (images.shape[2] * images.shape[3] > 1))
