"""Maps of one case, as (structures, height, width) or (structures, depth, height, width).

This is how they are stored, moved to the file's own grid, and drawn. A large scan is worked on in slabs.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.special import entr, expit

from search_spaces.geometry import padded_box

Planes = NDArray[np.float32]
Size = tuple[int, ...]  # width, height and any depth

STEPS_IN_A_NAT = 8  # of stored log odds, which take one byte
MOST_LOG_ODDS = 127 / STEPS_IN_A_NAT
# True masks are int8 of (readers, structures, ...).
UNKNOWN, ABSENT, PRESENT = -1, 0, 1
MOST_VALUES = 2**30  # of one case: readers x structures x pixels
BELOW_HALF = 0.5  # in log odds: where the peak of a structure that is not drawn ends up
SLAB_VALUES = 2**22
MANY_VALUES = 2**26  # past which a scan's maps on its own grid are float16, and cases are worked on one by one


def slabs(planes: NDArray[Any]) -> list[slice]:
    """Parts of its second axis, each of which is small enough to compute with freely."""
    step = max(SLAB_VALUES // planes[:, 0].size, 1)
    return [slice(start, start + step) for start in range(0, planes.shape[1], step)]


def side_by_side(values: int, cores: int) -> int:
    """How many cases of so many values to work on at once."""
    return min(max(2 * MANY_VALUES // max(values, 1), 1), cores)


def by_structure(values: Any, like: NDArray[Any]) -> NDArray[Any]:
    """A value for each structure, shaped to broadcast over those maps."""
    return np.reshape(values, (-1,) + (1,) * (like.ndim - 1))


def to_bytes(log_odds: Planes) -> NDArray[np.int8]:
    """No value becomes 0, so each pixel stays on its side of the threshold."""
    steps = np.rint(np.abs(log_odds).clip(1 / STEPS_IN_A_NAT, MOST_LOG_ODDS) * STEPS_IN_A_NAT)
    return np.where(log_odds > 0, steps, -steps).astype(np.int8)


def from_bytes(stored: NDArray[np.int8]) -> Planes:
    return np.divide(stored, STEPS_IN_A_NAT, dtype=np.float32)


def size_of(planes: NDArray[Any]) -> Size:
    return planes.shape[:0:-1]


def even_weights(have: int, wanted: int) -> NDArray[np.float32]:
    """(wanted, have): a triangular filter, as wide as it takes to skip no slice."""
    centres = (np.arange(wanted) + 0.5) * have / wanted - 0.5
    weights = (1 - np.abs(np.arange(have) - centres[:, None]) / max(have / wanted, 1)).clip(0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _resized_plane(plane: Planes, size: Size) -> Planes:
    return np.asarray(Image.fromarray(plane).resize((size[0], size[1]), Image.Resampling.BILINEAR))


def resized(planes: Planes, size: Size) -> Planes:
    """Linear along each axis, and smoothed where it shrinks, as the images are."""
    if size_of(planes) == size:
        return planes
    if len(size) == 2:
        return np.stack([_resized_plane(plane, size) for plane in planes])
    shape = (len(planes), *size[::-1])
    result: Any = np.empty(shape, np.float16 if math.prod(shape) > MANY_VALUES else np.float32)
    for level, weights in enumerate(even_weights(planes.shape[1], size[2])):
        near = np.flatnonzero(weights)
        result[:, level] = resized(np.einsum("d,sdhw->shw", weights[near], planes[:, near]), size[:2])
    return result


def on_own_grid(framed: Planes, size: Size, pads: bool) -> Planes:
    """From the model's frame to a file of that size."""
    if pads:
        left, top, width, height = padded_box(size_of(framed), size)
        framed = np.ascontiguousarray(framed[:, top : top + height, left : left + width])
    return resized(framed, size)


