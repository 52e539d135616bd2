"""The whole model, from pixels to the referral. `study predict`, `module()` and ONNX graphs all run it."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from search_spaces.geometry import WHITE, Inputs
from study.serving.fold_mixture import FoldMixture
from study.serving.model_file import ModelDescription
from study.serving.ood_detector import OodDetector
from study.serving.rules import Outcome
from trainables.data.batches import TensorInputs


class Placement(NamedTuple):
    """As `Decoding.placement`: a position in the file times `scale`, plus `shift`, is its share of the frame."""

    scale: Tensor  # (rows, 2): across and down
    shift: Tensor


class ServedModel(nn.Module):
    """The folds' mixture, the OOD detector and the rules as one module.

    docs/onnx.md describes the arguments and the outputs of `forward`.
    """

    frame_size: Tensor

    def __init__(self, mixture: FoldMixture, detector: OodDetector, description: ModelDescription) -> None:
        super().__init__()
        self.mixture, self.detector, self.description = mixture, detector, description
        self.config, self.geometry, self.names = mixture.config, mixture.config.geometry, list(description.names)
        self.input_width = self.config.inputs + self.geometry.size_columns
        self.needs_sizes = mixture.task.targets_move or self.geometry.scaled
        self.register_buffer("frame_size", torch.tensor([self.geometry.width, self.geometry.height]).double())
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "ServedModel":
        """It never trains, even inside a module that does: its guarantees rest on these very weights."""
        return super().train(False)

    def portable(self) -> "ServedModel":
        """A copy on the CPU, without the operations that ONNX lacks."""
        return ServedModel(self.mixture.portable(), copy.deepcopy(self.detector), self.description)

    def answer(self, examples: Tensor, inputs: TensorInputs, sizes: Tensor) -> tuple[dict[str, Tensor], Outcome]:
        """The outputs for examples as a study stores them. `sizes` is (rows, 2): each file's own width and height."""
        rules = self.description.rules
        outcome = Outcome.of(self.mixture, self.detector, examples, inputs)
        estimate = outcome.estimate
        if self.mixture.task.targets_move:  # from shares of the frame to the file's pixels
            scale, shift = (part.repeat(1, 2) for part in self._placement(sizes))
            estimate = estimate.moved(1 / scale, -shift / scale)
        reason = rules.reasons(outcome)
        referral = {"distance": outcome.distance, "refer": reason > 0, "reason": reason}
        return estimate.answer(rules.conformal, rules.confidence_function) | referral, outcome

    def forward(self, images: Tensor, inputs: Tensor | None = None, sizes: Tensor | None = None) -> dict[str, Tensor]:
        geometry = self.geometry
        if geometry.is_vector and images.ndim == 2:
            images = images[:, :, None, None]
        if tuple(images.shape[1:]) != geometry.stacked_shape or not images.is_floating_point():
            raise ValueError(
                f"the images are {images.dtype} of shape {tuple(images.shape)}, and the model takes floats from 0 "
                f"to 1 of shape (rows, {', '.join(map(str, geometry.stacked_shape))})"
            )
        if inputs is None:
            inputs = torch.zeros_like(images.flatten(1)[:, :0])
        if inputs.ndim != 2 or inputs.shape[1] != self.input_width:
            raise ValueError(f"the model takes `inputs` of shape (rows, {self.input_width})")
        if sizes is None:
            sizes = self.frame_size[None]
        examples = images if geometry.is_vector else geometry.unstacked(images * WHITE)
        if geometry.patching:  # all else is of the whole scan
            return {"log_odds": self.mixture(examples, self._inputs(inputs, sizes)).estimate.log_odds}
        return self.answer(examples, self._inputs(inputs.float(), sizes), sizes)[0]

    def _placement(self, sizes: Tensor) -> Placement:
        sizes = sizes.double()
        inner = self.frame_size.expand_as(sizes)
        if self.description.decoding.resize == "pad":
            inner = (sizes * (self.frame_size / sizes).amin(1, keepdim=True)).round().clamp(min=1)
        return Placement(inner / sizes / self.frame_size, ((self.frame_size - inner) / 2).floor() / self.frame_size)

    def _inputs(self, given: Tensor, sizes: Tensor) -> TensorInputs:
        """A caller gives the extra inputs, and then a volume's sides or the length of one of the file's pixels."""
        columns, size, nothing = given[:, : self.config.inputs], given[:, self.config.inputs :], given[:, :0]
        if self.geometry.has_extent:
            return Inputs(columns, size.log(), nothing)
        if self.geometry.scaled:
            across, down = (self._placement(sizes).scale * self.frame_size).unbind(1)
            return Inputs(columns, nothing, (size / (across * down).sqrt()[:, None]).float())
        return Inputs(columns, nothing, nothing)
