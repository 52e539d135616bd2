import copy

import numpy as np
import psutil
import pytest
import torch
from scipy import special

from search_spaces.augmentation import Augment
from search_spaces.geometry import Geometry, Inputs
from trainables.configs import ModelConfig
from trainables.data.batches import Batches, Rows
from trainables.data.fold import Fold
from trainables.ensembles import bootstrap, chains, laplace
from trainables.ensembles.base import Problem
from trainables.ensembles.descent import descent, epochs_of_batches
from trainables.errors import TrainingError
from trainables.models.network import Network
from trainables.models.stochastic_layers import StochasticLayers
from trainables.tasks import Classification
from trainables.training.monitor import Monitor

NOISE = 0.25


def problem(task, rows, features=2, width=1, layers="1"):
    """A linear model on random features. With no hidden layer, "all" is the same layer through autograd."""
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    x = (rng.normal(size=(rows, features)) @ (np.eye(features) + 0.3 / features)).astype(np.float32)
    signal = x @ rng.normal(size=(features, width)) + rng.normal(0, 0.5, (rows, width))
    y = signal.argmax(axis=1) if task == "classification" else signal
    network = Network(
        ModelConfig(task, width, Geometry("vector", features), 0, rows, "features", "none", "linear", {"hidden": []})
    )
    network.task.assume_noise([NOISE] * width)
    batches = Batches(Rows(x, np.arange(rows), Inputs.of(np.empty((rows, 0))), y), torch.device("cpu"))
    return Problem(StochasticLayers(network, layers), Fold(batches, batches, Augment()), 0, Monitor(), iter(())), x, y


def posterior(x, y, prior_variance):
    design = np.c_[x, np.ones(len(x))]
    covariance = np.linalg.inv(design.T @ design / NOISE + np.eye(design.shape[1]) / prior_variance)
    return covariance @ design.T @ y[:, 0] / NOISE, covariance


def assert_draws_match(draws, mean, covariance, tolerance):
    white = (draws - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert np.abs(white.mean(axis=0)).max() < tolerance
    assert np.abs(np.cov(white.T) - np.eye(len(mean))).max() < tolerance


@pytest.mark.parametrize(("rows", "layers", "samples"), [(20, "1", 3000), (200, "1", 3000), (20, "all", 1000)])
def test_sgld_samples_a_posterior_that_is_known_in_closed_form(rows, layers, samples):
    own, x, y = problem("regression", rows, layers=layers)
    values = {
        "lr": 0.01,
        "batch_size": rows,
        "prior_variance": 0.05,
        "samples": samples,
        "thinning": 20,
        "burn_in": 500,
    }
    draws = torch.cat(list(chains.Sgld(values).members(own))).numpy()
    assert_draws_match(draws, *posterior(x, y, 0.05), tolerance=7 / np.sqrt(samples))


def plain_loop(own, x, y, steps, weights=None):
    layer = copy.deepcopy(
        own.varied.module.layers[0].dense if hasattr(own.varied.module, "layers") else own.varied.module.output.dense
    )
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.02, weight_decay=1 / (len(x) * 0.5))
    batches = epochs_of_batches(len(x), 8, own.seed)
    for rows in np.concatenate([next(batches) for _ in range(4)])[:steps]:
        outputs, targets = layer(torch.tensor(x[rows])), torch.tensor(y[rows])
        if y.ndim == 1:
            losses = torch.nn.functional.cross_entropy(outputs, targets, reduction="none")
        else:
            losses = ((outputs - targets) ** 2).sum(1) / (2 * NOISE)
        optimizer.zero_grad()
        (losses if weights is None else losses * weights[rows]).mean().backward()
        optimizer.step()
    return torch.cat([layer.weight.flatten(), layer.bias]).detach()


@pytest.mark.parametrize("layers", ["1", "all"])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_chains_and_the_bootstrap_give_what_a_plain_autograd_loop_gives(task, layers):
    values = {
        "lr": 0.02,
        "batch_size": 8,
        "prior_variance": 0.5,
        "samples": 3,
        "thinning": 7,
        "burn_in": 0,
        "epochs": 2,
    }
    own, x, y = problem(task, 50, 5, 3, layers)
    expected = torch.stack([plain_loop(own, x, y, steps) for steps in (7, 14, 21)])
    torch.testing.assert_close(torch.cat(list(chains.Sgd(values).members(own))), expected)
    own, x, y = problem(task, 50, 5, 3, layers)
    counts = bootstrap.resample_counts(50, range(3), own.seed)
    assert counts.sum(1).tolist() == [50] * 3
    expected = torch.stack([plain_loop(own, x, y, 12, each) for each in counts])
    chunks = list(bootstrap.Bootstrap(values).members(own))
    assert len(chunks) == (1 if layers == "1" else 3)
    torch.testing.assert_close(torch.cat(chunks), expected)


