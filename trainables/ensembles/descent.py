"""Gradient steps at a constant rate from the trained weights: what SGLD, SGD, bootstrap and dropout share.

One step on a batch S of the N training rows, under a Gaussian prior of variance v:

    w <- w - lr (mean over S of count_i grad nll_i(w) + w / (N v)) + sqrt(2 lr / N) Z

The noise Z is there for SGLD alone, and the counts differ from 1 for the bootstrap alone.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from trainables.data.batches import upload
from trainables.ensembles.base import Problem
from trainables.ensembles.curvature import largest_curvature
from trainables.errors import TrainingError
from trainables.models.stochastic_layers import CHUNK_VALUES

BLOW_UP = 1000  # a loss this many times its start, plus one, has diverged
PROBE_ROWS = 64
BLOCK_VALUES = CHUNK_VALUES // 16  # batches are gathered in blocks that stay in the processor's cache


def epochs_of_batches(rows: int, batch_size: int, seed: int) -> Iterator[NDArray[np.int64]]:
    """Without end, each epoch's (steps, batch) positions. Rows left over sit that epoch out."""
    rng, size = np.random.default_rng(seed), min(batch_size, rows)
    while True:
        yield rng.permutation(rows)[: rows // size * size].reshape(-1, size)


class Descent(ABC):
    """`counts` is (members, rows): how often each member's resample holds each row."""

    def __init__(self, problem: Problem, values: Mapping[str, Any], langevin: bool, counts: Tensor | None) -> None:
        self.problem, self.counts, self.task = problem, counts, problem.varied.task
        self.device, rows = problem.fold.training.device, len(problem.fold.training)
        self.lr, self.batch_size = values["lr"], min(values["batch_size"], rows)
        self.steps_per_epoch = rows // self.batch_size
        self.shrink = 1 - self.lr / (rows * values["prior_variance"])
        self.noise = math.sqrt(2 * self.lr / rows) if langevin else 0.0
        self._epochs = epochs_of_batches(rows, self.batch_size, problem.seed + problem.done)
        self._probe = problem.fold.training.take(np.linspace(0, rows - 1, min(rows, PROBE_ROWS)).astype(np.int64))
        self._start = self._probe_loss()
        self._steps = self._take_steps()

    def run(self, steps: int) -> None:
        for _ in range(steps):
            next(self._steps)
        loss = self._probe_loss()
        if not loss <= BLOW_UP * (self._start + 1):
            raise TrainingError(
                f"the chain diverged: its loss went from {self._start:.3g} to {loss:.3g}; lower its rate"
            )

    @abstractmethod
    def members(self) -> Tensor:
        """The present weights, (members, weights)."""

    @abstractmethod
    def _take_steps(self) -> Iterator[None]: ...

    @abstractmethod
    def _probe_loss(self) -> float:
        """The worst member's mean loss on a few fixed training rows."""


class LastLayerDescent(Descent):
    """The written-out gradient, (p - y) x^T, for all members in one matrix product.

    Weights are (outputs x members, features + 1), with the bias last. Outputs lead, so softmax runs over whole rows.
    """

    def __init__(self, problem: Problem, values: Mapping[str, Any], langevin: bool, counts: Tensor | None) -> None:
        matrix, bias = (parameter.detach() for parameter in problem.varied.parameters)
        self.size = 1 if counts is None else len(counts)
        # Stored by column, in which layout the update's product is faster.
        self.weights = torch.cat([matrix.T, bias[None]]).repeat_interleave(self.size, dim=1).T
        super().__init__(problem, values, langevin, counts)

    def members(self) -> Tensor:
        by_member = self.weights.view(self.task.width, self.size, -1).transpose(0, 1)
        return torch.cat([by_member[:, :, :-1].flatten(1), by_member[:, :, -1]], dim=1)

    def _take_steps(self) -> Iterator[None]:
        weights, width, size, residual = self.weights, self.task.width, self.batch_size, self.task.residual
        shrink, rate, outputs = self.shrink, -self.lr / size, torch.empty(len(weights), size, device=self.device)
        by_output = outputs.view(width, self.size, size) if self.size > 1 else outputs
        per_step = size * (weights.shape[1] + width + self.size) + (weights.numel() if self.noise else 0)
        for epoch in self._epochs:
            for block in np.array_split(epoch, min(math.ceil(len(epoch) * per_step / BLOCK_VALUES), len(epoch))):
                for x, x_transposed, y, counts, noise in zip(*self._gather(block), strict=True):
                    torch.mm(weights, x_transposed, out=outputs)
                    gradient = residual(by_output, y)
                    if counts is not None:
                        gradient = gradient.mul_(counts).view(-1, size)
                    weights.addmm_(gradient, x, beta=shrink, alpha=rate)
                    if noise is not None:
                        weights.add_(noise)
                    yield

    def _gather(self, block: NDArray[np.int64]) -> tuple[Any, ...]:
        """Everything that the block's steps read, each with the step on its first axis."""
        steps, positions = len(block), block.ravel()
        features, _, targets = self.problem.fold.augmented(positions, self.task)
        rate = self.problem.varied.dropout.rate
        if rate:
            features = functional.dropout(features, rate)
        x = functional.pad(features, (0, 1), value=1.0).view(steps, self.batch_size, -1)
        y = self.task.dense(self.task.encode(targets)).view(steps, self.batch_size, -1).mT.contiguous()
        counts: Any = [None] * steps
        if self.counts is not None:
            counts = self.counts[:, upload(positions, self.device)].view(self.size, steps, -1).transpose(0, 1).float()
        noise: Any = [None] * steps
        if self.noise:
            noise = torch.empty(steps, *self.weights.T.shape, device=self.device).normal_(std=self.noise).mT
        return x, x.mT, y[:, :, None] if self.size > 1 else y, counts, noise

    def _probe_loss(self) -> float:
        features, _, targets = self._probe
        outputs = (self.weights @ functional.pad(features, (0, 1), value=1.0).T).view(self.task.width, -1).T
        encoded = torch.cat([self.task.encode(targets)] * self.size)
        return float(self.task.nll(outputs, encoded).view(self.size, -1).mean(1).max())


class AutogradDescent(Descent):
    """The same steps for any layers, on one member, which lives in the module itself."""

    def members(self) -> Tensor:
        return self.problem.varied.flat()[None]

    def _take_steps(self) -> Iterator[None]:
        varied = self.problem.varied
        for epoch in self._epochs:
            for positions in self.problem.fold.training.reading_ahead(epoch):
                values, inputs, targets, changes = self.problem.fold.augmented_with_changes(positions, self.task)
                varied.dropout.training = True
                losses = self.task.nll(varied.module(values, inputs, changes), self.task.encode(targets))
                varied.dropout.training = False
                if self.counts is not None:
                    losses = losses * self.counts[0, upload(positions, self.device)]
                gradients = torch.autograd.grad(losses.mean(), varied.parameters, materialize_grads=True)
                with torch.no_grad():
                    for parameter, gradient in zip(varied.parameters, gradients, strict=True):
                        parameter.mul_(self.shrink).sub_(gradient, alpha=self.lr)
                        if self.noise:
                            parameter.add_(torch.randn_like(parameter), alpha=self.noise)
                yield

    @torch.no_grad()
    def _probe_loss(self) -> float:
        values, inputs, targets = self._probe
        return float(self.task.nll(self.problem.varied.module(values, inputs), self.task.encode(targets)).mean())


def with_absolute_rate(problem: Problem, values: Mapping[str, Any]) -> dict[str, Any]:
    """`lr: auto` is `relative_lr` over the curvature of the loss and the prior. Steps diverge from about 2 of it on."""
    if values.get("lr") != "auto" or "relative_lr" not in values:
        return dict(values)
    rows = len(problem.fold.training)
    curvature = largest_curvature(problem, min(values["batch_size"], rows)) + 1 / (rows * values["prior_variance"])
    return {**values, "lr": values["relative_lr"] / curvature}


def descent(
    problem: Problem, values: Mapping[str, Any], langevin: bool = False, counts: Tensor | None = None
) -> Descent:
    return (LastLayerDescent if problem.varied.last_layer else AutogradDescent)(problem, values, langevin, counts)
