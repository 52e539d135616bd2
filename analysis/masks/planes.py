"""Maps of one case, as (structures, height, width): how they are stored, moved to the file's own grid, and drawn."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.special import entr, expit

from search_spaces.geometry import padded_box

Planes = NDArray[np.float32]
Size = tuple[int, int]  # width and height

STEPS_IN_A_NAT = 8  # of stored log odds, which take one byte
MOST_LOG_ODDS = 127 / STEPS_IN_A_NAT
# True masks are int8 of (readers, structures, height, width).
UNKNOWN, ABSENT, PRESENT = -1, 0, 1


def to_bytes(log_odds: Planes) -> NDArray[np.int8]:
    """No value becomes 0, so each pixel stays on its side of the threshold."""
    steps = np.rint(np.abs(log_odds).clip(1 / STEPS_IN_A_NAT, MOST_LOG_ODDS) * STEPS_IN_A_NAT)
    return np.where(log_odds > 0, steps, -steps).astype(np.int8)


def from_bytes(stored: NDArray[np.int8]) -> Planes:
    return np.divide(stored, STEPS_IN_A_NAT, dtype=np.float32)


def size_of(planes: NDArray[Any]) -> Size:
    return planes.shape[-1], planes.shape[-2]


def resized(planes: Planes, size: Size) -> Planes:
    """Bilinear, and smoothed where it shrinks, as the images are."""
    if size_of(planes) == size:
        return planes
    return np.stack([np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR)) for plane in planes])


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


def shares_in_frame(truth: NDArray[np.int8], frame: Size, pads: bool) -> Planes:
    """`share_of_readers` for each of the model's pixels. One that is mostly unknown is NaN."""
    shares = share_of_readers(truth)
    if not np.isnan(shares).any():
        return in_frame(shares, frame, pads)
    known = 1 - in_frame(np.isnan(shares).astype(np.float32), frame, pads)
    sums = in_frame(np.nan_to_num(shares), frame, pads)
    return np.where(known >= 0.5, sums / known.clip(0.5), np.float32(np.nan))


def drawn(log_odds: Planes, overlapping: bool) -> NDArray[np.bool_]:
    """The masks. Where structures exclude each other, the likeliest takes a pixel that is probably one of them."""
    if overlapping or len(log_odds) == 1:
        return log_odds > 0
    is_likeliest = np.arange(len(log_odds))[:, None, None] == log_odds.argmax(axis=0)
    return is_likeliest & (expit(log_odds).sum(axis=0) > 0.5)


def doubt(log_odds: Planes) -> Planes:
    """(height, width): the entropy in bits of the structure that is least sure at each pixel."""
    rarer = expit(-np.abs(log_odds).min(axis=0))
    return ((entr(rarer) + entr(1 - rarer)) / np.log(2)).astype(np.float32)
