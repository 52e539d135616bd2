"""The main fit: backbone, dense layers and output, trained together."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import analysis.tasks
from trainables.data.batches import Batches
from trainables.data.fold import Fold
from trainables.models.fitted import FittedModel
from trainables.models.network import Network
from trainables.models.precision import predicting
from trainables.training.loop import Learner
from trainables.training.optimizers import ParameterGroup

COLLAPSED = 1e-3  # the latent vectors' spread over images, as a share of their length
GLANCE_ROWS = 1500
DISTANCE_ROWS = 2000  # that describe the classes in feature space
VALIDATION_PASSES = 5  # of Monte Carlo dropout after each epoch; the trial's score uses them all


class Fit(Learner):
    module: Network

    def __init__(self, network: Network, fold: Fold, objective: str) -> None:
        self.module, self.fold, self.settings, self.objective = network, fold, network.settings, objective
        self.rows, self.scoring = len(fold.training), analysis.tasks.TASKS[network.task.name]()
        self.sign = self.scoring.metrics[objective].sign
        self.body = [*network.encoder.parameters(), *network.hidden.parameters(), *network.pooling.parameters()]
        self.constraint = network.output.constraint(self.body)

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

    def parameter_groups(self) -> list[ParameterGroup]:
        return [
            ParameterGroup(self.body, self.settings["lr"], self.settings["weight_decay"]),
            ParameterGroup(self.module.output.parameters(), self.settings["head_lr"]),
        ]

    def loss(self, positions: NDArray[np.int64]) -> Tensor:
        images, inputs, targets = self.fold.augmented(positions, self.module.task)
        return self.module.output.loss(self.module.latent(images, inputs), self.module.task.encode(targets))

    def forward(self, positions: NDArray[np.int64]) -> None:
        if self.settings["averaging"]:  # without augmentation, as images are when they are predicted
            self.module(*self.fold.training.take(positions)[:2])
        else:
            self.loss(positions)

    def validate(self) -> tuple[float, float]:
        return self._scores(self.fold.validation)

    def glance(self) -> float:
        return self._scores(self.fold.validation.sample(GLANCE_ROWS))[0]

    def _scores(self, batches: Batches) -> tuple[float, float]:
        model = FittedModel(self.module)
        model.passes, model.measures_distance = min(model.passes, VALIDATION_PASSES), False
        prediction, y = model.fit_constants(batches), batches.rows.truths
        score = self.scoring.validation_score(self.objective, y, prediction)
        return score, self.scoring.validation_score("nll", y, prediction)

    @predicting()
    def finish(self) -> None:
        network, training = self.module, self.fold.training
        if network.output.needs_noise:
            model = FittedModel(network)
            model.measures_distance = False
            model.fit_constants(self.fold.validation)
            network.task.assume_noise(model.constants)
        network.output.finish(network.latent(*batch) for batch in training.in_order())
        if network.distance is not None:
            sample = training.sample(max(DISTANCE_ROWS, 10 * network.task.width))
            latent = torch.cat([network.latent(*batch) for batch in sample.in_order()])
            network.distance.fit(latent, network.task.dense(network.task.encode(sample.targets)))

    @predicting()
    def health_warnings(self) -> list[str]:
        latent = self.module.eval().latent(*next(self.fold.validation.in_order()))
        spread, length = (latent - latent.mean(0)).norm(dim=1).mean(), latent.norm(dim=1).mean()
        collapsed = len(latent) > 1 and bool(spread <= COLLAPSED * length)
        return ["collapsed features: all images map to nearly one point"] if collapsed else []
