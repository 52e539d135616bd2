"""What every registered output and ensemble must do."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.bench import Bench
from trainables.configs import FittedConfig
from trainables.data.batches import Batches
from trainables.extension import registry
from trainables.messages import MEMBERS, NETWORK
from trainables.models.fitted import FittedModel
from trainables.stages.learning import start_fit
from trainables.training.loop import train
from trainables.training.mask_validation import validate_masks
from trainables.training.monitor import Monitor

OUTPUTS = [(name, task) for name, output in registry.methods("output").items() for task in output.tasks]
ENSEMBLES = [
    (name, task, layers)
    for name, ensemble in registry.methods("ensemble").items()
    for task in ensemble.tasks
    for layers in {"any": ("1", "2", "all"), "last": ("1",), "all": ("all",)}[ensemble.layers]
    if task != "segmentation" or layers != "all" or ensemble.layers == "all"  # which the grid leaves out
]


def assert_same(first, second):
    for name, values in vars(first).items():
        np.testing.assert_allclose(values, getattr(second, name), rtol=2e-3, atol=1e-4, err_msg=name)


def check_model(bench, model):
    validation, test = (bench.context({}).split(name) for name in ("validation", "test"))
    if bench.has_masks:
        validate_masks(model, validation)
        test = Batches(replace(test.rows, masks=None), bench.device)
    else:
        model.fit_constants(validation)
    prediction = model.predict(test)
    assert bench.has_learned(prediction, "test")
    if bench.task == "classification":
        assert np.exp(prediction.log_probabilities).sum(axis=1) == pytest.approx(1)
    elif bench.task in ("regression", "box"):
        assert (prediction.std > prediction.std_model).all()
        assert (prediction.std_model >= 0).all()
        errors = prediction.mean - bench.targets[bench.parts["test"]]
        assert 0.6 < np.sqrt(np.mean(prediction.std**2) / np.mean(errors**2)) < 1.6
    reloaded = FittedModel.load(
        FittedConfig.model_validate_json(model.config.model_dump_json()), model.tensors(), bench.device
    )
    assert_same(prediction, reloaded.predict(test))
    images = test if bench.has_masks else bench.context({}, images=bench.folder / "images.npy").split("test")
    alone = [model(*images.take(np.array([row]))[:2])[0].to_prediction() for row in range(3)]
    assert_same(prediction.concatenate(alone), prediction[:3])
    return prediction


@pytest.mark.parametrize(("output", "task"), OUTPUTS)
def test_output(tmp_path, output, task):
    bench = Bench(tmp_path, task)
    settings = {"passes": 8, "dropout_rate": 0.05} if output == "mc_dropout" else {}
    if task == "regression" or output == "mc_dropout":  # convolutions and BatchNorm behave alike in every task
        params = bench.params(output, "small_cnn", lr=3e-3, epochs=7, **settings)
    else:
        params = bench.params(output, "mlp", **settings)
    torch.manual_seed(0)
    learner = start_fit(bench.context(params))
    train(learner, 0, Monitor())
    network = learner.module
    check_model(bench, FittedModel(network))
    network.train().zero_grad()
    learner.loss(np.arange(16)).backward()
    assert [name for name, each in network.named_parameters() if each.grad is None or not each.grad.any()] == []


def first_rows(bench):
    test = bench.context({}).split("test")
    return Batches(replace(test.rows, masks=None), bench.device).take(np.arange(4))[:2]


@pytest.fixture(scope="module")
def parents(tmp_path_factory):
    trained = {}

    def parent(task):
        if task not in trained:
            bench = Bench(tmp_path_factory.mktemp(task), task)
            fits = [
                bench.run("fit", bench.params(hidden=[16], seed=seed, **({"epochs": 4} if bench.has_masks else {})))
                for seed in (0, 1)
            ]
            params = bench.params(hidden=[16]) | {"constants": fits[0][0]["constants"]}
            trained[task] = bench, params, [out for _, out in fits]
        return trained[task]

    return parent


@pytest.mark.parametrize(("name", "task", "layers"), ENSEMBLES)
def test_ensemble(parents, name, task, layers):
    bench, parent, (first, second) = parents(task)
    params = bench.ensemble_params(parent, name, layers, samples=2 if name == "deep" else 4, epochs=2, lr=1e-5)
    files = {"network": first / NETWORK, "refit0": second / NETWORK}
    if layers != "all" and not bench.has_masks:
        files["images"] = bench.run("extract", params, **files)[1] / "images.npy"
    out = bench.run("ensemble", params, **files)[1]

    model = bench.context(params, members=out / MEMBERS, **files).model()
    original, bench.files = bench.files, bench.files | files
    try:
        prediction = check_model(bench, model)
    finally:
        bench.files = original
    if bench.has_masks:
        parents_own = FittedModel(bench.context(parent, **files).model().network, constants=model.constants)
        assert (
            np.abs(prediction.log_odds[:4] - parents_own(*first_rows(bench))[0].log_odds.detach().numpy()).max() > 1e-4
        )
        return
    spread = -prediction.confidence_std if task == "classification" else prediction.std_model
    assert (spread > 0).mean() > 0.9  # the members differ
