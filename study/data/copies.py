"""Images that are the same picture: exact copies, and those that were compressed, resized, cropped or marked since.

Images of one body part are all alike, so likeness proves nothing. A pair counts only if it agrees in fine detail, and
is far nearer than each of the two is to its other neighbours. docs/data.md has what that finds and misses.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from scipy.fft import dctn
from scipy.ndimage import map_coordinates, maximum_filter

from analysis.predictions import Booleans, Integers

SIDE = 32  # of the thumbnails that are compared
SMALLEST_SIDE = 12  # below which an image has too little detail to tell a copy by
FEWEST_VALUES = 16  # different ones in a feature vector, below which two may be equal by chance
FREQUENCIES = 10  # along each side, of a thumbnail's coarse descriptor
PROJECTIONS = 64  # of its detail
DETAIL_GAIN = 20  # a step of a twentieth of the image's contrast counts almost as much as an edge
FAINT = 0.01  # detail, below which a pixel has none
RICH_PIXELS = 350  # that have any detail, of which a handwritten digit has fewer
LEAF, TREES = 512, 4  # of the random projection trees
CANDIDATES = 2  # nearest neighbours that are tried, in each leaf
USUAL_RANK = 16  # of the neighbour whose distance says what is merely alike
CROWDED = 0.1  # of the median of that distance. A nearer usual neighbour is itself a copy, as in a video.
COARSE_RATIO, DETAIL_RATIO, SAME_RATIO = 0.8, 0.6, 0.05  # of a pair's distance to that one
CONTINUUM = 0.1  # links for each image that would make chains, past which only the very nearest pairs count
ALIGNING_STEPS = 2
BATCH = 2048

Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class Pictures:
    """`images` is (rows, channels, height, width), often a memory map, and `digests` are of their pixels."""

    images: NDArray[Any]
    digests: NDArray[np.uint64]


def copy_sets(parts: Sequence[Pictures]) -> Integers:
    """For the rows of all parts in turn, a number that copies share. It takes about n log n time."""
    digests = np.concatenate([part.digests for part in parts])
    _, first, sets = np.unique(digests, return_index=True, return_inverse=True)  # in an order that the pixels fix
    height, width = parts[0].images.shape[2:]
    if height * width == 1:
        return _equal_vectors(parts, sets)
    distinct = _Thumbnails([part.images for part in parts], first)
    coarse, detail, is_blank = distinct.descriptors()
    if min(height, width) >= SMALLEST_SIDE and len(first) > 1:
        sets = _Search(distinct, coarse, detail).sets()[sets]
    # Blank images are equal, and have nothing in common.
    return np.where(is_blank[sets], len(first) + np.arange(len(sets)), sets)


def _equal_vectors(parts: Sequence[Pictures], sets: Integers) -> Integers:
    values = [
        1 + (np.diff(np.sort(part.images[rows, :, 0, 0])) != 0).sum(axis=1)
        for part in parts
        for rows in _batches(np.arange(len(part.images)), BATCH)
    ]
    return np.where(np.concatenate(values) >= FEWEST_VALUES, sets, len(sets) + np.arange(len(sets)))


class _Thumbnails:
    """Small grey copies of some rows of several arrays. They are made when they are asked for, to spare memory."""

    def __init__(self, arrays: Sequence[NDArray[Any]], rows: Integers) -> None:
        self.arrays, self.rows = arrays, rows
        self.starts = np.cumsum([0, *map(len, arrays)])
        self.down, self.across = map(_area_weights, arrays[0].shape[2:])

    def __getitem__(self, positions: Integers) -> Vectors:
        rows = self.rows[positions]
        small = np.empty((len(rows), len(self.down), len(self.across)), np.float32)
        for array, start in zip(self.arrays, self.starts, strict=False):
            own = np.flatnonzero((start <= rows) & (rows < start + len(array)))
            for few in _batches(own, max(BATCH * SIDE**2 // array[0].size, 1)):
                small[few] = self.down @ array[rows[few] - start].mean(axis=1, dtype=np.float32) @ self.across.T
        return small

    def descriptors(self) -> tuple[Vectors, Vectors, Booleans]:
        """Each one's low frequencies and a projection of its detail, as unit vectors, and whether it is blank."""
        inner = max(len(self.down) - 2, 0) * max(len(self.across) - 2, 0)
        projection = np.random.default_rng(0).standard_normal((inner, PROJECTIONS), np.float32)
        coarse, detail, is_blank = [], [], []
        for positions in _batches(np.arange(len(self.rows)), BATCH):
            small = self[positions]
            low = dctn(small, axes=(1, 2), norm="ortho")[:, :FREQUENCIES, :FREQUENCIES]
            coarse.append(_unit(low.reshape(len(small), -1)[:, 1:]))
            detail.append(_unit(_detail(small) @ projection))
            is_blank.append(np.ptp(small, axis=(1, 2)) < 0.01)
        return np.concatenate(coarse), np.concatenate(detail), np.concatenate(is_blank)


