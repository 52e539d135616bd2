"""The bootstrap (Algorithm 3 of Brosse et al.): each member trains on its own resample of the rows."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from search_spaces.catalogue import Count, Setting
from search_spaces.distributions import Choice
from trainables.ensembles.base import DESCENT_SETTINGS, Ensemble, Problem
from trainables.ensembles.descent import descent
from trainables.extension.registry import register

# Weights, or outputs of a batch, of the members that train together. A processor must hold them in its cache.
GROUP_VALUES = {"cpu": 2**20, "cuda": 2**25}
GROUP_COUNTS = 2**28  # bytes of their resamples' counts


def resample_counts(rows: int, members: range, seed: int) -> Tensor:
    """(members, rows): how often each row is drawn when a member draws `rows` rows with replacement."""
    draws = (np.random.default_rng([seed, member]).integers(rows, size=rows) for member in members)
    return torch.from_numpy(np.stack([np.bincount(draw, minlength=rows).astype(np.uint8) for draw in draws]))


@register("ensemble", "bootstrap")
class Bootstrap(Ensemble):
    """All members see the same batches, and weight each row by its count in their resample.

    The pixels of one image are drawn together.
    """

    settings = DESCENT_SETTINGS | {"samples": Setting(Count, 30, Choice((10, 30, 100))), "epochs": Setting(Count, 10)}

    def members(self, problem: Problem) -> Iterator[Tensor]:
        varied, training = problem.varied, problem.fold.training
        start, samples, epochs = varied.flat(), self.values["samples"], self.values["epochs"]
        floats_a_member = max(len(start), varied.task.width * min(self.values["batch_size"], len(training)))
        fitting = min(GROUP_VALUES[training.device.type] // floats_a_member, GROUP_COUNTS // len(training))
        together = max(fitting, 1) if varied.last_layer else 1
        units = np.arange(len(training)) if training.rows.units is None else training.rows.units
        for first in range(problem.done, samples, together):
            group = range(first, min(first + together, samples))
            varied.load(start)
            counts = resample_counts(int(units.max()) + 1, group, problem.seed)[:, units]
            steps = descent(problem, self.values, counts=counts.to(training.device))
            for epoch in range(epochs):
                steps.run(steps.steps_per_epoch)
                problem.monitor.progress((first + len(group) * (epoch + 1) / epochs) / samples)
            yield steps.members()
            problem.reached(group.stop, start)
