"""SGLD and SGD (Algorithm 1 of Brosse et al.): the members are points along one chain."""

from collections.abc import Iterator
from typing import ClassVar, Literal

from torch import Tensor

from search_spaces.catalogue import Count, Setting, Whole
from search_spaces.distributions import Choice
from trainables.ensembles.base import DESCENT_SETTINGS, Ensemble, Problem
from trainables.ensembles.descent import descent
from trainables.extension.registry import register


class Chain(Ensemble):
    """Takes `burn_in` steps, and then keeps the weights after every `thinning` steps."""

    langevin: ClassVar[bool]
    settings = DESCENT_SETTINGS | {
        "samples": Setting(Count, 30, Choice((10, 30, 100))),
        "thinning": Setting(Count | Literal["epoch"], "epoch"),
        "burn_in": Setting(Whole, 0),
    }

    def members(self, problem: Problem) -> Iterator[Tensor]:
        chain, samples = descent(problem, self.values, self.langevin), self.values["samples"]
        thinning = chain.steps_per_epoch if self.values["thinning"] == "epoch" else self.values["thinning"]
        chain.run(0 if problem.done else self.values["burn_in"])
        for sample in range(problem.done, samples):
            chain.run(thinning)
            problem.monitor.progress((sample + 1) / samples)
            member = chain.members()
            yield member
            problem.reached(sample + 1, member[0])


@register("ensemble", "sgld")
class Sgld(Chain):
    langevin = True


@register("ensemble", "sgd")
class Sgd(Chain):
    langevin = False
