"""The one training loop, for the main fit and for pre-training."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from analysis.records import History
from search_spaces.budget import REDUCTION, STEPS_IN_EPOCH, USUAL_EPOCHS, first_rung
from trainables.data.batches import shuffled
from trainables.errors import TrainingError
from trainables.messages import Allowance, Step
from trainables.models.encoder import Encoder
from trainables.models.weights import prefixed, under
from trainables.outputs.base import Constraint
from trainables.terms import Terms
from trainables.training.averaging import Average
from trainables.training.clock import Clock
from trainables.training.monitor import Monitor
from trainables.training.optimizers import ParameterGroup, make_optimizers, rate_factor
from trainables.training.stopping import Epoch, Stopping, setbacks

SHORT_EPOCH = 44  # steps; after fewer, over 1% of BatchNorm's running statistics is older than the epoch
STATISTICS_ROWS = 128
AVERAGE_STATISTICS_ROWS = 512  # or an eighth of the epoch, if that is less


class Learner(ABC):
    """What the loop trains. `settings` has epochs and batch_size, and may have the other settings of a fit."""

    module: nn.Module
    settings: Mapping[str, Any]
    rows: int
    sign = 1  # -1 if a higher validation score is better
    constraint = Constraint()
    ample_epochs = USUAL_EPOCHS
    validation_rows = 0
    share_left, setbacks = 1.0, 0  # which the loop keeps up to date

    @abstractmethod
    def parameter_groups(self) -> list[ParameterGroup]: ...

    def epoch(self, rng: np.random.Generator) -> list[NDArray[np.int64]]:
        """The row positions of each batch."""
        return shuffled(self.rows, self.settings["batch_size"], rng)

    def reading_ahead(self, batches: list[NDArray[np.int64]]) -> Iterable[NDArray[np.int64]]:
        """An epoch's batches, as the loop goes through them."""
        return batches

    @abstractmethod
    def loss(self, positions: NDArray[np.int64]) -> Tensor:
        """The batch's mean loss. It should not read values back from the device."""

    @abstractmethod
    def validate(self) -> tuple[float, float]:
        """The score that picks the epoch, and a second one, lower being better, that breaks ties."""

    def forward(self, positions: NDArray[np.int64]) -> None:
        """Pass a batch through the module, so that BatchNorm sees it."""
        self.loss(positions)

    def glance(self) -> float:
        """The score on some of the validation rows."""
        return self.validate()[0]

    def log_to(self, terms: Terms | None) -> None:  # noqa: B027
        """Where the terms go that `loss` logs from now on."""

    def finish(self) -> None:  # noqa: B027
        """The module has the weights that it keeps."""


