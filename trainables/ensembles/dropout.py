"""Dropout (Algorithm 2 of Brosse et al.): fine-tune with dropout, then predict with it on."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from search_spaces.catalogue import Count, Positive, Setting, Share
from search_spaces.distributions import Choice, Range
from trainables.ensembles.base import DESCENT_SETTINGS, Ensemble, Problem
from trainables.ensembles.descent import descent
from trainables.extension.registry import register


@register("ensemble", "dropout")
class FineTunedDropout(Ensemble):
    settings = DESCENT_SETTINGS | {
        "relative_lr": Setting(Positive, 0.1, Range(0.02, 0.5, log=True)),  # the masks give the spread
        "dropout_rate": Setting(Share, 0.1, Choice((0.1, 0.3, 0.5))),
        "samples": Setting(Count, 100),
        "epochs": Setting(Count, 10),
    }

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.dropout_rate, self.passes = values["dropout_rate"], values["samples"]

    def members(self, problem: Problem) -> Iterator[Tensor]:
        steps = descent(problem, self.values)
        for epoch in range(problem.done, self.values["epochs"]):
            steps.run(steps.steps_per_epoch)
            problem.reached(epoch + 1, steps.members()[0])
            problem.monitor.progress((epoch + 1) / self.values["epochs"])
        yield steps.members()
