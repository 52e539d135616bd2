"""One case's scores, on the grid of its own file. docs/segmentation.md has the definitions."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from analysis.masks import overlap
from analysis.masks.measures import measured, measured_with_spread
from analysis.masks.overlap import Mask, Spacing
from analysis.masks.planes import PRESENT, UNKNOWN, Planes, drawn, share_of_readers, slabs

# The outer mask holds the pixels whose log odds are above minus a margin. The last margin includes the whole image.
MARGIN_STEP = 0.25
MARGINS = np.r_[np.arange(0, 16, MARGIN_STEP), np.inf]
BINS = 10
LEAST_PROBABILITY = 0.01  # of the pixels that calibration is judged on, as the empty background would drown the rest
Row = dict[str, Any]


@dataclass(frozen=True)
class Scoring:
    """What a score depends on, besides the case."""

    overlapping: bool = False  # whether a pixel may be in several structures
    measures: tuple[str, ...] = ()
    tolerance: float = 2.0  # of NSD, in the unit of the spacing
    pads: bool = False  # whether the model's frame has padding around the image


def score_case(log_odds: Planes, truth: NDArray[np.int8], spacing: Spacing, scoring: Scoring) -> Row:
    """The fields of `MaskPrediction` that need the truth, or the file's grid."""
    masks = drawn(log_odds, scoring.overlapping)
    by_structure = [
        _of_structure(masks[index], log_odds[index], truth[:, index], spacing, scoring) for index in range(len(masks))
    ]
    row = {name: np.array([own[name] for own in by_structure], float) for name in by_structure[0]}
    row["measured"], row["spread"] = measured_with_spread(masks, log_odds, spacing, scoring.measures)
    return row | _of_probabilities(log_odds, truth)


def _mean(values: list[Any], width: int | tuple[()] = ()) -> Any:
    return np.mean(values, axis=0) if values else np.full(width, np.nan)


def _of_structure(mask: Mask, log_odds: Planes, truth: NDArray[np.int8], spacing: Spacing, scoring: Scoring) -> Row:
    """Means over the readers who judged it. What neither they nor the model drew has no overlap to score."""
    readings = [(mask & (own != UNKNOWN), own == PRESENT) for own in truth if (own != UNKNOWN).any()]
    outlines = [true for _, true in readings if true.any()]
    scored = readings if outlines or any(said.any() for said, _ in readings) else []
    agreements = [overlap.agreement(said, true, spacing, scoring.tolerance) for said, true in scored]
    lesions, found = _mean([overlap.lesions_covered(true, said) for said, true in readings], 2)
    parts, real = _mean([overlap.lesions_covered(said, true) for said, true in readings], 2)
    among_readers = [overlap.dice(one, other) for (_, one), (_, other) in itertools.combinations(scored, 2)]
    true_measures = [measured(true, spacing, scoring.measures) for true in outlines]
    if readings and not outlines:
        true_measures = [np.zeros(len(scoring.measures))]
    return dict(zip(overlap.Agreement._fields, _mean(agreements, 4), strict=True)) | {
        "is_present": bool(outlines) if readings else np.nan,
        "lesions": lesions,
        "found": found,
        "invented": parts - real,
        "readers_dice": _mean(among_readers if outlines else []),
        "true_measures": _mean(true_measures, len(scoring.measures)),
        "missed": _mean([1 - _share_within_margins(log_odds[true]) for true in outlines], len(MARGINS)),
        "outer_share": _share_within_margins(log_odds),
        "drawn_share": mask.mean(),
    }


def _share_within_margins(log_odds: Planes) -> NDArray[np.float64]:
    values, counts = log_odds.reshape(1, -1), np.zeros(len(MARGINS))
    for slab in slabs(values):
        least_margin = (np.floor(values[0, slab] / np.float32(-MARGIN_STEP)) + 1).clip(0, len(MARGINS) - 1)
        counts += np.bincount(least_margin.astype(np.intp), minlength=len(MARGINS))
    return counts.cumsum() / log_odds.size


def _of_probabilities(log_odds: Planes, truth: NDArray[np.int8]) -> Row:
    loss, pixels, sums, moments = 0.0, 0, np.zeros((3, BINS)), np.zeros((3, 3))
    for slab in slabs(log_odds):
        shares = share_of_readers(truth[:, :, slab])
        known = ~np.isnan(shares)
        odds, shares = log_odds[:, slab][known].astype(np.float32, copy=False), shares[known]
        probability = expit(odds)
        loss += (np.log1p(np.exp(-np.abs(odds))) + odds.clip(0) - shares * odds).sum(dtype=float)
        pixels += len(odds)
        judged = probability >= LEAST_PROBABILITY
        bins = np.minimum((probability[judged] * BINS).astype(np.intp), BINS - 1)
        sums += [np.bincount(bins, weights, BINS) for weights in (None, probability[judged], shares[judged])]
        if len(truth) > 1:
            columns = np.stack([np.ones(len(odds)), probability * (1 - probability), shares * (1 - shares)])
            moments += columns @ columns.T
    return {"nll": loss / max(pixels, 1), "bins": sums / max(sums[0].sum(), 1), "doubt_match": _correlation(moments)}


def _correlation(moments: NDArray[np.float64]) -> float:
    """From the sums of the products of 1 and two variables. NaN if either is constant, as one reader's variance is."""
    scatter = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:]) / max(moments[0, 0], 1)
    if (scatter.diagonal() <= 1e-9 * moments.diagonal()[1:]).any():
        return np.nan
    return float(scatter[0, 1] / np.sqrt(scatter.diagonal().prod()))
