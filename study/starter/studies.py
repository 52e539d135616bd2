"""The studies that `study init` chooses among, from the shape of the data, in the order in which time pays."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from search_spaces.budget import ample_epochs
from study.starter.guess import Guess

CROSSED_BELOW = 1500  # rows, of which a held-out fifth would be too few to judge by
CROSSED_BELOW_GROUPS = 100
MOST_BATCH_PIXELS = 2**22  # so that the largest network trains in 8 GB, by an estimate
FOLDS_FIRST_BELOW = 7000  # rows, on which more fits gain more than larger networks do
SIDES, LARGE_SIDES = (64, 96, 128, 160, 192, 224), (288, 384, 512)
ENLARGED_SIDE, MOST_ENLARGED = 96, 4  # a pretrained network gains from that side even where the files are smaller
SMALLEST_SIDE, SIDE_STEP = 32, 32  # a ConvNeXt takes multiples of that step
MOST_ASPECT, MOST_TRIALS = 4, 20
AMPLE_OVER_ENOUGH = 8  # a study is taken on if its fits can have this part of their ample epochs
DECODER_COST = 0.3  # of a pixel of a mask, as `Network.cost`
Change = dict[str, Any]  # to a study's fields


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
    side: int  # of a square with as many pixels
    networks: tuple[Network, ...]
    folds: int = 1
    every_method: bool = False  # all the task's starter outputs and ensembles
    trials: int = 1
    cpu: int = 1  # for each fit
    why: str = ""  # these networks, if a trial has changed them


def studies(guessed: Guess, has_weights: bool, has_large_weights: bool = True) -> Iterator[Study]:
    """Each costs more than the one before: pixels and two unlike networks, larger ones, folds, methods and trials."""
    yield Study(min(SMALLEST_SIDE, guessed.side), (TINY_CNN,))
    study = Study(SIDES[0], (SCRATCH,))
    yield study

    def with_real_pixels(sides: tuple[int, ...]) -> list[Change]:
        return [{"side": side} for side in sides if side <= 1.15 * guessed.side]

    folds: list[Change] = [{"folds": 5}] if _is_small(guessed) else [{"folds": 3}, {"folds": 5}]
    folds = [{"folds": min(own["folds"], guessed.rarest - 1)} for own in folds if guessed.rarest > 3]
    gains_from_enlarging = has_weights and 1.15 < ENLARGED_SIDE / guessed.side <= MOST_ENLARGED
    enlarged: list[Change] = [{"side": ENLARGED_SIDE}] if gains_from_enlarging else []
    larger: list[Change] = [{"networks": (WIDE_SCRATCH, LARGE_PRETRAINED if has_large_weights else PRETRAINED)}]
    if _is_small(guessed):
        middle = [*folds, *enlarged, *larger]
    elif guessed.rows < FOLDS_FIRST_BELOW:
        middle = [*enlarged, *folds, *larger]
    else:
        middle = [*enlarged, *larger, *folds]
    changes: list[Change] = [{"networks": (SCRATCH, PRETRAINED)}, *with_real_pixels(SIDES[1:]), *middle]
    changes += [
        *with_real_pixels(LARGE_SIDES),
        {"every_method": True},
        {"trials": 3},
        {"trials": 10},
        {"trials": MOST_TRIALS},
    ]
    for change in changes:
        study = replace(study, **change)
        yield replace(study, networks=tuple(each for each in study.networks if has_weights or not each.pretrained))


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
    aspect = min(max(guessed.aspect, 1 / MOST_ASPECT), MOST_ASPECT)
    step = SIDE_STEP if study.side >= SIDES[0] else 1

    def misfit(size: tuple[int, ...]) -> float:
        height, width = size
        return 2 * abs(math.log(width / height / aspect)) + abs(math.log(height * width / study.side**2))

    exact = (study.side / math.sqrt(aspect) / step, study.side * math.sqrt(aspect) / step)
    near = ({step * max(rounded(side), 1) for rounded in (math.floor, math.ceil)} for side in exact)
    height, width = min(sorted(itertools.product(*near)), key=misfit)
    return height, width


def work_of_a_fit(guessed: Guess, study: Study, network: Network) -> float:
    """In pixels through convnext_atto, for its ample epochs."""
    rows = max(round(0.75 * guessed.rows), 1)
    pixels = guessed.images_in_case * math.prod(size_of(guessed, study))
    cost = network.cost + (DECODER_COST if guessed.has_masks else 0)
    return cost * pixels * rows * ample_epochs(rows, network.pretrained)


def batch_size(guessed: Guess, study: Study) -> int | None:
    """In rows, or None for each network's own. A row may be a case of many images, of which a batch holds 128."""
    if guessed.has_masks:
        return None
    images = min(128, MOST_BATCH_PIXELS / study.side**2)
    fitting = max(2 ** math.floor(math.log2(images / guessed.images_in_case)), 4 if images == 128 else 2)
    if guessed.rows < CROSSED_BELOW:
        return min(16, fitting)
    return min(32, fitting) if guessed.rows < FOLDS_FIRST_BELOW or fitting < 64 else None
