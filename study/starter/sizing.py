"""The best study that fits a time on this machine: its image size, its backbones and its budget."""

import functools
import importlib.util
import math
from dataclasses import dataclass, replace

import torch

from search_spaces.budget import FIRST_ROUND, usual_epochs, whole_fits
from search_spaces.tasks import TASKS
from study.data.cache import cores
from study.engine.costs import OVERHEAD_SECONDS, START_SECONDS
from study.engine.timing import timed
from study.planning.graph import VIEWS
from study.starter.guess import Guess
from trainables.devices import choose_device, find_cards
from trainables.models import precision
from trainables.models.encoder import Encoder
from trainables.models.enlargement import LEAST_SIDE

USUAL_MINUTES = 60
CROSSED_BELOW = 1500  # rows, of which a held-out fifth would be too few to judge by
CROSSED_TRIALS = 4
TRAINING_SHARE = 0.75  # of the rows
TIMED_ROWS = 16
HEAD_SECONDS = 4e-5  # for one row of an epoch, on stored features
DINO = "hf:facebook/dinov2-small"
DOWNLOADS = {"resnet18": "timm/resnet18.a1_in1k (47 MB)", DINO: "facebook/dinov2-small (88 MB)"}


@dataclass(frozen=True)
class Study:
    size: int
    trials: int
    folds: int
    frozen: bool = False
    fine_tuned: int = 0  # how many of the task's outputs, from the last


# Each costs more than the one before. A better model comes before a longer search.
LADDER = (
    Study(32, 1, 1),
    Study(32, 3, 1),
    Study(32, 3, 3),
    Study(48, 3, 3, frozen=True),
    Study(64, 4, 3, frozen=True),
    Study(64, 4, 5, frozen=True),
    Study(64, 4, 5, frozen=True, fine_tuned=1),
    Study(96, 4, 5, frozen=True, fine_tuned=1),
    Study(128, 6, 5, frozen=True, fine_tuned=1),
    Study(128, 10, 5, frozen=True, fine_tuned=3),
    Study(160, 10, 5, frozen=True, fine_tuned=3),
    Study(224, 20, 5, frozen=True, fine_tuned=3),
)
VECTORS = (Study(1, 3, 1), Study(1, 6, 3), Study(1, 20, 5))


def frozen_backbone() -> str:
    return DINO if importlib.util.find_spec("transformers") else "resnet18"


def batch_size(found: Guess) -> int:
    """Of cases, each of which may have many images."""
    images = round(found.rows * found.images_in_case)
    return min(
        32 if found.rows < 2000 else 64 if images < 50_000 else 128,
        max(2 ** int(math.log2(128 / found.images_in_case)), 4),
    )


def is_crossed(found: Guess, study: Study) -> bool:
    return found.rows < CROSSED_BELOW and not found.fixes_split and study.folds > 1


@functools.cache
def _image_seconds(backbone: str, size: int, training: bool) -> float:
    """Timed with random weights, so that nothing is downloaded. A processor's time follows the number of pixels."""
    device = choose_device()
    usual = LEAST_SIDE["finetune" if training else "frozen"]
    if device.type == "cpu" and size != usual:
        return _image_seconds(backbone, usual, training) * (size / usual) ** 2
    size, rows = size + -size % 14 * (backbone == DINO), TIMED_ROWS * (4 if device.type == "cuda" else 1)
    encoder = Encoder(
        "vit_small_patch14_dinov2" if backbone == DINO else backbone, (3, size, size), frozen=not training
    )
    encoder.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    encoder.precision = precision.fastest(device, encoder.backbone.gains_from_bfloat16)
    images, threads = torch.rand(rows, 3, size, size, device=device), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return timed(lambda: encoder(images).sum().backward() if training else encoder(images)) / rows
    finally:
        torch.set_num_threads(threads)


def seconds(found: Guess, study: Study) -> float:
    """The whole command's, roughly."""
    task, rows, size = TASKS[found.data["task"]], TRAINING_SHARE * found.rows, min(study.size, found.side)
    searches = study.folds if is_crossed(found, study) else 1
    spared = FIRST_ROUND if task.augmentation_may_spoil else 0
    fits = searches * whole_fits(study.trials, spared) + 0.7 * (study.folds - searches)
    steps = fits * rows * usual_epochs(round(rows), batch_size(found)) * found.images_in_case
    # Validation, augmentation and the optimiser add about half.
    work = (
        len(task.outputs) * steps * (HEAD_SECONDS + (1.5 * _image_seconds("small_cnn", size, True) if size > 1 else 0))
    )
    variants = max(len(task.outputs), 1 + 3 * task.has_classes) * (1 + study.frozen + bool(study.fine_tuned))
    if study.frozen:
        once = (
            found.rows
            * found.images_in_case
            * _image_seconds(frozen_backbone(), max(size, LEAST_SIDE["frozen"]), False)
        )
        work += (
            once * (1 + (0 if task.augmentation_may_spoil else VIEWS / 2)) + len(task.outputs) * steps * HEAD_SECONDS
        )
    if study.fine_tuned:
        each = 1.2 * _image_seconds("resnet18", max(size, LEAST_SIDE["finetune"]), True)
        work += min(study.fine_tuned, len(task.outputs)) * steps * each
    work += variants * (searches * study.trials + 2 * study.folds) * (OVERHEAD_SECONDS + 2e-4 * rows)
    return START_SECONDS + work / (len(find_cards().usable) or cores())


def choose(found: Guess, minutes: float) -> tuple[Study, float]:
    """The last study of the ladder that fits, or else the first, and its seconds."""
    first, *others = VECTORS if found.side == 1 else LADDER
    chosen = first, seconds(found, first)
    for study in others:
        if is_crossed(found, study):  # so few validation rows cannot tell many trials apart
            study = replace(study, trials=min(study.trials, CROSSED_TRIALS))
        if (taken := seconds(found, study)) > 60 * minutes:
            break
        chosen = study, taken
    return chosen
