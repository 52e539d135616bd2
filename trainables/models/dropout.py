"""Dropout that can also be sampled at prediction time, with results that do not depend on the batch."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from trainables.data.batches import TensorInputs, upload

KEPT_BYTES = 2**28  # of the masks for prediction
Forward = Callable[[Tensor, TensorInputs], Tensor]


def _uniform(seed: list[int], shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Exported models depend on these numbers, and NumPy promises to keep only a bit generator's raw stream."""
    size = math.prod(shape)
    words = np.random.PCG64(seed).random_raw(size // 2 + 1).astype("<u8").view("<u4")[:size]
    return ((words >> 8).astype(np.float32) / 2**24).reshape(shape)


class Dropout:
    """Dropout at chosen points of a network, attached by hooks, so that the weights' names do not change.

    While `training`, masks are random for each row. Otherwise `draw` numbers one thinned network: its masks
    depend on that number alone and are shared by all rows. With `together`, the batch holds that many
    copies of the rows, one for each draw from 0 on. With none of these, nothing is dropped.
    """

    def __init__(self, rate: float, after: list[nn.Module], before: list[nn.Module]) -> None:
        self.rate = rate
        self.training = False
        self.draw: int | None = None
        self.together = 0
        self._masks: dict[Any, Tensor] = {}
        self._kept_bytes = 0
        for site, module in enumerate(after):
            module.register_forward_hook(lambda _, __, result, site=site: self._drop(result, site))
        for site, module in enumerate(before, start=len(after)):
            module.register_forward_pre_hook(lambda _, given, site=site: self._drop(given[0], site))

    def thinned(self, network: Forward, passes: int, values: Tensor, inputs: TensorInputs) -> Iterator[Tensor]:
        """The outputs of the first `passes` thinned networks, in chunks of (passes, rows, outputs)."""
        try:
            if torch.compiler.is_exporting():  # a loop would put the whole network into the graph for each pass

                def repeated(batch: Tensor) -> Tensor:
                    return batch.repeat(passes, *[1] * (batch.ndim - 1))

                self.together = passes
                yield network(repeated(values), inputs.map(repeated)).unflatten(0, (passes, -1))
            else:
                for draw in range(passes):
                    self.draw = draw
                    yield network(values, inputs)[None]
        finally:
            self.draw, self.together = None, 0

    def _kept(self, draw: int, site: int, values: Tensor) -> NDArray[np.bool_]:
        return _uniform([draw, site], values.shape[1:]) >= self.rate

    def _drop(self, values: Any, site: int) -> Any:
        if not self.rate or not isinstance(values, Tensor):
            return values
        if self.training:
            return functional.dropout(values, self.rate)
        if self.together:
            masks = np.stack([self._kept(draw, site, values)[None] for draw in range(self.together)])
            copies = values.unflatten(0, (self.together, -1))
            return (copies * torch.tensor(masks, device=values.device) / (1 - self.rate)).flatten(0, 1)
        if self.draw is None:
            return values
        return values * self._mask(self.draw, site, values).to(values.dtype).div_(1 - self.rate)

    def _mask(self, draw: int, site: int, values: Tensor) -> Tensor:
        """It is made once, and kept on the device in the layout of one row: a product of mixed layouts is slower."""
        key = draw, site, values.shape[1:], values.device
        if key in self._masks:
            return self._masks[key]
        mask = torch.empty_like(values[:1], dtype=torch.bool).copy_(
            upload(self._kept(draw, site, values), values.device)
        )
        if self._kept_bytes + mask.nbytes <= KEPT_BYTES:
            self._masks[key], self._kept_bytes = mask, self._kept_bytes + mask.nbytes
        return mask