def _batches(values: NDArray[Any], size: int) -> Iterator[NDArray[Any]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def _area_weights(side: int) -> Vectors:
    """(thumbnail's side, side): each of its pixels is the mean of those that it covers."""
    wanted = min(side, SIDE)
    edges, starts = np.arange(wanted + 1) * side / wanted, np.arange(side)
    overlap = (np.minimum(edges[1:, None], starts + 1) - np.maximum(edges[:-1, None], starts)).clip(0)
    return (overlap / overlap.sum(axis=1, keepdims=True)).astype(np.float32)


def _unit(vectors: Vectors) -> Vectors:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)


def _detail(small: Vectors) -> Vectors:
    """Each pixel less the mean of its four neighbours. It saturates, so that edges do not outweigh texture."""
    around = (small[:, :-2, 1:-1] + small[:, 2:, 1:-1] + small[:, 1:-1, :-2] + small[:, 1:-1, 2:]) / 4
    contrast = small.std(axis=(1, 2), keepdims=True).clip(1e-3)
    return np.tanh(DETAIL_GAIN * (small[:, 1:-1, 1:-1] - around) / contrast).reshape(len(small), -1)


class _Agreement(NamedTuple):
    """The correlation of two thumbnails' detail. Two drawings of one shape share their edges, and not their texture."""

    overall: Vectors
    in_texture: Vectors  # in the half that is furthest from any edge


def _agreement(one: Vectors, other: Vectors) -> _Agreement:
    details = _detail(one), _detail(other)
    slopes = np.hypot(*np.gradient(_standardised(one) + _standardised(other), axis=(1, 2)))
    near_edge = maximum_filter(slopes, (1, 3, 3))[:, 1:-1, 1:-1].reshape(len(one), -1)
    near_edge[(np.abs(details[0]) < FAINT) & (np.abs(details[1]) < FAINT)] = np.inf  # a plain background has no texture
    half = np.isfinite(near_edge).sum(axis=1, keepdims=True) // 2
    is_quiet = near_edge < np.take_along_axis(np.sort(near_edge, axis=1), half, axis=1)
    whole, quiet = ((_unit(details[0] * used) * _unit(details[1] * used)).sum(axis=1) for used in (True, is_quiet))
    return _Agreement(whole, quiet)


# The bounds in these three part the planted copies of benchmarks/copies.py from real images' neighbours.
def _is_compressed(coarse_ratio: Vectors, agreement: _Agreement, pixels: int) -> Booleans:
    """The outline stays, and some of the texture."""
    beyond_chance = max(8 / np.sqrt(pixels), 0.3)  # few pixels may agree by luck
    keeps_texture = (agreement.in_texture > beyond_chance) | (coarse_ratio < SAME_RATIO)
    return (coarse_ratio < 0.15) & (agreement.overall > 0.6) & keeps_texture


def _is_marked(detail_ratio: Vectors, agreement: _Agreement, is_rich: Booleans) -> Booleans:
    """The outline may change, and the detail stays everywhere else."""
    keeps_detail = (agreement.in_texture > 0.6) & (agreement.overall > np.where(is_rich, 0.8, 0.985))
    return (detail_ratio < DETAIL_RATIO) & keeps_detail


def _is_cropped(coarse_ratio: Vectors, aligned: _Agreement) -> Booleans:
    """The detail agrees once the two are aligned, and must do so the more, the less they stand apart."""
    return (aligned.overall > 0.5 + coarse_ratio / 3) & (aligned.in_texture > 0.4)


def _aligned(moving: Vectors, fixed: Vectors) -> Vectors:
    """`moving`, shifted and zoomed onto `fixed` by a few steps of Lucas and Kanade's method (1981)."""
    count, height, width = moving.shape
    place = np.indices(moving.shape, np.float32)
    from_top, from_left = place[1, 0] / height - 0.5, place[2, 0] / width - 0.5
    fixed, warped = _standardised(fixed), _standardised(moving)
    down, across = np.gradient(fixed, axis=(1, 2))
    effects = np.stack([down, down * from_top, across, across * from_left], axis=1).reshape(count, 4, -1)
    solver = np.linalg.pinv(effects @ effects.swapaxes(1, 2)) @ effects
    for _ in range(ALIGNING_STEPS):
        step = solver @ (fixed - warped).reshape(count, -1, 1)
        place[1] += step[:, 0, None] + step[:, 1, None] * from_top
        place[2] += step[:, 2, None] + step[:, 3, None] * from_left
        warped = _standardised(map_coordinates(moving, place, order=1, mode="nearest"))
    return warped


def _standardised(small: Vectors) -> Vectors:
    return (small - small.mean(axis=(1, 2), keepdims=True)) / small.std(axis=(1, 2), keepdims=True).clip(1e-3)


