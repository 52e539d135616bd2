"""The studies that `study init` chooses among, from the shape of the data, in the order in which time pays."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from analysis.predictions import Floats
from search_spaces.budget import ample_epochs
from search_spaces.geometry import Geometry
from study.data.scans.planning import coarsened, scan_geometry, usual_spacing
from study.starter.guess import Guess

CROSSED_BELOW = 1500  # rows, of which a held-out fifth would be too few to judge by
CROSSED_BELOW_GROUPS = 100
MOST_BATCH_PIXELS = 2**22  # so that the largest network trains in 8 GB, by an estimate
FOLDS_FIRST_BELOW = 7000  # rows, on which more fits gain more than larger networks do
SIDES, LARGE_SIDES = (64, 96, 128, 160, 192, 224), (288, 384, 512)
ENLARGED_SIDE, MOST_ENLARGED = 96, 4  # a pretrained network gains from that side even where the files are smaller
NEARLY_AS_LARGE = 1.15  # times the files' side, up to which a size does not count as enlarging them
SMALLEST_SIDE, SIDE_STEP = 32, 32  # a ConvNeXt takes multiples of that step
MOST_ASPECT, MOST_TRIALS = 4, 20
AMPLE_OVER_ENOUGH = 8  # a study is taken on if its fits can have this part of their ample epochs
DECODER_COST = 0.3  # of a pixel of a mask, as `Network.cost`
SCAN_STEPS = (32, 1), (48, 1), (64, 1), (64, 8), (96, 8), (128, 8), (128, math.inf)  # a side, and `Study.patches`
MASK_AMPLE_OVER_ENOUGH, SCAN_AMPLE_OVER_ENOUGH = 16, 24  # where every pixel is a target, and in 3D
FULL_MAP_COST = 3  # of a voxel of a scan's maps, as a multiple of one through the backbone
Change = dict[str, Any]  # to a study's fields
LAST_CHANGES: list[Change] = [{"every_method": True}, {"trials": 3}, {"trials": 10}, {"trials": MOST_TRIALS}]


@dataclass(frozen=True)
class Network:
    backbone: str
    cost: float  # of a pixel in training on a processor, against convnext_atto's
    megabytes: int = 0  # of its pretrained weights, if it starts from those

    @property
    def pretrained(self) -> bool:
        return self.megabytes > 0


TINY_CNN = Network("small_cnn", 0.25)
SCRATCH, WIDE_SCRATCH = Network("residual_cnn", 0.19), Network("wide_residual_cnn", 0.7)
PRETRAINED = Network("convnext_atto", 1.0, megabytes=15)
LARGE_PRETRAINED = Network("convnext_tiny.fb_in22k_ft_in1k", 5.2, megabytes=114)
ON_VECTORS = Network("features", 0), Network("mlp", 0)


@dataclass(frozen=True)
class Study:
    side: int  # of a square with as many pixels, or of a cube
    networks: tuple[Network, ...]
    folds: int = 1
    every_method: bool = False  # all the task's starter outputs and ensembles
    trials: int = 1
    cpu: int = 1  # for each fit
    why: str = ""  # these networks, if a trial has changed them
    patches: float = math.inf  # that a usual scan with masks may fill, at which its spacing is coarsened


def studies(guessed: Guess, has_weights: bool, has_large_weights: bool = True) -> Iterator[Study]:
    """Each costs more than the one before: pixels and two unlike networks, larger ones, folds, methods and trials."""
    if guessed.grids:
        yield from _studies_of_scans(guessed)
        return
    yield Study(min(SMALLEST_SIDE, guessed.side), (TINY_CNN,))
    study = Study(SIDES[0], (SCRATCH,))
    yield study

    def with_real_pixels(sides: tuple[int, ...]) -> list[Change]:
        return [{"side": side} for side in sides if side <= NEARLY_AS_LARGE * guessed.side]

    folds = _more_folds(guessed)
    gains_from_enlarging = has_weights and NEARLY_AS_LARGE < ENLARGED_SIDE / guessed.side <= MOST_ENLARGED
    enlarged: list[Change] = [{"side": ENLARGED_SIDE}] if gains_from_enlarging else []
    larger: list[Change] = [{"networks": (WIDE_SCRATCH, LARGE_PRETRAINED if has_large_weights else PRETRAINED)}]
    if _is_small(guessed):
        middle = [*folds, *enlarged, *larger]
    elif guessed.rows < FOLDS_FIRST_BELOW:
        middle = [*enlarged, *folds, *larger]
    else:
        middle = [*enlarged, *larger, *folds]
    changes: list[Change] = [{"networks": (SCRATCH, PRETRAINED)}, *with_real_pixels(SIDES[1:]), *middle]
    for change in [*changes, *with_real_pixels(LARGE_SIDES), *LAST_CHANGES]:
        study = replace(study, **change)
        yield replace(study, networks=tuple(each for each in study.networks if has_weights or not each.pretrained))


def _more_folds(guessed: Guess) -> list[Change]:
    counts = (5,) if _is_small(guessed) else (3, 5)
    return [{"folds": min(folds, guessed.rarest - 1)} for folds in counts if guessed.rarest > 3]


def _studies_of_scans(guessed: Guess) -> Iterator[Study]:
    """The scans' own resolution comes first. No pretrained network takes them."""
    study = None
    for side, patches in SCAN_STEPS:
        finer = Study(side, (SCRATCH,), patches=patches)
        if study is None or geometry_of_scans(guessed, finer) != geometry_of_scans(guessed, study):
            study = finer
            yield study
    assert study is not None
    for change in [*_more_folds(guessed), {"networks": (SCRATCH, WIDE_SCRATCH)}, *LAST_CHANGES]:
        study = replace(study, **change)
        yield study


