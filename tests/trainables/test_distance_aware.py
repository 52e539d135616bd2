"""The GP classifier, SNGP, SWAG and the distance from the classes, each against an independent answer."""

import gpytorch
import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

from tests.support.bench import Bench
from trainables.ensembles import swag
from trainables.models.distance import ClassDistance
from trainables.outputs.gp_classifier import GpClassifier
from trainables.outputs.sngp import Sngp
from trainables.stages.learning import start_fit
from trainables.tasks import TASKS
from trainables.training.loop import train
from trainables.training.monitor import Monitor


@pytest.mark.parametrize("classes", [3, 12])
def test_the_gp_classifiers_loss_and_probabilities_are_gpytorchs(monkeypatch, classes):
    monkeypatch.setattr("trainables.outputs.gp_classifier.TRAINING_DRAWS", 4000)
    monkeypatch.setattr(GpClassifier, "draws", 4000)
    torch.manual_seed(0)
    latent, y = torch.randn(20, 4), torch.randint(classes, (20,))
    output = GpClassifier(4, TASKS["classification"](classes), {"inducing_points": 8, "kernel": "rbf", "beta": 0.5}, 50)
    with torch.no_grad(), gpytorch.settings.num_likelihood_samples(4000):
        output.prepare(lambda count: latent[:count])
        for parameter in output.processes.variational_strategy._variational_distribution.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
        posterior = gpytorch.distributions.MultitaskMultivariateNormal.from_batch_mvn(output.processes(latent))
        kl = output.processes.variational_strategy.kl_divergence().sum()
        expected = -output.likelihood.expected_log_prob(y, posterior).mean() + 0.5 * kl / 50
        assert output.loss(latent, y).item() == pytest.approx(expected.item(), rel=0.02)
        found = torch.cat(list(output.sample(latent))).softmax(-1).mean(0)
        torch.testing.assert_close(found, output.likelihood(posterior).probs.mean(0), atol=0.035, rtol=0)


def test_sngps_variance_is_an_exact_gps_and_grows_away_from_the_data():
    torch.manual_seed(0)
    settings = {"random_features": 2000, "spectral_bound": 6, "prior_variance": 2.0}
    output, seen = Sngp(2, TASKS["regression"](1), settings, 60), torch.randn(60, 2)
    asked = torch.tensor([[0.0, 0], [1, 1], [3, 0], [9, 9]])
    with torch.no_grad():
        output.prepare(lambda count: seen)
        output.finish(seen.split(25))
        found = torch.cat(list(output.sample(asked))).std(0, correction=0)[:, 0]
    kernel = ConstantKernel(2.0) * RBF(float(torch.pdist(seen).median()))
    exact = GaussianProcessRegressor(kernel, alpha=1.0, optimizer=None).fit(seen, np.zeros(60))
    np.testing.assert_allclose(found, exact.predict(asked, return_std=True)[1], rtol=0.06)
    assert found[-1] > 5 * found[0]


def test_sngp_holds_every_layer_to_its_spectral_bound(tmp_path):
    def largest_norms(bound):
        bench = Bench(tmp_path, "regression")
        torch.manual_seed(0)
        learner = start_fit(bench.context(bench.params("sngp", "small_cnn", lr=1e-2, epochs=3, spectral_bound=bound)))
        layers = [each.detach() for each in learner.body if each.ndim > 1]
        limits = [torch.linalg.matrix_norm(each.flatten(1), 2).clamp(min=1) for each in layers]
        train(learner, 0, Monitor())
        return max(
            torch.linalg.matrix_norm(each.flatten(1), 2) / limit for each, limit in zip(layers, limits, strict=True)
        )

    assert largest_norms(1.0) < 1.2 < 1.6 < largest_norms(100.0)  # the power method lags a little


def test_swags_draws_have_the_mean_and_covariance_of_the_paper():
    torch.manual_seed(0)
    iterates = (torch.randn(12, 3) @ torch.randn(3, 3) + 5).numpy()
    drawn = torch.stack(list(swag.draws(torch.tensor(iterates), rank=4, samples=20_000))).numpy()
    deviations = (iterates - iterates.cumsum(0) / np.arange(1, 13)[:, None])[-4:]
    expected = (np.diag(iterates.var(0)) + deviations.T @ deviations / 3) / 2
    np.testing.assert_allclose(drawn.mean(0), iterates.mean(0), atol=0.05)
    np.testing.assert_allclose(np.cov(drawn.T), expected, atol=0.04 * expected.max())


def test_the_distance_is_scipys_mahalanobis_from_the_nearest_class():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=300)
    latent, asked = rng.normal(size=(300, 4)) * [1, 2, 3, 1] + 4 * np.eye(4)[y], 3 * rng.normal(size=(10, 4))
    distance = ClassDistance(4, 3)
    distance.fit(torch.tensor(latent), torch.eye(3)[y])
    means = np.array([latent[y == each].mean(0) for each in range(3)])
    expected = cdist(asked, means, "mahalanobis", VI=np.linalg.inv(np.cov((latent - means[y]).T, ddof=0))).min(1)
    np.testing.assert_allclose(distance(torch.tensor(asked).float()), expected, rtol=5e-3)
