"""Sparse variational Gaussian processes on the latent vectors: one model with the two objectives of Wu et al."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from search_spaces.catalogue import Count, Positive, Setting
from search_spaces.distributions import Choice, Range
from search_spaces.tasks import WHOLE_IMAGE_TASKS
from trainables.distributions import Gaussian
from trainables.errors import TrainingError
from trainables.extension.registry import register
from trainables.outputs.base import Output
from trainables.outputs.gp_classifier import GpClassifier
from trainables.outputs.processes import FrozenProcesses, Processes
from trainables.tasks import Task

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of its own use of torch.jit
    import gpytorch
    from linear_operator.utils.errors import NanError, NotPSDError
    from linear_operator.utils.warnings import NumericalWarning

RETRY_JITTER = 1e-4  # added in float64, times 1, 10 and 100


class _Regressor(nn.Module):
    """Gives the loss or the moments from one `forward`, so that either can be redone in float64."""

    def __init__(self, objective: Any, width: int, features: int, settings: Mapping[str, Any], rows: int) -> None:
        super().__init__()
        processes = Processes(width, min(settings["inducing_points"], rows), features, settings["kernel"])
        likelihood = gpytorch.likelihoods.GaussianLikelihood(batch_shape=torch.Size([width]))
        self.bound = objective(likelihood, processes, num_data=rows, beta=settings["beta"])

    def forward(self, latent: Tensor, targets: Tensor | None) -> Any:
        if targets is not None:
            return self._loss(latent, targets)
        posterior = self.bound.model(latent)
        mean = posterior.mean.T
        return Gaussian(mean, posterior.variance.T, self.bound.likelihood.noise.T.expand_as(mean))

    def _loss(self, latent: Tensor, targets: Tensor) -> Tensor:
        """Minus `self.bound`, written out."""
        mean, variance, divergence = self.bound.model.terms(latent)
        error, spread = (targets.T - mean).square(), self.bound.likelihood.noise
        if isinstance(self.bound, gpytorch.mlls.PredictiveLogLikelihood):
            spread = spread + variance
        else:
            error = error + variance
        nll = (error / spread + (2 * math.pi * spread).log()).mean(1) / 2
        return (nll + divergence * (self.bound.beta / self.bound.num_data)).sum()


class _FrozenRegressor(nn.Module):
    noise: Tensor

    def __init__(self, trained: _Regressor) -> None:
        super().__init__()
        self.processes = FrozenProcesses(trained.bound.model)
        self.register_buffer("noise", trained.bound.likelihood.noise.detach().T.contiguous())

    def forward(self, latent: Tensor, targets: None) -> Gaussian:
        mean, variance, _ = self.processes.terms(latent)
        return Gaussian(mean.T, variance.T, self.noise.expand_as(mean.T))


class SparseGp(Output):
    objective: ClassVar[Any]
    learns_noise = bounds_spread = True
    settings = {  # noqa: RUF012
        # The noise and the variational covariance start far from where they end, and need larger steps.
        "head_lr": Setting(Positive, 0.05, Range(5e-3, 0.3, log=True)),
        "inducing_points": Setting(Count, 128, Choice((64, 128, 256))),
        "kernel": Setting(Literal["rbf", "matern12", "matern32", "matern52"], "rbf"),
        "beta": Setting(Positive, 1.0, Range(0.05, 1.0, log=True)),
    }

    def __init__(self, features: int, task: Task, settings: Mapping[str, Any], rows: int) -> None:
        super().__init__(features, task, settings, rows)
        self.regressor: Any = _Regressor(self.objective, task.width, features, settings, rows)

    @property
    def processes(self) -> Any:
        return self.regressor.bound.model

    def prepare(self, sample: Callable[[int], Tensor]) -> None:
        self.processes.start_at(sample)

    def freeze(self) -> None:
        self.regressor = _FrozenRegressor(self.regressor)

    def forward(self, latent: Tensor) -> Gaussian:
        return self._with_retry(latent, None)

    def loss(self, latent: Tensor, targets: Tensor) -> Tensor:
        """Minus equation 1 or 2, divided by the number of training rows and summed over targets."""
        return self._with_retry(latent, targets)

    def _with_retry(self, latent: Tensor, targets: Tensor | None) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NumericalWarning)
            try:
                return self.regressor(latent, targets)
            except NanError:
                raise TrainingError("the GP's kernel matrix is not finite; try a lower rate") from None
            except NotPSDError:
                return self._in_float64(latent, targets)

    def _in_float64(self, latent: Tensor, targets: Tensor | None) -> Any:
        """The same step on float64 views of the parameters, so gradients and the optimiser stay as they are."""
        doubled = {name: parameter.double() for name, parameter in self.regressor.named_parameters()}
        arguments = (latent.double(), None if targets is None else targets.double())
        strategy = self.processes.variational_strategy
        strategy._clear_cache()
        try:
            with gpytorch.settings.cholesky_jitter(double_value=RETRY_JITTER), gpytorch.settings.cholesky_max_tries(3):
                result = torch.func.functional_call(self.regressor, doubled, arguments)
        except (NotPSDError, NanError):
            raise TrainingError(
                f"the Cholesky factorisation failed, also in float64 with jitter up to {100 * RETRY_JITTER:g}; "
                "try fewer inducing points or a lower rate"
            ) from None
        finally:
            strategy._clear_cache()
        return result.float() if targets is not None else Gaussian(*(part.float() for part in result))


@register("output", "svgp")
class Svgp(SparseGp):
    """sum_i [log N(y_i | mu_i, noise) - var_i / (2 noise)] - beta KL(q(u) || p(u))."""

    objective = gpytorch.mlls.VariationalELBO
    tasks = WHOLE_IMAGE_TASKS

    @classmethod
    def for_task(cls, task: Task) -> type[Output]:
        return GpClassifier if task.gives_logits else cls


@register("output", "ppgp")
class Ppgp(SparseGp):
    """sum_i log N(y_i | mu_i, noise + var_i) - beta KL(q(u) || p(u))."""

    objective = gpytorch.mlls.PredictiveLogLikelihood
