"""The whole model, from pixels to the referral."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from study.serving import rules
from study.serving.fold_mixture import FoldMixture
from study.serving.image_statistics import is_blank
from study.serving.model_file import ModelDescription
from study.serving.ood_detector import OodDetector
from study.serving.traceable_fold import Fold
from study.serving.traceable_tasks import TASKS, Frame

# The output `reason` is a place in this list. Where several reasons hold, the last is given.
REASONS = ("", rules.UNCERTAIN, rules.MAY_BE_POSITIVE, rules.UNFAMILIAR, rules.BLANK, rules.FAR_INPUT)
TIE = 1e-9  # a confidence that equals its threshold passes, whichever way it was rounded


class ModelModule(nn.Module):
    """What `Predictor.module` returns. docs/onnx.md describes its arguments and its outputs."""

    frame_size: Tensor
    input_limits: Tensor
    least_confidence: Tensor

    def __init__(self, mixture: FoldMixture, detector: OodDetector, about: ModelDescription) -> None:
        super().__init__()
        self.config, self.decoding, self.names = about.folds[0].network, about.decoding, list(about.names)
        self.task, self.detector = TASKS[about.task](about.rules), copy.deepcopy(detector)
        first = Fold(mixture.folds[0], None)
        frozen = first.network.encoder if first.network.encoder.frozen else None
        self.folds: Any = nn.ModuleList([first, *(Fold(each, frozen) for each in mixture.folds[1:])])
        limits = torch.tensor([[-math.inf], [math.inf]]).repeat(1, self.config.inputs)
        for each in about.rules.input_ranges:
            limits[:, each.position] = torch.tensor(each.limits)
        least = -math.inf if about.rules.min_confidence is None else about.rules.min_confidence
        self.register_buffer("input_limits", limits)
        self.register_buffer("least_confidence", torch.tensor(least - TIE * abs(least), dtype=torch.float64))
        self.register_buffer("frame_size", torch.tensor([self.decoding.width, self.decoding.height]).double())
        self.takes_vectors = self.config.shape[1:] == (1, 1)
        self.needs_sizes = self.task.needs_sizes or self.config.scaled
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "ModelModule":
        """It never trains, even inside a module that does: its guarantees rest on these very weights."""
        return super().train(False)

    def forward(self, images: Tensor, inputs: Tensor | None = None, sizes: Tensor | None = None) -> dict[str, Tensor]:
        pixels = images[:, :, None, None] if self.takes_vectors and images.ndim == 2 else images
        inputs = torch.zeros_like(pixels[:, :0, 0, 0]) if inputs is None else inputs
        self._check(pixels, inputs)
        pixels = pixels if self.takes_vectors else pixels * 255
        frame = self._frame(self.frame_size[None] if sizes is None else sizes.double())
        inputs = self._measured(inputs.float(), frame)

        encoder = self.folds[0].network.encoder
        pooled = encoder(pixels)
        by_fold = []
        for fold in self.folds:
            own = pooled if fold.network.encoder is encoder else fold.network.encoder(pixels)
            by_fold.append(self.task.of_fold(*fold(pixels, own, inputs)))
        answer = self.task.answer(self.task.mix(by_fold) if len(by_fold) > 1 else by_fold[0], frame)

        pixels = pixels if self.takes_vectors else pixels.round()
        distance = self.detector(pixels, encoder.averaged(pooled).double())
        holds = {  # each is written so that what is not a number is referred
            rules.UNCERTAIN: ~(answer.confidence >= self.least_confidence),
            rules.MAY_BE_POSITIVE: answer.overlooked,
            rules.UNFAMILIAR: ~(distance <= self.task.rules.max_distance),
            rules.BLANK: is_blank(pixels),
        }
        if self.config.inputs:
            holds[rules.FAR_INPUT] = ~((inputs >= self.input_limits[0]) & (inputs <= self.input_limits[1])).all(1)
        reason = torch.stack([where.long() * REASONS.index(name) for name, where in holds.items()]).amax(0)
        return answer.outputs | {"distance": distance, "refer": reason > 0, "reason": reason}

    def _check(self, images: Tensor, inputs: Tensor) -> None:
        if tuple(images.shape[1:]) != tuple(self.config.shape) or not images.is_floating_point():
            raise ValueError(
                f"the images are {images.dtype} of shape {tuple(images.shape)}, and the model takes floats from 0 "
                f"to 1 of shape (rows, {', '.join(map(str, self.config.shape))})"
            )
        if inputs.ndim != 2 or inputs.shape[1] != self.config.inputs:
            raise ValueError(f"the model takes `inputs` of shape (rows, {self.config.inputs})")

    def _frame(self, sizes: Tensor) -> Frame:
        inner = self.frame_size.expand_as(sizes)
        if self.decoding.resize == "pad":
            inner = (sizes * (self.frame_size / sizes).amin(1, keepdim=True)).round().clamp(min=1)
        return Frame(inner / sizes / self.frame_size, ((self.frame_size - inner) / 2).floor() / self.frame_size)

    def _measured(self, inputs: Tensor, frame: Frame) -> Tensor:
        """As `measured_inputs`, from a volume's sides or the length of one of the file's pixels."""
        if self.config.slices:
            return torch.cat([inputs[:, :-3], inputs[:, -3:].log()], dim=1)
        if self.config.scaled:
            across, down = (frame.scale * self.frame_size).unbind(1)
            return torch.cat([inputs[:, :-1], (inputs[:, -1] / (across * down).sqrt()).float()[:, None]], dim=1)
        return inputs
