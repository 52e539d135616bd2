"""The hook for a pre-training."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from search_spaces.catalogue import Count, Positive, Setting, Whole
from search_spaces.tasks import EVERY_TASK
from trainables.data.fold import Fold
from trainables.models.encoder import Encoder
from trainables.tasks import Task
from trainables.training.loop import Learner
from trainables.training.optimizers import ParameterGroup


class Pretraining(Learner):
    """Trains `module`, which is or contains the encoder, by `loss`, and stops early on `validate`."""

    settings: Mapping[str, Any]  # Settings on the class, their values on an instance
    tasks: ClassVar[tuple[str, ...]] = EVERY_TASK

    def __init__(self, encoder: Encoder, task: Task, fold: Fold, settings: Mapping[str, Any], seed: int) -> None:
        self.module = self.encoder = encoder
        self.task, self.fold, self.settings, self.rows = task, fold, settings, len(fold.training)

    def parameter_groups(self) -> list[ParameterGroup]:
        return [ParameterGroup(self.module.parameters(), self.settings["lr"])]

    def reading_ahead(self, batches: list[NDArray[np.int64]]) -> Iterable[NDArray[np.int64]]:
        return self.fold.training.reading_ahead(batches)

    def health_warnings(self) -> list[str]:
        """What went wrong without an error."""
        return []


def loop_settings(lr: float) -> dict[str, Setting]:
    return {
        "epochs": Setting(Count, 15),
        "batch_size": Setting(Count, 64),
        "lr": Setting(Positive, lr),
        "patience": Setting(Whole, 5),
    }
