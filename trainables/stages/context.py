"""A stage's job, with its input files at hand on this machine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from search_spaces.augmentation import Augment
from trainables.configs import StageParams
from trainables.data.batches import Batches, Rows
from trainables.data.fold import Fold
from trainables.messages import Job
from trainables.models import precision, weights
from trainables.models.encoder import Encoder
from trainables.models.fitted import FittedModel
from trainables.training.monitor import Monitor


@dataclass(frozen=True)
class Context:
    job: Job
    files: Mapping[str, Path]  # by the names in the job
    out: Path
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    monitor: Monitor = field(default_factory=Monitor)

    @property
    def params(self) -> StageParams:
        return self.job.params

    def split(self, name: str) -> Batches:
        with np.load(self.files["held_out" if name == self.job.held_out else "rows"]) as stored:
            index, inputs = stored[f"{name}_index"], stored[f"{name}_inputs"]
            targets = stored.get(f"{name}_targets", np.zeros(len(index)))
        scaled = self.params.network.scaled and f"{name}_targets" in stored
        images = np.load(self.files["images"], mmap_mode="r")
        return Batches(
            Rows(images, index, inputs, targets / inputs[:, -1:] if scaled else targets, scaled), self.device
        )

    def splits(self, *of_the_fold: str) -> dict[str, Batches]:
        """Those of the fold and the held-out one, as far as the job has their files."""
        names = [
            *(of_the_fold if "rows" in self.files else ()),
            *([self.job.held_out] if "held_out" in self.files else ()),
        ]
        return {name: self.split(name) for name in names}

    def fold(self) -> Fold:
        views = np.load(self.files["views"], mmap_mode="r") if "views" in self.files else None
        return Fold(
            self.split("train"),
            self.split("validation"),
            self.params.augment or Augment(),
            views,
            self.params.network.tile[1],
        )

    def model(self, network: str = "network") -> FittedModel:
        config = self.params.fitted(self.job.noise)
        return FittedModel.read(config, self.files[network], self.files.get("members"), self.device)

    def start(self, encoder: Encoder) -> None:
        """Give an encoder the weights that it has before this stage, and its precision."""
        if self.job.precision == "auto" and not encoder.frozen:
            encoder.precision = precision.fastest(self.device, encoder.backbone.gains_from_bfloat16)
        if "encoder" in self.files:
            encoder.load_state_dict(weights.load(self.files["encoder"]))
        elif "imagenet" in self.files:
            encoder.load_imagenet(weights.load(self.files["imagenet"]))
        else:
            encoder.adapt(self.split("train").rows)
