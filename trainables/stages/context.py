"""A stage's job, with its input files at hand on this machine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from search_spaces.augmentation import Augment
from search_spaces.geometry import Inputs
from trainables.configs import StageParams
from trainables.data.batches import Batches, Rows, are_features
from trainables.data.fold import Fold
from trainables.data.masks import FoldMasks, mask_frames
from trainables.data.patches import Patches
from trainables.data.scans import Scans
from trainables.data.views import CaseImages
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
        """The rows called train, validation or test. The last come without targets.

        Of scans with masks, a stage that learns gets patches, and any other the whole scans.
        """
        geometry = self.params.network.geometry
        with np.load(self.files["held_out" if name == "test" else "rows"]) as stored:
            index, inputs = stored[f"{name}_index"], Inputs.from_arrays(stored, f"{name}_")
            targets, places, shapes = stored.get(f"{name}_targets"), stored.get("views"), stored.get("shapes")
            masks = None
            if "masks" in self.files:
                masks = self._masks(np.union1d(stored["train_index"], stored["validation_index"]), shapes)
        if targets is None:
            targets = np.zeros(len(index))
        elif geometry.scaled:
            targets = targets / inputs.pixel_length
        images = np.load(self.files["images"], mmap_mode="r")
        if shapes is not None:
            images = Scans(images, shapes)
        elif not are_features(images):
            images = geometry.unstacked(images) if places is None else CaseImages(np.asarray(images), places)
        rows = Rows(images, index, inputs, targets, masks)
        if geometry.patching and masks:
            return Patches.of_scans(rows, self.device, geometry, are_fixed=name != "train")
        return Batches(rows, self.device)

    def _masks(self, rows: NDArray[np.int64], shapes: NDArray[np.int64] | None) -> FoldMasks:
        network = self.params.network
        frames = mask_frames(network.geometry, rows, shapes)
        own_shapes = np.insert(frames, 0, network.width, axis=1)
        return FoldMasks(Scans(np.load(self.files["masks"], mmap_mode="r"), own_shapes), rows)

    def splits(self, *of_the_fold: str) -> dict[str, Batches]:
        """These splits of the fold, and the test rows if the job has them."""
        names = [*of_the_fold, "test"] if "held_out" in self.files else of_the_fold
        return {name: self.split(name) for name in names}

    def fold(self) -> Fold:
        copies = np.load(self.files["copies"], mmap_mode="r") if "copies" in self.files else None
        augment, spacing = self.params.augment or Augment(), self.params.network.geometry.spacing
        return Fold(self.split("train"), self.split("validation"), augment, copies, spacing)

    def model(self, network: str = "network") -> FittedModel:
        config = self.params.fitted(self.job.constants)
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
