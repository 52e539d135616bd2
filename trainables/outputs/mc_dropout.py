"""Monte Carlo dropout (Gal and Ghahramani, 2016): a linear output over a backbone that keeps its dropout on."""

from collections.abc import Mapping
from typing import Any

from search_spaces.catalogue import Count, Setting, Share
from search_spaces.distributions import Range
from trainables.extension.registry import register
from trainables.outputs.linear import Linear
from trainables.tasks import Task


@register("output", "mc_dropout")
class McDropout(Linear):
    settings = {"dropout_rate": Setting(Share, 0.2, Range(0.02, 0.3)), "passes": Setting(Count, 50)}  # noqa: RUF012

    def __init__(self, features: int, task: Task, settings: Mapping[str, Any], rows: int) -> None:
        super().__init__(features, task, settings, rows)
        self.dropout_rate, self.passes = settings["dropout_rate"], settings["passes"]
