"""Scores maps against the true masks, a case at a time. It has no weights, and what has weights has no test masks."""

import hashlib
import io
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from analysis.masks import planes
from analysis.masks.case_scores import Row, Scoring, score_case
from analysis.masks.confidence import soft_dice
from analysis.masks.corrections import no_corrections
from analysis.masks.maps import GivenMaps, Maps
from analysis.masks.planes import Planes
from analysis.masks.prediction import MaskPrediction, Origin
from analysis.predictions import Floats
from search_spaces.common.array_archive import ArrayArchive
from search_spaces.common.files import write_atomically
from search_spaces.common.machine import cores

SCORING = 1  # the version of the scores' definitions. Raising it renews those that are kept.
MOST_THREADS = 8
USUAL_MASK_ROWS, USUAL_MASK_SIDE = 300, 64


@dataclass(frozen=True, eq=False)
class TrueMasks:
    """Row N's masks are the archive's array N."""

    archive: ArrayArchive
    spacing: Floats  # (rows, axes): of each file's pixels

    def __getitem__(self, row: int) -> NDArray[np.int8]:
        return self.archive[str(row)]

    def stamp(self, row: int) -> str:
        return f"{self.archive.stamp(str(row))}:{self.spacing[row].tolist()}"


@dataclass(frozen=True, eq=False)
class Judge:
    """Outliers have no `truths`, and get only their confidence. Scores are kept in the folder `kept`, if any."""

    scoring: Scoring
    truths: TrueMasks | None
    kept: Path | None = None

    def prediction(self, maps: Sequence[Maps], rows: Sequence[int]) -> MaskPrediction:
        fields = self._computed("scores", self._scores, maps, rows, (own.stamp for own in maps))
        origins = np.empty(len(rows), object)
        for place, (own, row) in enumerate(zip(maps, rows, strict=True)):
            origins[place] = Origin(self, own, row)
        corrections = np.tile(no_corrections(*fields["measured"].shape[1:]), (len(rows), 1))
        return MaskPrediction(**fields, corrections=corrections, origins=origins)

    def _scores(self, maps: Maps, row: int) -> Row:
        log_odds, agreement = maps.read()
        by_structure, of_case = soft_dice(log_odds)
        said: Row = {
            "share": [expit(own.astype(np.float32, copy=False)).mean(dtype=float) for own in log_odds],
            "confidence_by_structure": by_structure,
            "confidence_soft_dice": of_case,
            "confidence_agreement": agreement,
        }
        if self.truths is None:
            truth, spacing = np.full((1, *log_odds.shape), planes.UNKNOWN, np.int8), (1.0,) * (log_odds.ndim - 1)
        else:
            truth, spacing = self.truths[row], tuple(self.truths.spacing[row])
        own = planes.on_own_grid(log_odds, planes.size_of(truth[0]), self.scoring.pads)
        scores = said | score_case(own, truth, spacing, self.scoring)
        if maps.has_probabilities:
            return scores
        unknown = {
            name: np.full(np.shape(scores[name]), np.nan)
            for name in ("nll", "bins", "doubt_match", "confidence_by_structure")
        }
        return scores | unknown | {"confidence_soft_dice": 0.0}

    def telling_depth(self, row: int) -> float:
        return planes.telling_depth(self.truths[row]) if self.truths else 0.5

    def true_shares(self, row: int, like: Planes) -> Planes:
        """The share of the readers who include each pixel, in the frame of those maps."""
        if self.truths is None:
            return np.full_like(like, np.nan)
        return planes.shares_in_frame(self.truths[row], planes.size_of(like), self.scoring.pads)

    def error_products(self, maps: Sequence[Sequence[Maps]], rows: Sequence[int]) -> Floats:
        """(rows, models, models): the products of two models' errors, summed over the pixels.

        Each structure's are divided by its true size plus its mean predicted one, so that a small one counts as much.
        """
        stamps = (part.stamp for parts in maps for part in parts)
        return self._computed("products", self._products, maps, rows, stamps)["products"]

    def _products(self, maps: Sequence[Maps], row: int) -> Row:
        log_odds = [own.as_mixed()[0] for own in maps]
        truth = self.true_shares(row, log_odds[0])
        products, sizes = np.zeros((len(truth), len(maps), len(maps))), np.full(len(truth), 1e-3 * truth[0].size)
        for slab in planes.slabs(truth):
            probabilities = np.stack([expit(own[:, slab]).reshape(len(truth), -1) for own in log_odds], axis=1)
            shares = truth[:, slab].reshape(len(truth), 1, -1)
            errors = np.nan_to_num(probabilities - shares)
            products += errors @ errors.swapaxes(1, 2)
            sizes += np.nansum(shares[:, 0] + probabilities.mean(axis=1), axis=1)
        return {"products": (products / sizes[:, None, None]).mean(axis=0)}

    def usual_masks(self, training: Sequence[int]) -> Maps:
        """What these rows' masks predict with no image: where a structure lies at least half as often as anywhere."""
        sample = sorted(training)[:: -(-len(training) // USUAL_MASK_ROWS)]
        assert self.truths is not None
        axes = tuple(range(1, 1 + self.truths.spacing.shape[1]))
        like = np.zeros((1, *[USUAL_MASK_SIDE] * len(axes)), np.float32)
        mean = sum(np.nan_to_num(self.true_shares(row, like)) for row in sample) / np.float32(len(sample))
        relative = mean / np.max(mean, axis=axes, keepdims=True).clip(1e-6)
        log_odds = logit(relative.clip(0.01, 0.99)).astype(np.float32)
        return GivenMaps(log_odds, has_probabilities=False, name=hashlib.sha256(log_odds).hexdigest())

    def _computed(
        self,
        what: str,
        of_case: Callable[[Any, int], Row],
        maps: Sequence[Any],
        rows: Sequence[int],
        stamps: Iterable[str],
    ) -> dict[str, Floats]:
        path = None
        if self.kept:
            about = [SCORING, self.scoring, *stamps, *(map(self.truths.stamp, rows) if self.truths else ())]
            path = self.kept / f"{what}-{hashlib.sha256(repr(about).encode()).hexdigest()[:24]}.npz"
            with suppress(Exception), np.load(path) as stored:  # whatever is wrong with it, scoring again mends that
                return dict(stored)
        largest = max(self.truths.archive.size(str(row)) for row in rows) if self.truths else 0
        with ThreadPoolExecutor(planes.side_by_side(largest, min(cores(), MOST_THREADS))) as pool:
            cases = list(pool.map(of_case, maps, rows))
        fields = {name: np.array([case[name] for case in cases], float) for name in cases[0]}
        if path:
            content = io.BytesIO()
            np.savez_compressed(content, allow_pickle=False, **fields)
            with suppress(OSError):  # a folder that is only read from is scored each time
                write_atomically(path, content.getvalue())
        return fields
