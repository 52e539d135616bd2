"""One vector for a case, from those of its views or slices."""

import math

import torch
from torch import Tensor, nn

ATTENTION_WIDTH = 64


class AttentionPooling(nn.Module):
    """A weighted mean, with gated attention (Ilse et al., 2018). It takes any number of views, in any order.

    A volume's `slices` each have a learned gain and offset, by which the features know their place.
    """

    def __init__(self, features: int, slices: int) -> None:
        super().__init__()
        self.features = features
        self.gates, self.score = nn.Linear(features, 2 * ATTENTION_WIDTH), nn.Linear(ATTENTION_WIDTH, 1, bias=False)
        self.places = nn.Parameter(torch.zeros(2, slices, features)) if slices else None

    def forward(self, encoded: Tensor) -> Tensor:
        """From what the encoder gives: each tile's features, and a 1 if it is present."""
        tiles = encoded.unflatten(1, (-1, self.features + 1))
        values, present = tiles[..., :-1], tiles[..., -1:] > 0.5
        if self.places is not None:
            values = values * (1 + self.places[0]) + self.places[1]
        content, gate = self.gates(values).chunk(2, dim=-1)
        weights = self.score(content.tanh() * gate.sigmoid()).masked_fill(~present, -math.inf).softmax(1)
        return (weights * values).sum(1)
