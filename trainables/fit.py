"""The main fit: backbone, dense layers and output, trained together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from analysis.metrics import METRICS, validation_score
from search_spaces.catalogue import Count, NonNegative, Positive, Setting, Whole
from search_spaces.distributions import Range
from search_spaces.schema import Augment
from trainables.augment import augment
from trainables.batches import Batches
from trainables.loop import Learner
from trainables.network import Network
from trainables.prediction import Model, calibrated, network_model

VALIDATION_PASSES = 5  # of Monte Carlo dropout after each epoch; the trial's score uses them all

_SHARED = {
    "epochs": Setting(Count, 15),
    "batch_size": Setting(Count, 64),
    "lr": Setting(Positive, 3e-3, Range(3e-4, 1e-2, log=True)),
    "head_lr": Setting(Positive, 1e-2, Range(1e-3, 5e-2, log=True)),
    "weight_decay": Setting(NonNegative, 1e-5, Range(1e-6, 1e-3, log=True)),
    "hidden": Setting(Count | list[Count], []),  # its default comes from the task
    "optimizer": Setting(Literal["adam", "sgd"], "adam"),
    "schedule": Setting(Literal["one_cycle", "constant", "halving"], "one_cycle"),
    "patience": Setting(Whole, 0),
}
FIT_SETTINGS = {
    "none": _SHARED,
    "finetune": _SHARED | {"lr": Setting(Positive, 1e-3, Range(3e-5, 3e-3, log=True))},
    "frozen": _SHARED,
}


@dataclass(frozen=True)
class Fold:
    """What a stage may learn from."""

    training: Batches
    validation: Batches
    augment: Augment

    def augmented(self, positions: NDArray[np.int64], task: Any) -> tuple[Tensor, Tensor, Tensor]:
        """A training batch: images, inputs and targets in the user's units."""
        images, inputs, targets = self.training.take(positions)
        if self.augment.active and images.ndim == 4:
            images, maps = augment(images, self.augment)
            targets = task.move(targets, maps)
        return images, inputs, targets


class Fit(Learner):
    module: Network

    def __init__(self, network: Network, fold: Fold, settings: Mapping[str, Any], objective: str) -> None:
        self.module, self.fold, self.settings, self.objective = network, fold, settings, objective
        self.rows = len(fold.training)
        self.sign = METRICS[network.task.name][objective].sign

    def prepare_output(self, rng: np.random.Generator) -> None:
        """Show the output the latent vectors of distinct images, exactly as it will see them in training."""

        def sample(count: int) -> Tensor:
            # Training mode and full batches: BatchNorm's running statistics would give other features.
            self.module.train()
            latents = torch.empty(0, device=self.fold.training.device)
            for positions in self.epoch(rng):
                fresh = self.module.latent(*self.fold.training.take(positions)[:2])
                latents = torch.cat([latents, fresh])
                if len(latents) >= count:
                    break
            return latents[:count]

        with torch.no_grad():
            self.module.output.prepare(sample)

    def parameter_groups(self) -> list[dict[str, Any]]:
        body = [*self.module.encoder.parameters(), *self.module.hidden.parameters()]
        return [
            {"params": body, "lr": self.settings["lr"], "weight_decay": self.settings["weight_decay"]},
            {"params": self.module.output.parameters(), "lr": self.settings["head_lr"], "weight_decay": 0.0},
        ]

    def loss(self, positions: NDArray[np.int64]) -> Tensor:
        images, inputs, targets = self.fold.augmented(positions, self.module.task)
        return self.module.output.loss(self.module.latent(images, inputs), self.module.task.encode(targets))

    def validate(self) -> tuple[float, float]:
        model: Model = network_model(self.module, VALIDATION_PASSES)
        prediction, _ = calibrated(model, self.fold.validation)
        task, y = self.module.task.name, self.fold.validation.rows.targets
        return validation_score(task, self.objective, y, prediction), validation_score(task, "nll", y, prediction)
