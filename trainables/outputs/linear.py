"""The point estimate: a dense layer, trained on squared error or cross-entropy."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from search_spaces.tasks import EVERY_TASK
from trainables.extension.registry import register
from trainables.outputs.base import Output
from trainables.tasks import Task


@register("output", "linear")
class Linear(Output):
    tasks = EVERY_TASK
    bounds_spread = True

    def __init__(self, features: int, task: Task, settings: Mapping[str, Any], rows: int) -> None:
        super().__init__(features, task, settings, rows)
        self.dense = nn.Linear(features, task.width)
        self._nll = task.nll

    def forward(self, latent: Tensor) -> Tensor:
        return self.dense(latent)

    def loss(self, latent: Tensor, targets: Tensor) -> Tensor:
        return self._nll(self(latent), targets).mean()
