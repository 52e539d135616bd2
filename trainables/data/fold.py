"""The rows that one fit learns from and is judged on."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from search_spaces.augmentation import Augment
from trainables.data.augment import Changes, augment, unpack_copy
from trainables.data.batches import Batches, TensorInputs, are_features, upload
from trainables.tasks.base import Task


@dataclass(frozen=True)
class Fold:
    """What a stage may learn from."""

    training: Batches
    validation: Batches
    augment: Augment
    copies: NDArray[np.float32] | None = None  # (rows, copies, a packed copy)
    spacing: tuple[float, ...] = ()  # if the examples are scans

    def augmented(self, positions: NDArray[np.int64], task: Task) -> tuple[Tensor, TensorInputs, Tensor]:
        """A training batch: images, inputs and targets, which are not yet standardised."""
        return self.augmented_with_changes(positions, task)[:3]

    def augmented_with_changes(
        self, positions: NDArray[np.int64], task: Task
    ) -> tuple[Tensor, TensorInputs, Tensor, Changes]:
        images, inputs, targets = self.training.take(positions)
        changes = Changes.none(len(images), images.device, len(self.spacing) or 2)
        if self.augment.active and not are_features(images):
            images, changes = augment(images, self.augment, self.spacing)
            targets = self._moved(targets, changes.maps, task)
        elif self.copies is not None:
            count = self.copies.shape[1]
            drawn = torch.randint(count + 1, (len(positions),)).numpy()  # the last stands for the image itself
            stored = upload(np.asarray(self.copies[self.training.rows.index[positions], drawn % count]), images.device)
            features, (maps, _) = unpack_copy(stored)
            plain = upload(drawn == count, images.device)
            images = torch.where(plain[:, None], images, features)
            plain_targets = plain if targets.ndim == 1 else plain[:, None]
            targets = torch.where(plain_targets, targets, self._moved(targets, maps, task))
        return images, inputs, targets, changes

    def _moved(self, targets: Tensor, maps: Tensor, task: Task) -> Tensor:
        """The targets of augmented images. A length in pixels changes with the zoom."""
        if not self.training.rows.scaled:
            return task.move(targets, maps)
        determinant = maps[:, 0, 0] * maps[:, 1, 1] - maps[:, 0, 1] * maps[:, 1, 0]
        return targets / determinant.abs().sqrt()[:, None]
