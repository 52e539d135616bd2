"""The rows that one fit learns from and is judged on."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from search_spaces.augmentation import Augment
from trainables.data.augment import augment
from trainables.data.batches import Batches, upload
from trainables.tasks.base import Task


@dataclass(frozen=True)
class Fold:
    """What a stage may learn from."""

    training: Batches
    validation: Batches
    augment: Augment
    views: NDArray[np.float32] | None = None  # a frozen backbone's features of augmented copies, each with its map
    tile_height: int = 0  # of a view or a slice, if an image has several

    def augmented(self, positions: NDArray[np.int64], task: Task) -> tuple[Tensor, Tensor, Tensor]:
        """A training batch: images, inputs and targets in the user's units."""
        images, inputs, targets = self.training.take(positions)
        if self.augment.active and images.ndim == 4:
            images, maps = augment(images, self.augment, self.tile_height)
            targets = self._moved(targets, maps, task)
        elif self.views is not None:
            count = self.views.shape[1]
            drawn = torch.randint(count + 1, (len(positions),)).numpy()  # the last stands for the image itself
            stored = upload(np.asarray(self.views[self.training.rows.index[positions], drawn % count]), images.device)
            plain = upload(drawn == count, images.device)
            images = torch.where(plain[:, None], images, stored[:, :-6])
            moved = self._moved(targets, stored[:, -6:].view(-1, 2, 3), task)
            targets = torch.where(plain.view(-1, *[1] * (targets.ndim - 1)), targets, moved)
        return images, inputs, targets

    def _moved(self, targets: Tensor, maps: Tensor, task: Task) -> Tensor:
        if not self.training.rows.scaled:
            return task.move(targets, maps)
        return targets / (maps[:, 0, 0] * maps[:, 1, 1] - maps[:, 0, 1] * maps[:, 1, 0]).abs().sqrt()[:, None]
