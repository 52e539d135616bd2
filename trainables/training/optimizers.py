"""The optimisers of the training loop, and the schedules of their rates."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

WARM_UP_STEPS = 50  # or a fifth of a shorter fit
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # the coefficients of Jordan et al.
NEWTON_SCHULZ_STEPS = 3
# The update's root mean square, and the share of the weights that decays in a step, both as multiples of the rate.
# At a constant rate the decay keeps the weights from outgrowing their updates. Chosen on bone age and CIFAR-10.
UPDATE_SIZE, DECAY = 0.6, 1.0
MOMENTUM = 0.8


class ParameterGroup(NamedTuple):
    parameters: Iterable[Tensor]
    lr: float
    weight_decay: float = 0.0


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update has singular values near 1 (Jordan et al., 2024), for convolutions' kernels.

    The update's size does not depend on the kernel's shape (Liu et al., 2025), so Adam's rate serves it too.
    The Muons of torch and timm always compute in bfloat16, which many processors emulate very slowly.
    """

    _step_supports_amp_scaling = True  # else float16's scaler would wait for the card, to see whether to skip a step

    def __init__(self, groups: list[dict[str, Any]], precision: torch.dtype) -> None:
        super().__init__(groups, {"momentum": MOMENTUM})
        self.precision = precision

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        overflowed: Tensor | None = getattr(self, "found_inf", None)  # the scaler sets it, and `grad_scale`
        for group in self.param_groups:
            for kernel in (parameter for parameter in group["params"] if parameter.grad is not None):
                state = self.state[kernel]
                if not state:
                    state["momentum"] = torch.zeros_like(kernel)
                if overflowed is None:
                    self._update(kernel, kernel.grad, state["momentum"], group)
                    continue
                moved, momentum = kernel.clone(), state["momentum"].clone()
                self._update(moved, kernel.grad / self.grad_scale, momentum, group)  # type: ignore[attr-defined]
                for kept, new in ((kernel, moved), (state["momentum"], momentum)):
                    kept.copy_(torch.where(overflowed > 0, kept, new))

    def _update(self, kernel: Tensor, gradient: Tensor, momentum: Tensor, group: dict[str, Any]) -> None:
        """All three are changed in place."""
        gradient.add_(kernel, alpha=group["weight_decay"])
        momentum.lerp_(gradient, 1 - group["momentum"])
        ahead = gradient.lerp_(momentum, group["momentum"]).movedim(1, -1)  # as channels-last memory lies
        matrix = ahead.reshape(len(kernel), -1)
        update = orthogonalised(matrix.to(self.precision)).reshape(ahead.shape).movedim(-1, 1)
        step = group["lr"] * UPDATE_SIZE * math.sqrt(max(matrix.shape))
        kernel.mul_(1 - group["lr"] * DECAY).sub_(update, alpha=step)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Roughly U V^T, for the matrix U S V^T."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def make_optimizers(groups: Iterable[ParameterGroup], name: str, precision: torch.dtype) -> list[torch.optim.Optimizer]:
    """Under "muon", Adam takes all but the kernels. A dense layer's step would cost more than its whole batch."""
    usual: list[dict[str, Any]] = []
    for_muon: list[dict[str, Any]] = []
    for group in groups:
        kernels: list[Tensor] = []
        others: list[Tensor] = []
        for parameter in group.parameters:
            if parameter.requires_grad:
                (kernels if name == "muon" and _mixes_channels(parameter) else others).append(parameter)
        rates = {"lr": group.lr, "weight_decay": group.weight_decay}
        if others:
            usual.append({"params": others, **rates})
        if kernels:
            for_muon.append({"params": kernels, **rates})

    if name == "sgd":
        sgd = torch.optim.SGD(usual, momentum=0.9, nesterov=True, fused=True)
        # The fused step leaves its momentum uninitialised if the first one is skipped, as float16 often does.
        for parameter in (parameter for group in sgd.param_groups for parameter in group["params"]):
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return [sgd]
    adam = torch.optim.Adam(usual, fused=True)
    if not for_muon:
        return [adam]
    return [adam, Muon(for_muon, precision if precision == torch.bfloat16 else torch.float32)]


def _mixes_channels(parameter: Tensor) -> bool:
    """A convolution's kernel, unless it is depthwise or reads the image's own few channels."""
    return parameter.ndim >= 4 and min(parameter.shape[:2]) > 3


def rate_factor(schedule: str, epoch: int, step: int, steps: int, epochs: int, time_used: float = 0.0) -> float:
    """The learning rate as a share of its peak, at one of an epoch's `steps`. Both count from 0.

    A schedule that has an end follows the share of the time that is used, if that is ahead of the steps.
    """
    done = min(max((epoch + step / steps) / epochs, time_used), 1.0)
    if schedule == "constant":
        return 1.0
    if schedule == "warm_up":
        return min((epoch * steps + step + 1) / min(WARM_UP_STEPS, epochs * steps / 5), 1.0)
    if schedule == "decay":
        return min(max((epoch * steps + step + 1) / WARM_UP_STEPS, 10 * done), 1.0) * (1 - done)
    if schedule == "halving":
        return 0.5 ** (epoch // 20)
    if done < 0.3:  # one cycle, with the shape of torch's OneCycleLR
        return 0.04 + 0.96 * (1 - math.cos(math.pi * done / 0.3)) / 2
    return (1 + math.cos(math.pi * (done - 0.3) / 0.7)) / 2
