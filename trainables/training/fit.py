"""The main fit: backbone, dense layers and output, trained together."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import analysis.tasks
from search_spaces.augmentation import Augment
from search_spaces.budget import ample_epochs
from trainables.data.batches import Batches
from trainables.data.fold import Fold
from trainables.models.fitted import FittedModel
from trainables.models.locator import features_of_true, map_loss
from trainables.models.network import Network
from trainables.models.precision import predicting
from trainables.terms import Terms
from trainables.training.box_head import refit_box_head
from trainables.training.loop import Learner
from trainables.training.optimizers import ParameterGroup

GROWTH, MOST_GROWTH = 1.5, 2.5  # of augmentation's moves: with each setback, and in all
FADING_SHARE = 0.3  # of a fit
NEW_LAYERS_RATE, CORRECTION_RATE = 3e-3, 1e-2  # of layers that start anew, whatever the backbone's rate
COLLAPSED = 1e-3  # the latent vectors' spread over images, as a share of their length
GLANCE_ROWS = 1500
DISTANCE_ROWS = 2000  # that describe the classes in feature space
VALIDATION_PASSES = 5  # of Monte Carlo dropout after each epoch; the trial's score uses them all


class Fit(Learner):
    module: Network

    def __init__(self, network: Network, fold: Fold, objective: str, grows_augmentation: bool = False) -> None:
        self.grows_augmentation = grows_augmentation
        self.module, self.fold, self.settings, self.objective = network, fold, network.settings, objective
        self.rows, self.scoring = len(fold.training), analysis.tasks.TASKS[network.task.name]()
        self.sign = self.scoring.metrics[objective].sign
        self.ample_epochs = ample_epochs(self.rows, pretrained=network.config.transfer != "none")
        self.validation_rows = len(fold.validation)
        for parameter in network.encoder.backbone.first_stages(self.settings.get("frozen_stages", 0)):
            parameter.requires_grad_(False)
        self.head = [*network.hidden.parameters(), *network.pooling.parameters()]
        self.body = [*network.encoder.parameters(), *self.head]
        self.constraint = network.output.constraint(self.body)

    def prepare_output(self, rng: np.random.Generator) -> None:
        """Show the output the latent vectors of distinct images, exactly as it will see them in training."""

        def sample(count: int) -> Tensor:
            # Training mode and full batches: BatchNorm's running statistics would give other features.
            self.module.train()
            latents = torch.empty(0, device=self.fold.training.device)
            for positions in self.epoch(rng):
                images, inputs, targets = self.fold.training.take(positions)
                fresh = self.module.latent(features_of_true(targets) if self.module.locates else images, inputs)
                latents = torch.cat([latents, fresh])
                if len(latents) >= count:
                    break
            return latents[:count]

        with torch.no_grad():
            self.module.output.prepare(sample)

    def parameter_groups(self) -> list[ParameterGroup]:
        network, rate, decay = self.module, self.settings["lr"], self.settings["weight_decay"]
        groups = [ParameterGroup(self.body, rate, decay)]
        if network.locates:
            groups = [
                ParameterGroup(network.encoder.parameters(), rate, decay),
                ParameterGroup(self.head, NEW_LAYERS_RATE),
            ]
        if network.correction:
            groups.append(ParameterGroup(network.correction.parameters(), CORRECTION_RATE))
        return [*groups, ParameterGroup(network.output.parameters(), self.settings["head_lr"])]

    def _augmentation(self) -> Augment:
        """Under `decay` it moves images further after each setback on validation rows, a sign of overfitting.

        That growth fades towards the end, and so does all of an augmentation that may change the target.
        """
        if not (self.grows_augmentation and self.settings["schedule"] == "decay"):
            return self.fold.augment
        growth = min(GROWTH**self.setbacks, MOST_GROWTH)
        fading = min(self.share_left / FADING_SHARE, 1.0)
        if self.module.correction or self.module.task.targets_move:  # a turned box grows
            return self.fold.augment.scaled(moves=fading * growth, light=fading)
        return self.fold.augment.scaled(moves=1 + fading * (growth - 1), light=1.0)

    def loss(self, positions: NDArray[np.int64]) -> Tensor:
        network = self.module
        fold = replace(self.fold, augment=self._augmentation())
        values, inputs, targets, changes = fold.augmented_with_changes(positions, network.task)
        of_the_map: Tensor | float = 0.0
        if network.locates:
            values, log_odds = network.located(values)
            of_the_map = map_loss(log_odds, targets)
        latent = network.latent(values, inputs, changes=changes)
        return network.output.loss(latent, network.task.encode(targets)) + of_the_map

    def reading_ahead(self, batches: list[NDArray[np.int64]]) -> Iterable[NDArray[np.int64]]:
        return self.fold.training.reading_ahead(batches)

    def log_to(self, terms: Terms | None) -> None:
        self.module.output.logged = terms

    def forward(self, positions: NDArray[np.int64]) -> None:
        if self.settings["averaging"]:  # without augmentation, as images are when they are predicted
            self.module(*self.fold.training.take(positions)[:2])
        else:
            self.loss(positions)

    def validate(self) -> tuple[float, float]:
        return self.scores(self.fold.validation)

    def glance(self) -> float:
        return self.scores(self.fold.validation.sample(GLANCE_ROWS))[0]

    def _quick_model(self) -> FittedModel:
        model = FittedModel(self.module)
        model.passes, model.measures_distance = min(model.passes, VALIDATION_PASSES), False
        return model

    def scores(self, batches: Batches) -> tuple[float, float]:
        """The objective and the NLL."""
        prediction, y = self._quick_model().fit_constants(batches), batches.rows.truths
        score = self.scoring.validation_score(self.objective, y, prediction)
        return score, self.scoring.validation_score("nll", y, prediction)

    def finish(self) -> None:
        if self.module.locates:
            refit_box_head(self.module, self.fold.training)
        self._describe_training_rows()

    @predicting()
    def _describe_training_rows(self) -> None:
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
