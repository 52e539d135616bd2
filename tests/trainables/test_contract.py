"""What every registered output and ensemble must do."""

import numpy as np
import pytest
import torch

from tests.trainables.bench import Bench
from trainables import registry, stages
from trainables.ensembles.varied import Varied
from trainables.loop import Monitor, train
from trainables.prediction import calibrated, join, network_model, predict
from trainables.weights import save

OUTPUTS = [(name, task) for name, output in registry.methods("output").items() for task in output.tasks]
ENSEMBLES = [
    (name, task, layers)
    for name, ensemble in registry.methods("ensemble").items()
    for task in ensemble.tasks
    for layers in {"any": ("1", "2", "all"), "last": ("1",), "all": ("all",)}[ensemble.layers]
]


def assert_same(first, second):
    for name, values in vars(first).items():
        np.testing.assert_allclose(values, getattr(second, name), rtol=2e-3, atol=1e-4, err_msg=name)


def check_model(bench, model, reloaded):
    validation, test = (bench.context({}).part(name) for name in ("validation", "test"))
    noise = calibrated(model, validation)[1]
    prediction = predict(model, test, noise)
    assert bench.has_learned(prediction, "test")
    if bench.task == "classification":
        assert np.exp(prediction.log_probabilities).sum(axis=1) == pytest.approx(1)
    else:
        assert (prediction.std > prediction.std_model).all()
        assert (prediction.std_model >= 0).all()
    assert_same(prediction, predict(reloaded, test, noise))
    with torch.no_grad():
        alone = join([model.batch(*test.take(np.array([row]))[:2]) for row in range(3)])
    assert_same(
        model.task.with_noise(alone, noise), type(prediction)(*(each[:3] for each in vars(prediction).values()))
    )
    return prediction


@pytest.mark.parametrize(("output", "task"), OUTPUTS)
def test_output(tmp_path, output, task):
    bench = Bench(tmp_path, task)
    params = bench.params(
        output, "small_cnn", lr=3e-3, **{"passes": 8, "dropout_rate": 0.05} if output == "mc_dropout" else {}
    )
    torch.manual_seed(0)
    learner = stages.start_fit(bench.context(params))
    train(learner, 0, Monitor())
    network = learner.module
    save(network.state_dict(), tmp_path / "network")
    check_model(
        bench, network_model(network), network_model(bench.context(params, network=tmp_path / "network").network())
    )
    network.train().zero_grad()
    learner.loss(np.arange(16)).backward()
    assert [name for name, each in network.named_parameters() if each.grad is None or not each.grad.any()] == []


@pytest.fixture(scope="module")
def parents(tmp_path_factory):
    trained = {}

    def parent(task):
        if task not in trained:
            bench = Bench(tmp_path_factory.mktemp(task), task)
            fits = [bench.run("fit", bench.params(hidden=[16], seed=seed)) for seed in (0, 1)]
            trained[task] = bench, bench.params(hidden=[16]) | {"noise": fits[0][0]["noise"]}, [out for _, out in fits]
        return trained[task]

    return parent


@pytest.mark.parametrize(("name", "task", "layers"), ENSEMBLES)
def test_ensemble(parents, name, task, layers):
    bench, parent, (first, second) = parents(task)
    params = bench.ensemble_params(parent, name, layers, samples=2 if name == "deep" else 4, epochs=2, lr=1e-5)
    files = {"network": first / stages.NETWORK, "refit0": second / stages.NETWORK}
    if layers != "all":
        files["images"] = bench.run("extract", params, **files)[1] / "images.npy"
    out = bench.run("ensemble", params, **files)[1]

    def model():
        method = registry.methods("ensemble")[name](params["values"])
        varied = Varied(bench.context(params, **files).network(), layers, method.dropout_rate)
        return varied.model(stages.read_members(out / stages.MEMBERS, varied), method.passes)

    original, bench.files = bench.files, bench.files | files
    try:
        prediction = check_model(bench, model(), model())
    finally:
        bench.files = original
    spread = -prediction.confidence_std if task == "classification" else prediction.std_model
    assert (spread > 0).mean() > 0.9  # the members differ
