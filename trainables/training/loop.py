"""The one training loop, for the main fit and for pre-training."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from analysis.records import History
from trainables.data.batches import shuffled
from trainables.errors import TrainingError
from trainables.models.encoder import Encoder
from trainables.models.weights import prefixed, under
from trainables.training.monitor import Monitor

SHORT_EPOCH = 44  # steps; after fewer, over 1% of BatchNorm's running statistics is older than the epoch
STATISTICS_ROWS = 128


class ParameterGroup(NamedTuple):
    parameters: Iterable[Tensor]
    lr: float
    weight_decay: float = 0.0


class Learner(ABC):
    """What the loop trains. `settings` has epochs and batch_size, and may have optimizer, schedule and patience."""

    module: nn.Module
    settings: Mapping[str, Any]
    rows: int
    sign = 1  # -1 if a higher validation score is better

    @abstractmethod
    def parameter_groups(self) -> list[ParameterGroup]: ...

    def epoch(self, rng: np.random.Generator) -> list[NDArray[np.int64]]:
        """The row positions of each batch."""
        return shuffled(self.rows, self.settings["batch_size"], rng)

    @abstractmethod
    def loss(self, positions: NDArray[np.int64]) -> Tensor:
        """The batch's mean loss. It should not read values back from the device."""

    @abstractmethod
    def validate(self) -> tuple[float, float]:
        """The score that picks the epoch, and a second one, lower being better, that breaks ties."""


def rate_factor(schedule: str, done: float, epoch: int) -> float:
    """The learning rate as a share of its peak, when `done` of all steps are taken."""
    if schedule == "constant":
        return 1.0
    if schedule == "halving":
        return 0.5 ** (epoch // 20)
    if done < 0.3:  # one cycle, with the shape of torch's OneCycleLR
        return 0.04 + 0.96 * (1 - math.cos(math.pi * done / 0.3)) / 2
    return (1 + math.cos(math.pi * (done - 0.3) / 0.7)) / 2


def train(learner: Learner, seed: int, monitor: Monitor) -> History:
    """Train, and leave the best epoch's weights in the module.

    Each epoch is seeded by its number, so a fit that resumes from a snapshot ends as one that was never stopped.
    """
    module, settings, epochs = learner.module, learner.settings, learner.settings["epochs"]
    device = next(module.parameters()).device
    optimizer = _optimizer(learner.parameter_groups(), settings.get("optimizer", "adam"))
    peaks = [group["lr"] for group in optimizer.param_groups]
    precisions = [each.precision for each in module.modules() if isinstance(each, Encoder)]
    scaler = torch.amp.GradScaler(enabled=torch.float16 in precisions)
    log, best = _restore(monitor.last_snapshot(), module, optimizer)

    def best_epoch() -> int:
        return 1 + min(range(len(log)), key=lambda epoch: (learner.sign * log[epoch][1], log[epoch][2]))

    for epoch in range(len(log), epochs):
        if log and 0 < settings.get("patience", 0) <= epoch - best_epoch():
            break
        rng = np.random.default_rng([seed, epoch])
        torch.manual_seed(int(rng.integers(2**62)))
        module.train()
        batches, total = learner.epoch(rng), torch.zeros((), device=device)
        for step, positions in enumerate(batches):
            factor = rate_factor(settings.get("schedule", "constant"), (epoch + step / len(batches)) / epochs, epoch)
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group["lr"] = peak * factor
            loss = learner.loss(positions)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            total += loss.detach()
        mean_loss = total.item() / len(batches)
        if not math.isfinite(mean_loss):
            raise TrainingError(f"the loss became {mean_loss} in epoch {epoch + 1}; try a lower rate")
        with torch.no_grad():
            if len(batches) < SHORT_EPOCH:
                _renew_statistics(learner, batches)
            module.eval()
            log.append([mean_loss, *learner.validate()])
        if not math.isfinite(log[-1][1]):
            raise TrainingError(f"the validation score became {log[-1][1]} in epoch {epoch + 1}; try a lower rate")
        if best_epoch() == epoch + 1:
            best = {name: tensor.clone() for name, tensor in module.state_dict().items()}
        if epoch + 1 < epochs and monitor.snapshot_due():
            monitor.save_snapshot(_snapshot(module, optimizer, log, best))
        monitor.progress((epoch + 1) / epochs, log[-1][1])
    module.load_state_dict(best)
    module.eval()
    return History(loss=[row[0] for row in log], score=[row[1] for row in log], best_epoch=best_epoch())


def _renew_statistics(learner: Learner, batches: list[NDArray[np.int64]]) -> None:
    """Measure BatchNorm's statistics under the present weights.

    Its running means trail the weights by some ten steps. On little data that is most of an epoch, and a network that
    has learned can then give every image one answer.
    """
    norms = [each for each in learner.module.modules() if isinstance(each, _BatchNorm) and each.training]
    momenta = [norm.momentum for norm in norms]
    for number, positions in enumerate(batches[: max(round(STATISTICS_ROWS / len(batches[0])), 1)] if norms else ()):
        for norm in norms:
            norm.momentum = 1 / (number + 1)
        learner.loss(positions)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum


def _optimizer(groups: Iterable[ParameterGroup], name: str) -> torch.optim.Optimizer:
    trainable = [
        {"params": [each for each in parameters if each.requires_grad], "lr": lr, "weight_decay": decay}
        for parameters, lr, decay in groups
    ]
    trainable = [group for group in trainable if group["params"]]
    if name == "sgd":
        return torch.optim.SGD(trainable, momentum=0.9, nesterov=True, fused=True)
    return torch.optim.Adam(trainable, fused=True)


def _parameters(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _snapshot(
    module: nn.Module, optimizer: torch.optim.Optimizer, log: list[list[float]], best: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    tensors = {"log": torch.tensor(log, dtype=torch.float64)}
    tensors |= prefixed("now/", module.state_dict()) | prefixed("best/", best)
    for number, parameter in enumerate(_parameters(optimizer)):
        tensors |= prefixed(f"optimizer/{number}/", optimizer.state[parameter])
    return tensors


def _restore(
    tensors: Mapping[str, Tensor] | None, module: nn.Module, optimizer: torch.optim.Optimizer
) -> tuple[list[list[float]], dict[str, Tensor]]:
    if tensors is None:
        return [], {}
    module.load_state_dict(under("now/", tensors))
    for number, parameter in enumerate(_parameters(optimizer)):
        for name, tensor in under(f"optimizer/{number}/", tensors).items():
            # A fused step walks raw memory, so a moment must be laid out as its parameter is.
            restored = tensor.to(parameter.device) if name == "step" else torch.empty_like(parameter).copy_(tensor)
            optimizer.state[parameter][name] = restored
    return tensors["log"].tolist(), under("best/", tensors)