def test_a_chain_that_diverges_says_so():
    with pytest.raises(TrainingError, match="diverged"):
        descent(problem("regression", 50)[0], {"lr": 5.0, "batch_size": 8, "prior_variance": 0.5}).run(5)


@pytest.mark.parametrize("full_weights", [1000, 0])
def test_laplace_has_the_exact_covariance_for_regression(monkeypatch, full_weights):
    monkeypatch.setattr(laplace, "FULL_WEIGHTS", full_weights)
    own, x, y = problem("regression", 30)
    draws = torch.cat(list(laplace.Laplace({"prior_variance": 0.05, "samples": 20000}).members(own))).numpy()
    assert_draws_match(draws, own.varied.flat().numpy(), posterior(x, y, 0.05)[1], tolerance=0.04)


def test_laplace_inverts_autograds_hessian_for_classes():
    own, x, y = problem("classification", 30, 2, 3)

    def loss(flat):
        logits = torch.tensor(x) @ flat[:6].view(3, 2).T + flat[6:]
        return torch.nn.functional.cross_entropy(logits, torch.tensor(y), reduction="sum") + (flat**2).sum() / (2 * 0.5)

    covariance = torch.autograd.functional.hessian(loss, own.varied.flat()).inverse().numpy()
    draws = torch.cat(list(laplace.Laplace({"prior_variance": 0.5, "samples": 20000}).members(own))).numpy()
    assert_draws_match(draws, own.varied.flat().numpy(), covariance, tolerance=0.04)


def test_confidences_follow_their_definitions_in_any_chunks():
    logits = torch.randn(7, 20, 4, generator=torch.Generator().manual_seed(0))
    found = Classification(4).summarise(lambda: logits.split(3)).to_prediction()
    p = special.softmax(logits.double().numpy(), axis=2)
    predicted = p.mean(axis=0).argmax(axis=1)
    votes = (p.argmax(axis=2)[:, :, None] == np.arange(4)).mean(axis=0)
    assert np.exp(found.log_probabilities) == pytest.approx(p.mean(axis=0))
    assert found.confidence_sr == pytest.approx(-np.log(1 - p.mean(axis=0).max(axis=1)))
    assert found.confidence_std == pytest.approx(-p[:, np.arange(20), predicted].std(axis=0))
    assert found.confidence_entropy == pytest.approx(-special.entr(votes).sum(axis=1))


def test_the_spread_survives_probabilities_that_round_to_one():
    found = Classification(2).summarise(lambda: [torch.tensor([[[50.0, 0]], [[60.0, 0]]])]).to_prediction()
    assert -found.confidence_std[0] == pytest.approx((np.exp(-50) - np.exp(-60)) / 2, rel=1e-6, abs=0)


@pytest.mark.long
def test_memory_is_bounded_at_a_thousand_classes_and_samples(tmp_path):
    own, _, _ = problem("classification", 512, 64, 1000)
    values = {"lr": 0.01, "batch_size": 32, "prior_variance": 0.5, "samples": 1000, "thinning": 1, "burn_in": 0}
    with (tmp_path / "members").open("wb") as file:
        for chunk in chains.Sgld(values).members(own):
            file.write(chunk.numpy().data)
    members = torch.from_numpy(np.memmap(tmp_path / "members", np.float32, "c")).view(1000, -1)
    before, peak, summarise = psutil.Process().memory_info().rss, [0], own.varied.task.summarise

    def watched(chunks):
        for chunk in chunks():
            peak.append(psutil.Process().memory_info().rss)
            yield chunk

    own.varied.task.summarise = lambda chunks: summarise(lambda: watched(chunks))
    with torch.no_grad():
        batch = own.fold.validation.take(np.arange(512))[:2]
        found = own.varied.task.summarise(lambda: own.varied.outputs(members, 1, *batch))
    assert found.logs.shape == (512, 1000)
    assert max(peak) - before < 2**30  # members x rows x classes alone would take 4 GiB in float64
