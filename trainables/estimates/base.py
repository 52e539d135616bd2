"""The hook for a kind of prediction.

Validation, `study predict`, `module()` and ONNX graphs all run this code. So it uses only operations that ONNX has in
float64, and never reads the number of rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from analysis.predictions import Prediction

# Gives the members' raw outputs for one batch, in chunks of (members, rows, outputs). It may be called twice.
Members = Callable[[], Iterable[Tensor]]


def to_numpy(tensor: Tensor) -> NDArray[np.float64]:
    return tensor.detach().double().cpu().numpy()


def constant(values: Any, like: Tensor) -> Tensor:
    """Numbers as a tensor of another's type and device. ONNX would round a bare Python float to float32."""
    return torch.tensor(values, dtype=like.dtype, device=like.device)


def variance_over_members(values: Tensor) -> Tensor:
    """Along the first axis."""
    return (values - values.mean(0)).square().mean(0)


def add_in_logs(total: Tensor | None, more: Tensor) -> Tensor:
    """log(exp(total) + exp(more)), for a sum that may not have begun."""
    return more if total is None else torch.stack([total, more]).logsumexp(0)


class Estimate(ABC):
    """What a model says of a batch. A subclass is a dataclass of float64 tensors, each with a row for each example."""

    meanings: ClassVar[dict[str, str]]

    @classmethod
    @abstractmethod
    def mixed(cls, estimates: Sequence[Self]) -> Self:
        """The equal mixture of whole models, such as the folds'. Their disagreement adds to their own spread."""

    def for_blend(self) -> "Estimate":
        """In the form that all methods have in common."""
        return self

    @abstractmethod
    def point(self) -> Tensor:
        """The means, log probabilities or log odds."""

    def explained(self) -> dict[str, str]:
        """The meanings of the entries of `answer`, in their order."""
        return self.meanings

    def with_constants(self, constants: Sequence[float]) -> Self:
        """With what `Task.fit_constants` found on validation rows."""
        return self

    @abstractmethod
    def softened(self, factors: Sequence[float]) -> Self:
        """Calibrated: less confident where a factor is above 1."""

    def moved(self, scale: Tensor, shift: Tensor | float = 0.0) -> Self:
        """The estimate of `scale` times the target, plus `shift`."""
        raise NotImplementedError(f"a {type(self).__name__} has no unit")

    @abstractmethod
    def confidence(self, function: str) -> Tensor:
        """(rows,): what ranks the rows, the most confident highest."""

    def may_be(self, positive: int, least_odds: float) -> Tensor:
        """(rows,): whether a class reaches these log odds although another is likelier."""
        raise NotImplementedError(f"a {type(self).__name__} has no positive class")

    @abstractmethod
    def answer(self, conformal: float | Sequence[float], confidence_function: str) -> dict[str, Tensor]:
        """What a user is told. `conformal` is the largest nonconformity that an interval or a set includes."""

    def stored_maps(self) -> Sequence[NDArray[Any]]:
        """Each row's, if it has a value for every pixel. They are too large to be kept for a whole split."""
        return ()

    def without_maps(self) -> Self:
        return self

    @abstractmethod
    def to_prediction(self) -> Prediction:
        """The same in NumPy, as a run stores and scores it."""

    @classmethod
    @abstractmethod
    def of_prediction(cls, prediction: Any) -> Self:
        """The inverse of `to_prediction`."""

    @classmethod
    def joined(cls, estimates: Sequence[Self], join: Callable[[list[Tensor]], Tensor] = torch.cat) -> Self:
        """Batches one after the other, or with `torch.stack`, models along a new first axis."""
        return cls(*(join([getattr(estimate, name) for estimate in estimates]) for name in vars(estimates[0])))

    def to(self, device: torch.device) -> Self:
        return type(self)(*(values.to(device) for values in vars(self).values()))
