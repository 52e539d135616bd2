"""The studies that `study init` chooses among."""

import importlib.util
import math
from dataclasses import dataclass

from study.starter.guess import Guess

CROSSED_BELOW = 1500  # rows, of which a held-out fifth would be too few to judge by
DINO = "hf:facebook/dinov2-small"
DOWNLOADS = {"resnet18": "timm/resnet18.a1_in1k (47 MB)", DINO: "facebook/dinov2-small (88 MB)"}


@dataclass(frozen=True)
class Study:
    size: int
    trials: int
    folds: int
    frozen: bool = False
    fine_tuned: int = 0  # how many of the task's outputs, from the last

    @property
    def pretrained(self) -> list[str]:
        """The backbones whose weights it needs."""
        names = [frozen_backbone()] if self.frozen else []
        if self.fine_tuned and "resnet18" not in names:
            names.append("resnet18")
        return names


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


def batch_size(guessed: Guess) -> int:
    """In rows. A row may be a case of many images, of which a batch holds at most 128."""
    if guessed.rows < 2000:
        usual = 32
    elif guessed.rows * guessed.images_in_case < 50_000:
        usual = 64
    else:
        usual = 128
    fitting = 2 ** int(math.log2(128 / guessed.images_in_case))
    return min(usual, max(fitting, 4))


def is_crossed(guessed: Guess, study: Study) -> bool:
    return guessed.rows < CROSSED_BELOW and not guessed.fixes_split and study.folds > 1
