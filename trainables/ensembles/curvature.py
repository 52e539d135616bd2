"""How sharply the loss bends around the trained weights, which sets the rates at which steps stay stable."""

import numpy as np
import torch
from torch import Tensor

from trainables.ensembles.base import Problem

ITERATIONS = 8
ROWS, WHOLE_NETWORK_ROWS = 2048, 64
NUDGE = 1e-2  # the length of the change in the weights whose effect stands for a derivative


def largest_curvature(problem: Problem, batch_size: int) -> float:
    """An estimate of the mean loss's largest Gauss-Newton eigenvalue, for the weights that vary.

    It is the largest eigenvalue of J^T J / rows, for the Jacobian J of the outputs, times the loss's mean curvature in
    the outputs. A classifier that is sure of its training rows has next to none of that, and yet one doubtful row of a
    batch has some. So it counts as at least 1 / batch_size.
    """
    varied, training = problem.varied, problem.fold.training
    rows = min(len(training), ROWS if problem.varied.is_tail else WHOLE_NETWORK_ROWS)
    positions = np.linspace(0, len(training) - 1, rows).astype(np.int64)
    with torch.random.fork_rng([training.device] if training.device.type == "cuda" else []):
        torch.manual_seed(problem.seed)
        values, inputs, _, changes = problem.fold.augmented_with_changes(positions, varied.task)
        direction = [torch.randn_like(parameter) for parameter in varied.parameters]
    names = {id(parameter): name for name, parameter in varied.module.named_parameters()}
    outputs, eigenvalue = varied.module(values, inputs, changes), 0.0
    for _ in range(ITERATIONS):
        step = NUDGE / max(_length(direction), 1e-30)
        with torch.no_grad():
            nudged = {names[id(own)]: own + step * part for own, part in zip(varied.parameters, direction, strict=True)}
            slope = (torch.func.functional_call(varied.module, nudged, (values, inputs, changes)) - outputs) / NUDGE
        direction = list(
            torch.autograd.grad(outputs, varied.parameters, slope / rows, retain_graph=True, materialize_grads=True)
        )
        eigenvalue = _length(direction)
    diagonal, outer = varied.task.curvature(outputs.detach())
    return eigenvalue * max(float((diagonal - outer.square()).amax(1).mean()), 1 / batch_size)


def _length(parts: list[Tensor]) -> float:
    return float(torch.stack([part.norm() for part in parts]).norm())
