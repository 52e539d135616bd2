"""Independent sparse Gaussian processes on latent vectors, which the GP outputs share."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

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

    def terms(self, latent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The means and variances, (targets, rows), and each target's KL(q(u) || p(u)).

        GPyTorch gives the same through lazy operators, which cost more than the arithmetic at these sizes.
        """
        points, posterior = (
            self.variational_strategy.inducing_points,
            self.variational_strategy._variational_distribution,
        )
        centre, root = posterior.variational_mean, posterior.chol_variational_covar.tril()
        among = self.kernel.forward(points, points) + JITTER * torch.eye(points.shape[1], device=points.device)
        between = self.kernel.forward(points, latent.expand(len(points), -1, -1))
        factor = psd_safe_cholesky(among.double())
        whitened = torch.linalg.solve_triangular(factor, between.double(), upper=False).to(latent.dtype)
        mean = self.mean.constant[:, None] + (centre[:, :, None] * whitened).sum(1)
        change = (root.mT @ whitened).square().sum(1) - whitened.square().sum(1)
        variance = (self.kernel.outputscale[:, None] + JITTER + change).clamp_min(LEAST_VARIANCE)
        divergence = root.square().sum(2) + centre.square() - 1 - root.diagonal(dim1=1, dim2=2).square().log()
        return mean, variance, divergence.sum(1) / 2
