"""How far an image lies from the training images."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from analysis.predictions import Floats
from search_spaces.geometry import WHITE, Geometry
from study.serving.image_statistics import as_images, exposure, layout, texture
from trainables.data import tiles
from trainables.distances import squared_distances
from trainables.models.weights import under

PREFIX = "ood_detector/"  # of its tensors in a model file
MOST_DIRECTIONS = 1024
MOST_CLUSTERS, FEWEST_IN_CLUSTER = 100, 5
MOST_VIEWS = 4  # of a case, whose layout and texture are compared
LAYOUT = 1  # the place of that aspect
RIDGE = 1e-4  # of the mean variance, added in every direction
COLOURFUL = 10 / 255  # the mean gap between a pixel's channels, as a share of white; a tinted scan has less


def aspects(geometry: Geometry, examples: Tensor, features: Tensor, sees_absent_views: bool = False) -> list[Tensor]:
    """What is compared of each example: the backbone's features, its coarse layout, and its exposure and texture.

    A network learns to ignore much of the layout, and hardly notices blur, so its features alone miss too much.
    """
    if geometry.is_vector:
        return [features]
    if geometry.has_views and not sees_absent_views:  # the first view stands in for those, which are black
        geometry, examples = replace(geometry, tiles=min(geometry.tiles, MOST_VIEWS)), examples[:, :MOST_VIEWS]
        examples = torch.where(tiles.present(examples)[:, :, None, None, None], examples, examples[:, :1])
    images = as_images(geometry, examples)  # so that the layout has a volume's depth too
    if min(images.shape[2:]) <= 2:
        return [features, layout(images)]
    return [features, layout(images), torch.cat([exposure(images), texture(images)], dim=1)]


class _Mahalanobis(nn.Module):
    """The Mahalanobis distance from the nearest cluster of training rows, in units of its upper spread among them."""

    centre: Tensor
    directions: Tensor  # (directions, features), orthonormal
    variances: Tensor  # along each, and last that of all the remaining directions
    clusters: Tensor  # their means along the directions, in standard deviations; none if the centre alone serves

    def __init__(self, centre: Any, directions: Any, variances: Any, clusters: Any) -> None:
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
    clustering = KMeans(count, n_init=1, random_state=0).fit(rows)
    return clustering.cluster_centers_[np.bincount(clustering.labels_, minlength=count) >= FEWEST_IN_CLUSTER]


class OodDetector(nn.Module):
    """The larger of two distances: the mean over an example's `aspects`, and that of the last alone.

    Each is 0 for a middling training image and 1 at their 99th percentile.
    """

    scales: Tensor  # (2, 2): the median and the 99th percentile, of both distances

    def __init__(self, measures: Sequence[_Mahalanobis], scales: Tensor, sees_absent_views: bool = False) -> None:
        """There is a measure for each of the first aspects."""
        super().__init__()
        self.measures, self.sees_absent_views = nn.ModuleList(measures), sees_absent_views
        self.register_buffer("scales", scales)

    @classmethod
    def fit(cls, batches: Sequence[list[Tensor]]) -> Self:
        """From the `aspects` of training rows.

        The scales come from rows that the measures have not seen, as those that they have lie too near.
        """
        training = [torch.cat(aspect) for aspect in zip(*batches, strict=True)]
        rows = len(training[0])
        spared = rows // 5 if rows >= 50 else 0
        measures = [
            _Mahalanobis.fit(aspect[spared:].numpy(), clustered=place != LAYOUT)
            for place, aspect in enumerate(training)
        ]
        distances = _both_distances(measures, [aspect[: spared or rows] for aspect in training])
        return cls(measures, distances.quantile(distances.new_tensor([0.5, 0.99]), dim=0))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        stored = under(PREFIX, tensors)
        count = sum(name.endswith("/centre") for name in stored)
        measures = [_Mahalanobis(**under(f"{place}/", stored)) for place in range(count)]
        return cls(measures, stored["scales"], "sees_absent_views" in stored)

    def tensors(self) -> dict[str, Tensor]:
        return {
            PREFIX + name.removeprefix("measures.").replace(".", "/"): values
            for name, values in self.state_dict().items()
        }

    def forward(self, seen: Sequence[Tensor]) -> Tensor:
        """(rows,), from a batch's `aspects`."""
        median, upper = self.scales
        return ((_both_distances(self.measures, seen) - median) / (upper - median).clamp(min=0.1)).amax(1)


def _both_distances(measures: Iterable[nn.Module], seen: Sequence[Tensor]) -> Tensor:
    by_aspect = [measure(aspect) for measure, aspect in zip(measures, seen, strict=False)]
    return torch.stack([torch.stack(by_aspect).mean(0), by_aspect[-1]], dim=1)


def is_colourful(pixels: NDArray[Any]) -> bool:
    return bool(np.ptp(pixels, axis=0).mean() > COLOURFUL * WHITE)
