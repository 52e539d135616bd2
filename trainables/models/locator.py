"""Where a box lies, from a map of the cells that are inside it. Features that are pooled over the image forget that."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.models import decoder

SHARPNESS = 3  # the power of a cell's probability that is its weight, so that a faint background does not widen the box
GAIN = 10  # gives the features a spread of about 2, from which the dense layers learn quickly
LOSS_WEIGHT = 3.0
FEATURES = 6
MAPS = 3  # the last ones of the backbone


class BoxLocator(nn.Module):
    """Its features are the box that has the map's mean and variance, and two signs of how clear the map is."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.inside = nn.Sequential(decoder.MapDecoder(widths), nn.Conv2d(decoder.WIDTH, 1, 1))

    def locate(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """(rows, FEATURES), and the (rows, height, width) log odds that a cell is inside the box."""
        log_odds = self.inside(maps)[:, 0]
        inside = log_odds.detach().sigmoid()  # the map learns from its own loss alone, as an output's would bend it
        weights = (inside + 1e-4) ** SHARPNESS
        weights = weights / weights.sum((1, 2), keepdim=True)
        (x1, x2), (y1, y2) = _ends(weights.sum(1)), _ends(weights.sum(2))
        box = torch.stack([x1, y1, x2, y2], dim=1)
        clarity = torch.stack([(weights * inside).sum((1, 2)), 4 * (inside * (1 - inside)).mean((1, 2))], dim=1)
        return torch.cat([GAIN * (box - 0.5), GAIN / 4 * (clarity - 0.5)], dim=1), log_odds

    def forward(self, encoded: Tensor) -> Tensor:
        """Its own features, which follow the backbone's pooled ones."""
        return encoded[:, -FEATURES:]


def features_of_true(boxes: Tensor) -> Tensor:
    """About what a trained locator gives. An untrained one gives all images the same."""
    return torch.cat([GAIN * (boxes - 0.5), torch.rand_like(boxes[:, :2]) - 0.5], dim=1)


def _ends(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Of the uniform distribution on a part of 0..1 that has the mean and the variance of these (rows, cells)."""
    cells = weights.shape[1]
    centres = (torch.arange(cells, device=weights.device) + 0.5) / cells
    mean = (weights * centres).sum(1)
    variance = (weights * (centres - mean[:, None]).square()).sum(1) + 1 / (12 * cells**2)
    reach = (3 * variance).sqrt()
    return mean - reach, mean + reach


def map_loss(log_odds: Tensor, boxes: Tensor) -> Tensor:
    """The cross-entropy with the share of each cell that the true box covers."""

    def covered(low: Tensor, high: Tensor, cells: int) -> Tensor:
        edges = torch.arange(cells + 1, device=boxes.device) / cells
        return cells * (torch.minimum(high[:, None], edges[1:]) - torch.maximum(low[:, None], edges[:-1])).clamp(min=0)

    x1, y1, x2, y2 = boxes.unbind(1)
    shares = covered(y1, y2, log_odds.shape[1])[:, :, None] * covered(x1, x2, log_odds.shape[2])[:, None]
    return LOSS_WEIGHT * functional.binary_cross_entropy_with_logits(log_odds, shares.clamp(max=1))
