"""The method of the paper: a Student's t whose scale and tails depend on the image."""

import torch
from torch import nn

import study

FEWEST_FREEDOM = 10.0


@study.register("output", "heavy_tails")
class HeavyTails(study.Output):
    learns_noise = bounds_spread = True
    settings = {"anchor": study.Setting(float, 0.3, study.Range(0.03, 3.0, log=True))}  # noqa: RUF012

    def __init__(self, features, task, settings, rows):
        super().__init__(features, task, settings, rows)
        self.dense, self.anchor = nn.Linear(features, 3 * task.width), settings["anchor"]

    def forward(self, latent):
        mean, scale, freedom = self.dense(latent).chunk(3, dim=-1)
        positive = nn.functional.softplus
        return study.StudentT(mean, positive(scale) + 0.01, positive(freedom) + FEWEST_FREEDOM)

    def loss(self, latent, targets):
        said = self(latent)
        nll = -torch.distributions.StudentT(said.freedom, said.mean, said.scale).log_prob(targets).mean()
        self.log("nll", nll)
        self.log("freedom", said.freedom)
        # The squared error keeps the network at work on the cases that the tails would excuse.
        return nll + self.anchor * (targets - said.mean).square().mean()
