"""The rows that one fit learns from and is judged on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from search_spaces.schema import Augment
from trainables.data.augment import augment
from trainables.data.batches import Batches
from trainables.tasks.base import Task


@dataclass(frozen=True)
class Fold:
    """What a stage may learn from."""

    training: Batches
    validation: Batches
    augment: Augment

    def augmented(self, positions: NDArray[np.int64], task: Task) -> tuple[Tensor, Tensor, Tensor]:
        """A training batch: images, inputs and targets in the user's units."""
        images, inputs, targets = self.training.take(positions)
        if self.augment.active and images.ndim == 4:
            images, maps = augment(images, self.augment)
            targets = task.move(targets, maps)
        return images, inputs, targets