def _leaves(vectors: Vectors, rows: Integers, rng: np.random.Generator) -> Iterator[Integers]:
    """A random projection tree (Dasgupta and Freund, 2008): near vectors mostly end in one leaf."""
    if len(rows) <= LEAF:
        yield rows
        return
    one, other = vectors[rng.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(vectors[rows] @ (one - other), kind="stable")], 2):
        yield from _leaves(vectors, half, rng)


def _neighbours(vectors: Vectors) -> tuple[Integers, Vectors]:
    """(pairs, 2) of near unit vectors, and each vector's distance (1 - cosine) from its usual neighbour."""
    rng, pairs, usual = np.random.default_rng(0), [], np.full(len(vectors), 2, np.float32)
    for _ in range(TREES if len(vectors) > LEAF else 1):
        for rows in _leaves(vectors, np.arange(len(vectors)), rng):
            distances = 1 - vectors[rows] @ vectors[rows].T
            np.fill_diagonal(distances, np.inf)
            rank = min(USUAL_RANK, len(rows) - 1) - 1
            usual[rows] = np.minimum(usual[rows], np.partition(distances, rank, axis=1)[:, rank])
            for _ in range(min(CANDIDATES, len(rows) - 1)):
                nearest = distances.argmin(axis=1)
                pairs.append(np.c_[rows, rows[nearest]])
                distances[np.arange(len(rows)), nearest] = np.inf
    return np.sort(np.concatenate(pairs), axis=1), usual.clip(max(CROWDED * float(np.median(usual)), 1e-6))


@dataclass(frozen=True)
class _Space:
    """Unit vectors, each with its distance (1 - cosine) from its usual neighbour."""

    vectors: Vectors
    usual: Vectors

    def ratio(self, pairs: Integers) -> Vectors:
        """Each pair's Euclidean distance, over that from its usual neighbours: the ratio test of Lowe (2004)."""
        distances = 1 - (self.vectors[pairs[:, 0]] * self.vectors[pairs[:, 1]]).sum(axis=1)
        return np.sqrt(distances.clip(0) / self.usual[pairs].min(axis=1))


class _Search:
    """The near copies among distinct images."""

    def __init__(self, thumbnails: _Thumbnails, coarse: Vectors, detail: Vectors) -> None:
        (by_coarse, usual_coarse), (by_detail, usual_detail) = _neighbours(coarse), _neighbours(detail)
        self.thumbnails, self.count = thumbnails, len(coarse)
        self.coarse, self.detail = _Space(coarse, usual_coarse), _Space(detail, usual_detail)
        self.candidates = np.c_[np.divmod(np.unique(np.r_[by_coarse, by_detail] @ [self.count, 1]), self.count)]

    def sets(self) -> Integers:
        """A number for each image."""
        found = [np.empty((0, 2), np.int64)]
        for pairs in _batches(self.candidates, BATCH):
            pairs = pairs[self._stand_apart(pairs)]
            if len(pairs):
                found.append(pairs[self._are_copies(pairs)])
        copies = np.concatenate(found)
        copies = copies[np.argsort(self.coarse.ratio(copies), kind="stable")]
        numbers, refused = self._joined(copies)
        if refused > CONTINUUM * self.count:  # each image shades into the next, as drawn shapes do
            numbers, _ = self._joined(copies[self.coarse.ratio(copies) < SAME_RATIO])
        return numbers

    def _stand_apart(self, pairs: Integers) -> Booleans:
        return (self.coarse.ratio(pairs) < COARSE_RATIO) | (self.detail.ratio(pairs) < DETAIL_RATIO)

    def _are_copies(self, pairs: Integers) -> Booleans:
        one, other, ratio = self.thumbnails[pairs[:, 0]], self.thumbnails[pairs[:, 1]], self.coarse.ratio(pairs)
        agreement = _agreement(one, other)
        is_rich = ((np.abs(_detail(one)) > FAINT) & (np.abs(_detail(other)) > FAINT)).sum(axis=1) >= RICH_PIXELS
        copies = _is_compressed(ratio, agreement, one[0].size) | _is_marked(
            self.detail.ratio(pairs), agreement, is_rich
        )
        tried = np.flatnonzero(is_rich & (ratio < COARSE_RATIO))
        if len(tried):
            copies[tried] |= _is_cropped(ratio[tried], _agreement(one[tried], _aligned(other[tried], one[tried])))
        return copies

    def _joined(self, pairs: Integers) -> tuple[Integers, int]:
        """A number for each image, and how many pairs were left apart.

        Two sets are joined only if all their images stand near each other, so that small steps make no chain.
        """
        sets, refused = DisjointSet(np.unique(pairs).tolist()), 0
        for one, other in pairs.tolist():
            if sets.connected(one, other):
                continue
            across = np.array(list(itertools.product(sets.subset(one), sets.subset(other))))
            if len(across) <= 2 or self._stand_apart(across).all():  # a crop and a mark of one image are far apart
                sets.merge(one, other)
            else:
                refused += 1
        numbers = np.arange(self.count)
        for image in sets:
            numbers[image] = sets[image]
        return numbers, refused
