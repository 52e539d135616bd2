"""Deep ensembles (Lakshminarayanan et al., 2017): whole networks, trained from different seeds."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from search_spaces.catalogue import Count, Setting
from trainables.ensembles.base import Ensemble, Problem
from trainables.extension.registry import register


@register("ensemble", "deep")
class Deep(Ensemble):
    """The parent is the first member. The others are fits of their own, with its settings."""

    layers = "all"
    settings = {"samples": Setting(Count, 5)}  # noqa: RUF012

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.refits = values["samples"] - 1

    def members(self, problem: Problem) -> Iterator[Tensor]:
        yield problem.varied.flat()[None]
        for weights in problem.refits:
            yield weights[None]
