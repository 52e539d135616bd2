"""How far an image lies from the training images."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from analysis.predictions import Floats
from study.serving.image_statistics import exposure, layout, texture
from trainables.distances import squared_distances
from trainables.models.weights import under

MOST_DIRECTIONS = 1024
MOST_CLUSTERS, FEWEST_IN_CLUSTER = 100, 5
LAYOUT = 1  # the place of that view
RIDGE = 1e-4  # of the mean variance, added in every direction
COLOURFUL = 10  # the mean gap between a pixel's channels, of 255; a tinted scan has less


def views(images: Tensor, features: Tensor) -> list[Tensor]:
    """The backbone's features, the image's coarse layout, and its exposure and texture.

    A network learns to ignore much of the layout, and hardly notices blur, so its features alone miss too much.
    """
    if images.shape[2:] == (1, 1):
        return [features]
    if min(images.shape[2:]) <= 2:
        return [features, layout(images)]
    return [features, layout(images), torch.cat([exposure(images), texture(images)], dim=1)]


class _Mahalanobis(nn.Module):
    """The Mahalanobis distance from the nearest cluster of training rows, in units of its upper spread among them."""

    centre: Tensor
    directions: Tensor  # (directions, features), orthonormal
    variances: Tensor  # along each, and last that of all the remaining directions
    clusters: Tensor  # their means along the directions, in standard deviations; none if the centre alone serves

    def __init__(self, centre: Any, directions: Any, variances: Any, clusters: Any = ()) -> None:
        super().__init__()
        arrays = {"centre": centre, "directions": directions, "variances": variances, "clusters": clusters}
        for name, values in arrays.items():
            self.register_buffer(name, torch.as_tensor(values, dtype=torch.float64))

    @classmethod
    def fit(cls, rows: Floats, clustered: bool) -> Self:
        from sklearn.decomposition import PCA

        width, total = rows.shape[1], rows.var(axis=0).sum()
        with np.errstate(invalid="ignore"):  # collapsed features have no variance to explain
            pca = PCA(min(MOST_DIRECTIONS, len(rows) // 2, width), svd_solver="full").fit(rows)
        variances = pca.singular_values_**2 / len(rows)
        rest = max(total - variances.sum(), 0) / max(width - len(variances), 1)
        variances = np.r_[variances, rest] + RIDGE * total / width + 1e-12
        whitened = pca.transform(rows) / np.sqrt(variances[:-1])
        directions, clusters = pca.components_.copy(), _cluster_means(whitened) if clustered else whitened[:0]
        distances = cls(pca.mean_, directions, variances, clusters)(torch.tensor(rows))
        middle, upper = np.quantile(distances.numpy(), [0.5, 0.95])
        spread = max(upper - middle, 0.1)
        return cls(pca.mean_, directions, variances * spread**2, clusters / spread)

    def forward(self, rows: Tensor) -> Tensor:
        offsets = rows - self.centre
        along = offsets @ self.directions.T
        rest = (offsets - along @ self.directions).square().sum(1) / self.variances[-1]
        clusters = self.clusters if len(self.clusters) else torch.zeros_like(self.variances[None, :-1])
        return (squared_distances(along / self.variances[:-1].sqrt(), clusters).amin(1) + rest).sqrt()


def _cluster_means(rows: Floats) -> Floats:
    """They stand in for nearest neighbours. A mean of few rows is left out, as it would tell of single images."""
    from sklearn.cluster import KMeans

    count = min(MOST_CLUSTERS, len(np.unique(rows, axis=0)) // (3 * FEWEST_IN_CLUSTER))
    if count < 2:
        return rows[:0]
    found = KMeans(count, n_init=1, random_state=0).fit(rows)
    return found.cluster_centers_[np.bincount(found.labels_, minlength=count) >= FEWEST_IN_CLUSTER]


class OodDetector(nn.Module):
    """The larger of two distances: the mean over an image's `views`, and that of its exposure and texture alone.

    Each is 0 for a middling training image and 1 at their 99th percentile. Formats 1 and 2 have only the plain mean
    over the first two views.
    """

    scales: Tensor | None  # (2, 2): the median and the 99th percentile, of both distances

    def __init__(self, measures: Sequence[_Mahalanobis], scales: Tensor | None = None) -> None:
        super().__init__()
        self.measures = nn.ModuleList(measures)
        self.register_buffer("scales", scales)

    @classmethod
    def fit(cls, batches: Sequence[list[Tensor]]) -> Self:
        """The scales come from rows that the measures have not seen, as those that they have lie too near."""
        seen = [torch.cat(view) for view in zip(*batches, strict=True)]
        cut = len(seen[0]) // 5 if len(seen[0]) >= 50 else 0
        measures = [_Mahalanobis.fit(view[cut:].numpy(), clustered=place != LAYOUT) for place, view in enumerate(seen)]
        unseen = cls(measures)._both([view[: cut or None] for view in seen])
        return cls(measures, unseen.quantile(unseen.new_tensor([0.5, 0.99]), dim=0))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        stored = under("familiarity/", tensors)
        measures = itertools.takewhile(bool, (under(f"{number}/", stored) for number in itertools.count()))
        return cls([_Mahalanobis(**each) for each in measures], stored.get("scales"))

    def tensors(self) -> dict[str, Tensor]:
        return {
            "familiarity/" + name.removeprefix("measures.").replace(".", "/"): values
            for name, values in self.state_dict().items()
        }

    def _both(self, seen: Sequence[Tensor]) -> Tensor:
        each = [measure(view) for measure, view in zip(self.measures, seen, strict=False)]
        return torch.stack([torch.stack(each).mean(0), each[-1]], dim=1)

    def forward(self, images: Tensor, features: Tensor) -> Tensor:
        """`features` are the first fold's pooled ones, in float64."""
        both = self._both(views(images, features))
        if self.scales is None:
            return both[:, 0]
        return ((both - self.scales[0]) / (self.scales[1] - self.scales[0]).clamp(min=0.1)).amax(1)


def is_colourful(pixels: NDArray[Any]) -> bool:
    return bool(np.ptp(pixels, axis=0).mean() > COLOURFUL)
