"""How far an image's latent vector lies from the nearest class (Lee et al., 2018)."""

import torch
from torch import Tensor, nn

from trainables.distances import squared_distances

MOST_DIRECTIONS = 256
RIDGE = 1e-3  # of the mean variance, added in every direction


class ClassDistance(nn.Module):
    """The Mahalanobis distance from each class's mean, under one covariance. It is 0 until `fit`."""

    whitening: Tensor
    centres: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("whitening", torch.zeros(features, min(features, MOST_DIRECTIONS)))
        self.register_buffer("centres", torch.zeros(classes, min(features, MOST_DIRECTIONS)))

    def fit(self, latent: Tensor, members: Tensor) -> None:
        """`members` is (rows, classes), with a 1 for each row's class. The directions of most variance are kept."""
        latent, members = latent.double(), members.double()
        sizes = members.sum(0)[:, None]
        means = torch.where(sizes > 0, members.T @ latent / sizes.clamp(min=1), latent.mean(0))
        within = latent - members @ means
        variances, directions = torch.linalg.eigh(within.T @ within / len(latent))
        whitening = directions / (variances.clamp(min=0) + RIDGE * variances.mean() + 1e-12).sqrt()
        self.whitening.copy_(whitening[:, -self.whitening.shape[1] :])
        self.centres.copy_(means @ self.whitening.double())

    def forward(self, latent: Tensor) -> Tensor:
        return squared_distances((latent @ self.whitening).double(), self.centres.double()).amin(1).sqrt()