def _sampled(guessed: Guess) -> tuple[Floats, Floats]:
    """The extents and the spacings of the scans that were looked at."""
    return np.array([grid.extent for grid in guessed.grids]), np.array([grid.spacing for grid in guessed.grids])


def coarser_spacing(guessed: Guess, study: Study) -> list[float]:
    """As the spec's, or nothing if the scans' own will do. Without masks the size settles it."""
    if not (guessed.grids and guessed.has_masks):
        return []
    extents, spacings = _sampled(guessed)
    usual = usual_spacing(spacings)
    spacing = coarsened(usual, np.median(extents, axis=0), study.patches * study.side**3)
    return [] if np.array_equal(spacing, usual) else spacing[::-1].tolist()


def geometry_of_scans(guessed: Guess, study: Study) -> Geometry:
    wanted = coarser_spacing(guessed, study)
    return scan_geometry(*_sampled(guessed), guessed.channels, study.side, wanted, guessed.has_masks)


def ample_over_enough(guessed: Guess) -> int:
    if guessed.grids:
        return SCAN_AMPLE_OVER_ENOUGH
    return MASK_AMPLE_OVER_ENOUGH if guessed.has_masks else AMPLE_OVER_ENOUGH


def study_of_vectors() -> Study:
    """Its fits take seconds, so the time limit alone sizes it."""
    return Study(1, ON_VECTORS, folds=5, every_method=True, trials=MOST_TRIALS)


def _is_small(guessed: Guess) -> bool:
    return (guessed.rows < CROSSED_BELOW or 0 < guessed.groups < CROSSED_BELOW_GROUPS) and not guessed.fixes_split


def is_crossed(guessed: Guess, study: Study) -> bool:
    return _is_small(guessed) and study.folds > 1


def tested_share(guessed: Guess) -> float:
    return 0.2 if guessed.rows < 5000 else 0.1


def size_of(guessed: Guess, study: Study) -> tuple[int, int]:
    """The height and width that come nearest to the usual image's shape."""
    if guessed.grids:
        return study.side, study.side
    aspect = min(max(guessed.aspect, 1 / MOST_ASPECT), MOST_ASPECT)
    step = SIDE_STEP if study.side >= SIDES[0] else 1

    def misfit(size: tuple[int, ...]) -> float:
        height, width = size
        return 2 * abs(math.log(width / height / aspect)) + abs(math.log(height * width / study.side**2))

    exact = (study.side / math.sqrt(aspect) / step, study.side * math.sqrt(aspect) / step)
    near = ({step * max(rounded(side), 1) for rounded in (math.floor, math.ceil)} for side in exact)
    height, width = min(sorted(itertools.product(*near)), key=misfit)
    return height, width


def is_enlarged(guessed: Guess, study: Study) -> bool:
    return not guessed.grids and 0 < NEARLY_AS_LARGE * guessed.side < study.side


def work_of_a_fit(guessed: Guess, study: Study, network: Network) -> float:
    """In pixels through convnext_atto, for its ample epochs."""
    rows = max(round(0.75 * guessed.rows), 1)
    if guessed.grids:
        return network.cost * _work_on_scans(guessed, geometry_of_scans(guessed, study), rows)
    pixels = guessed.images_in_case * math.prod(size_of(guessed, study))
    cost = network.cost + (DECODER_COST if guessed.has_masks else 0)
    return cost * pixels * rows * ample_epochs(rows, network.pretrained)


def _work_on_scans(guessed: Guess, geometry: Geometry, rows: int) -> float:
    """With the prediction of the other scans by some variants, which no time limit shortens."""
    voxels, patching = math.prod(geometry.frame), geometry.patching
    if patching is None:
        return voxels * rows * ample_epochs(rows, pretrained=False)
    trained = rows * patching.draws * ample_epochs(rows * patching.draws, pretrained=False)
    predicted = SCAN_AMPLE_OVER_ENOUGH * (guessed.rows - rows) * patching.windows
    return (voxels + FULL_MAP_COST * math.prod(geometry.map_frame)) * (trained + predicted)


def batch_size(guessed: Guess, study: Study) -> int | None:
    """In rows, or None for each network's own. A row may be a case of many images, of which a batch holds 128."""
    if guessed.has_masks or guessed.grids:
        return None
    images = min(128, MOST_BATCH_PIXELS / study.side**2)
    fitting = max(2 ** math.floor(math.log2(images / guessed.images_in_case)), 4 if images == 128 else 2)
    if guessed.rows < CROSSED_BELOW:
        return min(16, fitting)
    return min(32, fitting) if guessed.rows < FOLDS_FIRST_BELOW or fitting < 64 else None