class _Training:
    """All that a fit carries from one epoch to the next."""

    def __init__(self, learner: Learner, monitor: Monitor, last_epoch: int, allowance: Allowance | None) -> None:
        self.learner, self.module, self.monitor, settings = learner, learner.module, monitor, learner.settings
        precision = next(
            (module.precision for module in self.module.modules() if isinstance(module, Encoder)), torch.float32
        )
        self.optimizers = make_optimizers(learner.parameter_groups(), settings.get("optimizer", "adam"), precision)
        self.groups = [(group, group["lr"]) for optimizer in self.optimizers for group in optimizer.param_groups]
        self.scaler = torch.amp.GradScaler(enabled=precision == torch.float16)
        self.moments = [
            (own, optimizer.state)
            for optimizer in self.optimizers
            for group in optimizer.param_groups
            for own in group["params"]
        ]
        self.average = Average([moment for moment, _ in self.moments] if settings.get("averaging") else [])
        steps_in_epoch = math.ceil(learner.rows / settings["batch_size"])
        self.stopping = Stopping(settings, steps_in_epoch, learner.sign, last_epoch, learner.ample_epochs)
        self.clock = Clock(allowance, steps_in_epoch)
        self.log: list[Epoch] = []
        self.terms: dict[str, list[float]] = {}  # a mean for each epoch, or NaN
        self.glances: list[Step] = []
        self.best: dict[str, Tensor] = {}

    def run_epoch(self, rng: np.random.Generator) -> None:
        torch.manual_seed(int(rng.integers(2**62)))
        self.module.train()
        self.learner.constraint.restart()
        self.learner.setbacks = setbacks(self.log)
        epoch, batches = len(self.log), self.learner.epoch(rng)
        total, rungs = torch.zeros((), device=self.moments[0][0].device), self._rungs_within(len(batches))
        terms = Terms()
        self.learner.log_to(terms)
        for step, positions in enumerate(self.learner.reading_ahead(batches)):
            total += self._step(positions, epoch, step, len(batches))
            self.clock.count_step(len(positions))
            if self.clock.is_up:
                break
            if step in rungs:
                self._glance(batches, rungs[step])
        self.learner.log_to(None)
        means = terms.means()
        for name in self.terms | means:
            self.terms.setdefault(name, [math.nan] * epoch).append(means.get(name, math.nan))
        loss = _finite("loss", total.item() / (step + 1), epoch)
        if self.stopping.is_checked(self.log, max((epoch + 1) / self.stopping.horizon, self.clock.used)):
            self._validate(batches, loss)
        else:
            self.log.append(Epoch(loss, math.nan, math.nan))

    def _validate(self, batches: list[NDArray[np.int64]], loss: float) -> None:
        with self._judged_weights(batches):
            began = time.monotonic()
            score, nll = self.learner.validate()
            self.clock.count_prediction(self.learner.validation_rows, time.monotonic() - began)
            self.log.append(Epoch(loss, _finite("validation score", score, len(self.log)), nll))
            if self.stopping.best_epoch(self.log) == len(self.log):
                self.best = {name: tensor.clone() for name, tensor in self.module.state_dict().items()}

    @property
    def is_over(self) -> bool:
        return self.clock.is_up or self.stopping.is_over(self.log)

    def _step(self, positions: NDArray[np.int64], epoch: int, step: int, steps: int) -> Tensor:
        schedule = self.learner.settings.get("schedule", "constant")
        factor = rate_factor(schedule, epoch, step, steps, self.stopping.horizon, self.clock.used)
        self.learner.share_left = 1 - max((epoch + step / steps) / self.stopping.horizon, self.clock.used)
        for group, peak in self.groups:
            group["lr"] = peak * factor
        loss = self.learner.loss(positions)
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()
        self.learner.constraint.apply()
        self.average.update(epoch * steps + step + 1)
        return loss.detach()

    def _rungs_within(self, steps: int) -> dict[int, float]:
        """On large data a search compares trials before their first epoch ends. From a step to its share of that."""
        if self.log or self.stopping.last_epoch or self.stopping.decays or not self.average.means:
            return {}
        shares = [rung / STEPS_IN_EPOCH for rung in (1, REDUCTION) if rung >= first_rung(self.learner.rows)]
        return {int(share * steps): share for share in shares}

    def _glance(self, batches: list[NDArray[np.int64]], epochs: float) -> None:
        device = self.moments[0][0].device  # a glance must not change the random numbers that training draws
        with torch.random.fork_rng([device] if device.type == "cuda" else []), self._judged_weights(batches):
            score = _finite("validation score", self.learner.glance(), 0)
        self.module.train()
        self.glances.append(Step(epochs / min(self.stopping.horizon, USUAL_EPOCHS), score, epochs))
        self.monitor.glanced(self.glances[-1])

    @contextmanager
    def _judged_weights(self, batches: list[NDArray[np.int64]]) -> Iterator[None]:
        """The module as it would be kept."""
        with torch.no_grad(), self.average.in_place_of_weights():
            if self.average.means:
                rows = min(self.learner.rows // 8, AVERAGE_STATISTICS_ROWS)
                _renew_statistics(self.learner, batches, max(rows, STATISTICS_ROWS))
            elif len(batches) < SHORT_EPOCH:
                _renew_statistics(self.learner, batches, STATISTICS_ROWS)
            self.module.eval()
            yield

    def report(self, epochs: int) -> Step:
        score = self.log[epochs - 1].score
        share = self.stopping.share_done(self.log[:epochs])
        if epochs == len(self.log):
            share = max(share, self.clock.used)
        logged = {name: _or_none(means[epochs - 1]) for name, means in self.terms.items()}
        return Step(share, _or_none(score), epochs, {"loss": self.log[epochs - 1].loss, **logged})

    def snapshot(self) -> dict[str, Tensor]:
        tensors = {"log": torch.tensor(self.log, dtype=torch.float64)}
        tensors["clock"] = torch.tensor([self.clock.used, self.clock.seconds_left], dtype=torch.float64)
        glances = [(glance.share, glance.score, glance.epochs) for glance in self.glances]
        tensors["glances"] = torch.tensor(glances, dtype=torch.float64)
        tensors |= {f"terms/{name}": torch.tensor(means, dtype=torch.float64) for name, means in self.terms.items()}
        tensors |= prefixed("now/", self.module.state_dict()) | prefixed("best/", self.best)
        tensors |= {f"average/{number}": mean for number, mean in enumerate(self.average.means)}
        for number, (parameter, state) in enumerate(self.moments):
            tensors |= prefixed(f"optimizer/{number}/", state[parameter])
        return tensors

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self.module.load_state_dict(under("now/", tensors))
        for number, mean in enumerate(self.average.means):
            mean.copy_(tensors[f"average/{number}"])
        for number, (parameter, state) in enumerate(self.moments):
            for name, tensor in under(f"optimizer/{number}/", tensors).items():
                # A fused step walks raw memory, so a moment must be laid out as its parameter is.
                restored = tensor.to(parameter.device) if name == "step" else torch.empty_like(parameter).copy_(tensor)
                state[parameter][name] = restored
        self.log, self.best = [Epoch(*row) for row in tensors["log"].tolist()], under("best/", tensors)
        self.glances = [Step(*row) for row in tensors["glances"].tolist()]
        self.terms = {name: means.tolist() for name, means in under("terms/", tensors).items()}
        self.clock.resume(*tensors["clock"].tolist())


def train(
    learner: Learner, seed: int, monitor: Monitor, last_epoch: int = 0, allowance: Allowance | None = None
) -> History:
    """Train, and leave in the module the weights of the best epoch, or of `last_epoch` if that is given.

    Each epoch is seeded by its number, so a fit that resumes from a snapshot ends as one that was never stopped.
    With an `allowance` it also ends when its time is up, within an epoch too.
    """
    training = _Training(learner, monitor, last_epoch, allowance)
    tensors = monitor.last_snapshot()
    if tensors:
        training.restore(tensors)
        monitor.recall([*training.glances, *map(training.report, range(1, len(training.log) + 1))])
    log, stopping = training.log, training.stopping
    while not training.is_over:
        training.run_epoch(np.random.default_rng([seed, len(log)]))
        if not training.is_over and monitor.snapshot_due():
            monitor.save_snapshot(training.snapshot())
        monitor.trained(training.report(len(log)))
    learner.module.load_state_dict(training.best)
    learner.module.eval()
    learner.finish()
    return History(
        loss=[entry.loss for entry in log],
        score=[_or_none(entry.score) for entry in log],
        best_epoch=stopping.best_epoch(log),
        out_of_time=training.clock.is_up and not stopping.is_over(log),
        terms={name: list(map(_or_none, means)) for name, means in training.terms.items()},
    )


def _or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _finite(name: str, value: float, epoch: int) -> float:
    if not math.isfinite(value):
        raise TrainingError(f"the {name} became {value} in epoch {epoch + 1}; try a lower rate")
    return value


def _renew_statistics(learner: Learner, batches: list[NDArray[np.int64]], rows: int) -> None:
    """Measure BatchNorm's statistics under the present weights.

    Its running means trail the weights by some ten steps. On little data that is most of an epoch, and a network that
    has learned can then give every image one answer. Averaged weights have no statistics of their own at all.
    """
    norms = [module for module in learner.module.modules() if isinstance(module, _BatchNorm) and module.training]
    momenta = [norm.momentum for norm in norms]
    for number, positions in enumerate(batches[: max(round(rows / len(batches[0])), 1)] if norms else ()):
        for norm in norms:
            norm.momentum = 1 / (number + 1)
        learner.forward(positions)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
