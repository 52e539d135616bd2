"""The main fit of a segmentation."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from trainables.data.batches import Batches
from trainables.models.mask_network import MaskNetwork
from trainables.tasks.segmentation import mask_loss
from trainables.training.fit import NEW_LAYERS_RATE, Fit
from trainables.training.mask_validation import validate_masks
from trainables.training.optimizers import ParameterGroup


class MaskFit(Fit):
    module: MaskNetwork

    def parameter_groups(self) -> list[ParameterGroup]:
        network, rate, decay = self.module, self.settings["lr"], self.settings["weight_decay"]
        return [
            ParameterGroup(network.encoder.parameters(), rate, decay),
            ParameterGroup(self.head, NEW_LAYERS_RATE if network.config.transfer == "finetune" else rate, decay),
            ParameterGroup(network.output.parameters(), self.settings["head_lr"]),
        ]

    def loss(self, positions: NDArray[np.int64]) -> Tensor:
        images, _, masks = replace(self.fold, augment=self._augmentation()).augmented(positions, self.module.task)
        return mask_loss(self.module.log_odds(images), masks)

    def scores(self, batches: Batches) -> tuple[float, float]:
        scores = validate_masks(self._quick_model(), batches)
        return scores[self.objective], scores["nll"]