def in_frame(planes: Planes, frame: Size, pads: bool) -> Planes:
    """The inverse of `on_own_grid`. The padding is 0."""
    if not pads:
        return resized(planes, frame)
    left, top, width, height = padded_box(frame, size_of(planes))
    framed = np.zeros((len(planes), frame[1], frame[0]), np.float32)
    framed[:, top : top + height, left : left + width] = resized(planes, (width, height))
    return framed


def share_of_readers(truth: NDArray[np.int8]) -> Planes:
    """Those who include each pixel, among those who judged it. NaN where none did."""
    judged = (truth != UNKNOWN).sum(axis=0, dtype=np.float32)
    with np.errstate(invalid="ignore"):
        return (truth == PRESENT).sum(axis=0, dtype=np.float32) / judged


def mean_shares(truth: NDArray[np.int8]) -> NDArray[np.float64]:
    """Of the image that each structure covers, as a mean over the readers."""
    parts = (np.nan_to_num(share_of_readers(truth[:, :, slab])) for slab in slabs(truth[0]))
    return np.sum([part.reshape(len(part), -1).sum(axis=1, dtype=float) for part in parts], axis=0) / truth[0, 0].size


def telling_depth(truth: NDArray[np.int8]) -> float:
    """Where a scan's structures are largest, as a share of its depth. It is the middle if there are none."""
    sizes = np.array([np.count_nonzero(level == PRESENT) for level in np.moveaxis(truth, 2, 0)])
    return (int(sizes.argmax()) + 0.5) / len(sizes) if sizes.any() else 0.5


def shares_in_frame(truth: NDArray[np.int8], frame: Size, pads: bool) -> Planes:
    """`share_of_readers` for each of the model's pixels. One that is mostly unknown is NaN."""
    if truth.shape[1] > 1 and truth.size > MANY_VALUES:
        return np.concatenate([shares_in_frame(own, frame, pads) for own in np.split(truth, truth.shape[1], axis=1)])
    shares = share_of_readers(truth)
    if not np.isnan(shares).any():
        return in_frame(shares, frame, pads)
    known = 1 - in_frame(np.isnan(shares).astype(np.float32), frame, pads)
    sums = in_frame(np.nan_to_num(shares), frame, pads)
    return np.where(known >= 0.5, sums / known.clip(0.5), np.float32(np.nan))


def without_weak_peaks(log_odds: Planes, least_peak: Any) -> Planes:
    """Lowers the map of each structure that nowhere passes its least peak, so that none of it is drawn.

    A faint structure is either there in full or not at all, and the shrunken mask of a threshold is wrong either way.
    """
    peak = log_odds.reshape(len(log_odds), -1).max(axis=1)
    is_weak = (peak > 0) & (peak <= least_peak)
    return log_odds - by_structure(is_weak * (peak + np.float32(BELOW_HALF)), log_odds) if is_weak.any() else log_odds


def drawn(log_odds: Planes, overlapping: bool) -> NDArray[np.bool_]:
    """The masks. Where structures exclude each other, the likeliest takes a pixel that is probably one of them."""
    if overlapping or len(log_odds) == 1:
        return log_odds > 0
    masks, structures = np.empty(log_odds.shape, bool), by_structure(np.arange(len(log_odds)), log_odds)
    for slab in slabs(log_odds):
        part = log_odds[:, slab].astype(np.float32, copy=False)
        masks[:, slab] = (structures == part.argmax(axis=0)) & (expit(part).sum(axis=0) > 0.5)
    return masks


def doubt(log_odds: Planes) -> Planes:
    """Without the axis of structures: the entropy in bits of the one that is least sure at each pixel."""
    entropy = np.empty(log_odds.shape[1:], np.float32)
    for slab in slabs(log_odds):
        rarer = expit(-np.abs(log_odds[:, slab].astype(np.float32, copy=False)).min(axis=0))
        entropy[slab] = (entr(rarer) + entr(1 - rarer)) / np.log(2)
    return entropy
