"""Masks. Each pixel is a row whose findings are the structures, and its target is the share of readers who drew it."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from trainables.estimates.base import Members
from trainables.estimates.masks import ExclusiveMaskEstimate, MaskEstimate, mean_and_agreement
from trainables.layers import interpolated
from trainables.tasks.multilabel import IndependentLabels


class Segmentation(IndependentLabels):
    """Batches of masks are (rows, structures, *frame), with NaN where the truth is unknown."""

    name = "segmentation"
    estimate_type: ClassVar[type[MaskEstimate]] = MaskEstimate

    def lay_out(self, grid: tuple[int, ...], frame: tuple[int, ...], overlapping: bool) -> None:
        """`grid` has the sides of what the network decodes, and `frame` those of its maps."""
        self.grid, self.frame = grid, frame
        if self.width > 1 and not overlapping:
            self.estimate_type = ExclusiveMaskEstimate  # type: ignore[misc]

    @property
    def own_constants(self) -> int:
        return 2 * self.width

    def as_maps(self, outputs: Tensor) -> Tensor:
        """From (..., pixels of all rows, structures) to (..., rows, structures, *grid)."""
        return outputs.unflatten(-2, (-1, *self.grid)).movedim(-1, -1 - len(self.grid))

    def in_frame(self, maps: Tensor) -> Tensor:
        return maps if self.grid == self.frame else interpolated(maps, self.frame)

    def move(self, targets: Tensor, maps: Tensor) -> Tensor:
        """What lies beyond the image is unknown."""
        grid = functional.affine_grid(maps, list(targets.shape), align_corners=False)
        moved = functional.grid_sample(targets, grid, padding_mode="border", align_corners=False)
        return moved.masked_fill((grid.abs() > 1).any(-1)[:, None], torch.nan)

    def summarise(self, members: Members) -> MaskEstimate:
        log_odds, agreement = mean_and_agreement(self.as_maps(chunk) for chunk in members())
        none = torch.zeros_like(agreement), torch.zeros_like(log_odds.flatten(2)[:, :, 0])
        return self.estimate_type.of_maps(self.in_frame(log_odds), agreement, *none)


def mask_loss(log_odds: Tensor, masks: Tensor) -> Tensor:
    """Cross-entropy, and the Dice loss of each structure that is there and of the whole batch.

    The Dice loss makes a small structure count as a large one does. In this form, |p - y| / (p + y), it is least where
    the probability is the readers' share (Wang et al., 2023), and for one reader it is the usual one.
    """
    log_odds, masks = log_odds.flatten(2), masks.flatten(2)
    known, truth = ~masks.isnan(), masks.nan_to_num()
    entropy = (functional.binary_cross_entropy_with_logits(log_odds, truth, reduction="none") * known).mean()
    probability = log_odds.sigmoid() * known
    gaps, sizes = (probability - truth).abs().sum(2), (probability + truth).sum(2)
    is_there = truth.amax(2) > 0
    of_cases = (gaps / (sizes + 1) * is_there).sum() / is_there.sum().clamp(min=1)
    of_batch = (gaps.sum(0) / (sizes.sum(0) + 1) * is_there.any(0)).mean()
    return entropy + (of_cases + of_batch) / 2
