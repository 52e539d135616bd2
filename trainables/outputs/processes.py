"""Independent sparse Gaussian processes on latent vectors, which the GP outputs share."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from trainables.distances import squared_distances

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of its own use of torch.jit
    import gpytorch
    from linear_operator.utils.cholesky import psd_safe_cholesky


JITTER = 1e-4  # always on the diagonal, in float32 and float64 alike
LEAST_VARIANCE = 1e-6  # GPyTorch's own floor in float32
MATERN = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}


class Processes(gpytorch.models.ApproximateGP):
    """Independent whitened GPs, one for each target, as one batch."""

    def __init__(self, targets: int, inducing_points: int, features: int, kernel: str) -> None:
        batch = torch.Size([targets])
        posterior = gpytorch.variational.CholeskyVariationalDistribution(inducing_points, batch_shape=batch)
        points = torch.randn(targets, inducing_points, features)
        super().__init__(gpytorch.variational.VariationalStrategy(self, points, posterior, jitter_val=JITTER))
        self.mean = gpytorch.means.ConstantMean(batch_shape=batch)
        if kernel == "rbf":
            base = gpytorch.kernels.RBFKernel(batch_shape=batch)
        else:
            base = gpytorch.kernels.MaternKernel(MATERN[kernel], batch_shape=batch)
        self.kernel = gpytorch.kernels.ScaleKernel(base, batch_shape=batch)
        # Left to GPyTorch, this would happen at the first prediction, and undo the training before it.
        posterior.initialize_variational_distribution(self.variational_strategy.prior_distribution)
        self.variational_strategy.variational_params_initialized.fill_(1)

    def forward(self, latent: Tensor) -> Any:
        return gpytorch.distributions.MultivariateNormal(self.mean(latent), self.kernel(latent))

    def start_at(self, sample: Callable[[int], Tensor]) -> None:
        """Inducing points start at images' latent vectors, and the lengthscale at their median distance."""
        points = self.variational_strategy.inducing_points
        latent = sample(points.shape[1])
        points.copy_(latent)
        distances = torch.pdist(latent)
        distances = distances[distances > 1e-6]
        if len(distances):
            self.kernel.base_kernel.lengthscale = distances.median()

    def factor(self) -> Tensor:
        """The Cholesky factor of the kernel matrix of the inducing points, in float64."""
        points = self.variational_strategy.inducing_points
        among = self.kernel.forward(points, points) + JITTER * torch.eye(points.shape[1], device=points.device)
        return psd_safe_cholesky(among.double())

    def terms(self, latent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The means and variances, (targets, rows), and each target's KL(q(u) || p(u)).

        GPyTorch gives the same through lazy operators, which cost more than the arithmetic at these sizes.
        """
        points, posterior = (
            self.variational_strategy.inducing_points,
            self.variational_strategy._variational_distribution,
        )
        centre, root = posterior.variational_mean, posterior.chol_variational_covar.tril()
        between = self.kernel.forward(points, latent.expand(len(points), -1, -1))
        whitened = torch.linalg.solve_triangular(self.factor(), between.double(), upper=False).to(latent.dtype)
        mean = self.mean.constant[:, None] + (centre[:, :, None] * whitened).sum(1)
        change = (root.mT @ whitened).square().sum(1) - whitened.square().sum(1)
        variance = (self.kernel.outputscale[:, None] + JITTER + change).clamp_min(LEAST_VARIANCE)
        divergence = root.square().sum(2) + centre.square() - 1 - root.diagonal(dim1=1, dim2=2).square().log()
        return mean, variance, divergence.sum(1) / 2


class FrozenProcesses(nn.Module):
    """Trained `Processes` as plain arithmetic in float64, with the factorisation done beforehand."""

    points: Tensor
    lengthscale: Tensor
    outputscale: Tensor
    constant: Tensor
    whitening: Tensor
    centre: Tensor
    root: Tensor

    @torch.no_grad()
    def __init__(self, trained: Processes) -> None:
        super().__init__()
        posterior, kernel = trained.variational_strategy._variational_distribution, trained.kernel
        self.smoothness = getattr(kernel.base_kernel, "nu", None)  # of a Matern kernel
        values = {
            "points": trained.variational_strategy.inducing_points,
            "lengthscale": kernel.base_kernel.lengthscale,
            "outputscale": kernel.outputscale[:, None],
            "constant": trained.mean.constant[:, None],
            "whitening": trained.factor().inverse(),
            "centre": posterior.variational_mean[:, :, None],
            "root": posterior.chol_variational_covar.tril(),
        }
        for name, value in values.items():
            self.register_buffer(name, value.double().contiguous())

    def _correlation(self, squared: Tensor) -> Tensor:
        if self.smoothness is None:
            return (-squared / 2).exp()
        distance = math.sqrt(2 * self.smoothness) * squared.sqrt()
        polynomial = 1 + distance * float(self.smoothness > 1) + distance.square() * (float(self.smoothness > 2) / 3)
        return polynomial * (-distance).exp()

    def terms(self, latent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As `Processes.terms`, with a KL of 0."""
        squared = squared_distances(self.points, latent.double()[None]) / self.lengthscale.square()
        whitened = self.whitening @ (self.outputscale[:, :, None] * self._correlation(squared))
        mean = self.constant + (self.centre * whitened).sum(1)
        change = (self.root.mT @ whitened).square().sum(1) - whitened.square().sum(1)
        variance = (self.outputscale + JITTER + change).clamp(min=LEAST_VARIANCE)
        return mean.to(latent.dtype), variance.to(latent.dtype), latent.new_zeros(1)
