import math

import pytest
import torch
from torch.distributions import MultivariateNormal, Normal, kl_divergence

from tests.support.bench import Bench
from trainables.errors import TrainingError
from trainables.outputs import gp, processes
from trainables.stages.learning import start_fit
from trainables.tasks import Regression

ROWS = 40


def process(kind, kernel="rbf", beta=1.0):
    torch.manual_seed(0)
    output = kind(3, Regression(2), {"inducing_points": 6, "kernel": kernel, "beta": beta}, ROWS)
    latent, y = torch.randn(ROWS, 3), torch.randn(ROWS, 2)
    with torch.no_grad():
        for parameter in output.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return output, latent, y


@pytest.mark.parametrize(("kernel", "beta"), [("rbf", 1.0), ("matern32", 0.3)])
@pytest.mark.parametrize("kind", [gp.Svgp, gp.Ppgp])
def test_the_loss_is_the_papers_equation(kind, kernel, beta):
    """Equations 1 and 2 of Wu et al., in their own unwhitened terms."""
    output, h, y = process(kind, kernel, beta)
    output, h, y = output.double(), h.double(), y.double()
    model, total = output.processes, 0
    whitened = model.variational_strategy._variational_distribution
    for t in range(2):

        def k(a, b, t=t):
            r = torch.cdist(a, b) / model.kernel.base_kernel.lengthscale[t]
            shape = torch.exp(-(r**2) / 2) if kernel == "rbf" else (1 + math.sqrt(3) * r) * torch.exp(-math.sqrt(3) * r)
            return model.kernel.outputscale[t] * shape

        z = model.variational_strategy.inducing_points[t]
        k_uu, k_i = k(z, z) + processes.JITTER * torch.eye(6), k(z, h)
        root = torch.linalg.cholesky(k_uu)
        m, s_root = root @ whitened.variational_mean[t], root @ whitened.chol_variational_covar[t].tril()
        s, a = s_root @ s_root.T, torch.linalg.solve(k_uu, k_i)
        mu = model.mean.constant[t] + a.T @ m
        variance = k(h, h).diag() + processes.JITTER - (k_i * a).sum(0) + (a * (s @ a)).sum(0)
        noise = output.regressor.bound.likelihood.noise[t]
        if kind is gp.Svgp:
            fit = Normal(mu, noise.sqrt()).log_prob(y[:, t]) - variance / (2 * noise)
        else:
            fit = Normal(mu, (noise + variance).sqrt()).log_prob(y[:, t])
        total += fit.sum() - beta * kl_divergence(MultivariateNormal(m, s), MultivariateNormal(0 * m, k_uu))
        assert torch.allclose(output(h).model_variance[:, t], variance)
    assert output.loss(h, y).item() == pytest.approx(-total.item() / ROWS, rel=1e-6)
    halves = output.loss(h[:20], y[:20]) + output.loss(h[20:], y[20:])
    assert halves.item() / 2 == pytest.approx(-total.item() / ROWS, rel=1e-6)


@pytest.mark.parametrize("rows", [1, 4, ROWS])  # GPyTorch has another path for more rows than inducing points
@pytest.mark.parametrize("kernel", ["rbf", *processes.MATERN])
@pytest.mark.parametrize("kind", [gp.Svgp, gp.Ppgp])
def test_the_loss_and_its_gradients_are_gpytorchs(kind, kernel, rows):
    output, h, y = process(kind, kernel, beta=0.3)
    output, h, y = output.double(), h[:rows].double().requires_grad_(), y[:rows].double()
    ours, theirs = output.loss(h, y), -output.regressor.bound(output.processes(h), y.T).sum()
    torch.testing.assert_close(ours, theirs)
    leaves = [h, *output.parameters()]
    torch.testing.assert_close(torch.autograd.grad(ours, leaves), torch.autograd.grad(theirs, leaves))


def test_the_first_prediction_keeps_what_was_learned():
    output, h, y = process(gp.Ppgp)
    before = output.loss(h, y)
    output.eval()(h)
    assert output.train().loss(h, y) == before


def test_inducing_points_start_among_the_features_that_training_sees(tmp_path):
    bench = Bench(tmp_path, "regression")
    learner = start_fit(bench.context(bench.params("ppgp", "small_cnn", batch_size=200)))
    processes = learner.module.output.processes
    points = processes.variational_strategy.inducing_points[0].detach()
    latent = learner.module.train().latent(*next(learner.fold.training.in_order()))
    distances, nearest = torch.cdist(points, latent, compute_mode="donot_use_mm_for_euclid_dist").min(1)
    assert distances.max() < 1e-3
    assert len(set(nearest.tolist())) == len(points)
    assert processes.kernel.base_kernel.lengthscale.item() == pytest.approx(
        torch.pdist(points).median().item(), rel=1e-4
    )


def crowded(outputscale):
    """Nearly equal inducing points under a huge scale: rounding makes their kernel matrix indefinite."""
    torch.manual_seed(0)
    output = gp.Ppgp(3, Regression(1), {"inducing_points": 60, "kernel": "rbf", "beta": 1.0}, 100)
    output.processes.variational_strategy.inducing_points.data *= 0.01
    output.processes.kernel.raw_outputscale.data.fill_(outputscale)
    return output, torch.randn(8, 3), torch.randn(8, 1)


@pytest.mark.filterwarnings("ignore:A not p.d.")
def test_a_cholesky_failure_is_retried_in_float64():
    output, latent, y = crowded(1e5)
    with pytest.raises(gp.NotPSDError):
        output.regressor(latent, y)
    loss = output.loss(latent, y)
    loss.backward()
    assert loss.isfinite()
    assert all(each.dtype == torch.float32 and each.grad.isfinite().all() for each in output.parameters())
    assert output.eval()(latent).mean.isfinite().all()


def test_the_jitter_is_bounded():
    output, latent, y = crowded(1e20)
    with pytest.raises(TrainingError, match="Cholesky"):
        output.loss(latent, y)
