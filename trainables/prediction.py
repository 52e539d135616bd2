"""From a trained model to predictions in the user's units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from trainables.batches import Batches
from trainables.dropout_passes import thinned
from trainables.loop import TrainingError
from trainables.network import Network
from trainables.tasks import Members, Regression, Task

KEPT_VALUES = 2**25  # members' outputs are kept for the second pass up to this size, and else computed again


@dataclass(frozen=True)
class Model:
    """A network or an ensemble, ready to predict. `batch` maps images and inputs to a prediction."""

    task: Task
    batch: Callable[[Tensor, Tensor], Any]
    learns_noise: bool = False


def network_model(network: Network, most_passes: int | None = None) -> Model:
    network.eval()
    passes = min(network.output.passes, most_passes or network.output.passes)

    def batch(images: Tensor, inputs: Tensor) -> Any:
        if network.output.learns_noise:
            return cast(Regression, network.task).decode(network(images, inputs))
        return network.task.summarise(kept(lambda: thinned(network, network.dropout, passes, images, inputs)))

    return Model(network.task, batch, network.output.learns_noise)


def kept(members: Members) -> Members:
    """The same members, computed only once if their outputs are small enough to keep."""
    whole: list[Tensor] = []

    def again() -> Iterator[Tensor]:
        if whole:
            yield from whole
            return
        chunks, size = [], 0
        for chunk in members():
            size += chunk.numel()
            if size <= KEPT_VALUES:
                chunks.append(chunk)
            yield chunk
        if size <= KEPT_VALUES:
            whole.extend(chunks)

    return again


def join(parts: list[Any]) -> Any:
    """One prediction from those of several batches."""
    names = [field.name for field in fields(parts[0])]
    return type(parts[0])(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


@torch.no_grad()
def predict(model: Model, batches: Batches, noise: list[float]) -> Any:
    prediction = join([model.batch(images, inputs) for images, inputs in batches.in_order()])
    if not all(np.isfinite(values).all() for values in vars(prediction).values()):
        raise TrainingError("the predictions are not finite; try a lower rate")
    return model.task.with_noise(prediction, noise)


def calibrated(model: Model, validation: Batches) -> tuple[Any, list[float]]:
    """The validation prediction, and the constant noise that it gives to a model that learns none."""
    prediction = predict(model, validation, [])
    noise = [] if model.learns_noise else model.task.fit_noise(prediction, validation.rows.targets)
    return model.task.with_noise(prediction, noise), noise
