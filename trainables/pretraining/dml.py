"""Deep metric learning: images with similar targets are drawn together by a triplet loss."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from search_spaces.catalogue import Positive, Setting
from search_spaces.tasks import WHOLE_IMAGE_TASKS
from trainables.data.batches import upload
from trainables.data.fold import Fold
from trainables.extension.registry import register
from trainables.models.encoder import Encoder
from trainables.pretraining.base import Pretraining, loop_settings
from trainables.tasks import Task

ROWS_PER_CLASS = 4  # that enter a batch together, so that every anchor has positives
SEARCH_VALUES = 2**22  # similarities held at once by MAP@R


def map_at_r(embeddings: Tensor, labels: Tensor) -> float:
    """Mean over rows of (1/R) sum_{i<=R} precision(i) [neighbour i has the row's class].

    R is the number of other rows of that class, and nearness is cosine similarity. Rows alone in a class are left out.
    """
    unit = functional.normalize(embeddings)
    relevant = labels.bincount()[labels] - 1
    most = int(relevant.max())
    if not most:
        return 0.0
    ranks, total = torch.arange(1, most + 1, device=unit.device), 0.0
    for rows in torch.arange(len(unit), device=unit.device).split(max(SEARCH_VALUES // len(unit), 1)):
        similarity = (unit[rows] @ unit.T).scatter_(1, rows[:, None], -math.inf)
        hits = (labels[similarity.topk(most).indices] == labels[rows, None]) & (ranks <= relevant[rows, None])
        total += float(((hits.cumsum(1) / ranks * hits).sum(1) / relevant[rows].clamp(min=1)).sum())
    return total / int((relevant > 0).sum())


@register("pretraining", "dml")
class MetricLearning(Pretraining):
    """[d(a, p) - d(a, n) + margin]_+ over semi-hard triplets of L2-normalised features. Stops on MAP@R."""

    sign = -1
    tasks = WHOLE_IMAGE_TASKS
    settings = loop_settings(lr=1e-4) | {
        "margin": Setting(Positive, 0.2),
        "bins": Setting(Annotated[int, Field(ge=2)], 10),
    }

    def __init__(self, encoder: Encoder, task: Task, fold: Fold, settings: Mapping[str, Any], seed: int) -> None:
        from pytorch_metric_learning import losses, miners  # a second to import, which most studies can spare

        super().__init__(encoder, task, fold, settings, seed)
        self.classify = task.bins(fold.training.rows.targets, settings["bins"], seed)
        self.labels = self.classify(fold.training.rows.targets)
        self.miner = miners.TripletMarginMiner(settings["margin"], type_of_triplets="semihard")
        self.triplet_loss = losses.TripletMarginLoss(settings["margin"])
        self.triplets = self.anchors = 0

    def epoch(self, rng: np.random.Generator) -> list[NDArray[np.int64]]:
        """Every row once, in small runs of one class. Unlike MPerClassSampler, this suits any number of classes."""
        order = rng.permutation(self.rows)
        order = order[np.argsort(self.labels[order], kind="stable")]
        run = np.arange(self.rows) // ROWS_PER_CLASS
        order = order[np.argsort(rng.permutation(run[-1] + 1)[run], kind="stable")]
        return np.array_split(order, len(super().epoch(rng)))

    def loss(self, positions: NDArray[np.int64]) -> Tensor:
        images, _, targets = self.fold.augmented(positions, self.task)
        # A box that moved with its image belongs to another cluster.
        moved = self.task.targets_move and self.fold.augment.active
        classes = self.classify(targets.double().cpu().numpy()) if moved else self.labels[positions]
        embeddings, labels = self.encoder.averaged(self.encoder(images)), upload(classes, images.device)
        triplets = self.miner(embeddings, labels)
        self.triplets += len(triplets[0])
        self.anchors += len(positions)
        return self.triplet_loss(embeddings, labels, triplets)

    def validate(self) -> tuple[float, float]:
        validation = self.fold.validation
        embeddings = torch.cat([self.encoder.averaged(self.encoder(images)) for images, _ in validation.in_order()])
        return map_at_r(embeddings, torch.tensor(self.classify(validation.rows.targets), device=validation.device)), 0.0

    def health_warnings(self) -> list[str]:
        if self.triplets >= 0.1 * self.anchors:
            return []
        return [
            f"too few triplets: dml found {self.triplets:,} for {self.anchors:,} anchors; change its bins or margin"
        ]
