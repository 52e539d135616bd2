"""Outlines and doubt, as transparent pictures to lay over a case's image."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from analysis.masks import planes
from analysis.masks.overlap import outline
from analysis.masks.planes import Planes, Size
from analysis.masks.prediction import Origin

TRUE_COLOUR, SAID_COLOUR, DOUBT_COLOUR = (0, 230, 118), (64, 196, 255), (255, 171, 0)
LEAST_SIDE = 192


def structure_colours() -> Iterator[tuple[int, int, int]]:
    return itertools.cycle([TRUE_COLOUR, (255, 214, 0), (255, 64, 129), SAID_COLOUR, (179, 136, 255), (255, 255, 255)])


def _enlarged(size: Size) -> tuple[int, int]:
    factor = math.ceil(LEAST_SIDE / max(size))
    return size[0] * factor, size[1] * factor


def outlines(size: Size, *layers: tuple[NDArray[np.bool_], tuple[int, int, int]]) -> Image.Image:
    """Each layer is the masks of all structures at that size, and a colour. Lines are two pixels wide."""
    picture = np.zeros((size[1], size[0], 4), np.uint8)
    for masks, colour in layers:
        for mask in masks:
            outer = outline(mask)
            picture[outer | outline(mask & ~outer)] = (*colour, 255)
    return Image.fromarray(picture)


def true_outlines(shares: Planes, size: Size) -> NDArray[np.bool_]:
    """Of several readers, those around what any of them includes and around what most do."""
    enlarged = planes.resized(np.nan_to_num(shares), size)
    is_disputed = ((shares > 0.1) & (shares < 0.45)).sum() > (shares >= 0.5).sum() / 2
    return np.concatenate([enlarged >= level for level in ((0.12, 0.5) if is_disputed else (0.5,))])


def case_pictures(origin: Origin, overlapping: bool, depths: Sequence[float] = ()) -> list[Image.Image]:
    """Both outlines, and the doubt, over the model's frame.

    Of a scan it gives those two for each of the `depths`, which are shares of its depth, or else for its telling one.
    """
    log_odds, _ = origin.maps.read()
    truth = origin.judge.true_shares(origin.row, log_odds)
    if log_odds.ndim == 3:
        return _of_plane(log_odds, truth, overlapping)
    levels = [int(depth * truth.shape[1]) for depth in depths or [origin.judge.telling_depth(origin.row)]]
    return [picture for level in levels for picture in _of_plane(log_odds[:, level], truth[:, level], overlapping)]


def _of_plane(log_odds: Planes, truth: Planes, overlapping: bool) -> list[Image.Image]:
    size = _enlarged(planes.size_of(log_odds))
    log_odds = planes.resized(log_odds, size)
    lines = outlines(
        size, (true_outlines(truth, size), TRUE_COLOUR), (planes.drawn(log_odds, overlapping), SAID_COLOUR)
    )
    doubt = Image.new("RGB", size, DOUBT_COLOUR)
    doubt.putalpha(Image.fromarray(15 * np.rint(15 * planes.doubt(log_odds)).astype(np.uint8)))
    return [lines, doubt]
