"""Mixed precision on a processor. Where the hardware has no bfloat16, torch emulates it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.bench import Bench
from trainables.messages import ENCODER, NETWORK
from trainables.models import backbones, precision
from trainables.stages.learning import assess, start_fit

CPU = torch.device("cpu")


@pytest.fixture
def with_bfloat16(monkeypatch):
    """The bench's images are too small for small_cnn to ask for it."""
    monkeypatch.setattr(precision, "fastest", lambda device, gains: torch.bfloat16)


@pytest.mark.parametrize(
    ("name", "side", "has", "expected"),
    [
        ("small_cnn", 64, True, torch.bfloat16),
        ("resnet18", 32, True, torch.bfloat16),
        ("small_cnn", 64, False, torch.float32),
        ("small_cnn", 8, True, torch.float32),
        ("mobilenetv3_small_100", 32, True, torch.float32),
    ],
)
def test_bfloat16_is_chosen_only_where_it_is_faster(monkeypatch, name, side, has, expected):
    monkeypatch.setattr(precision, "processor_has_bfloat16", lambda: has)
    assert precision.fastest(CPU, backbones.build(name, (1, side, side)).gains_from_bfloat16) == expected


@pytest.mark.parametrize(("output", "task"), [("ppgp", "regression"), ("mc_dropout", "classification")])
def test_a_fit_learns_in_bfloat16_and_scores_in_float32(tmp_path, with_bfloat16, output, task):
    bench = Bench(tmp_path, task)
    pretrained, out = bench.run("pretrain", bench.pretraining_params("cae", epochs=1))
    params = bench.params(output, "small_cnn", lr=3e-3)
    record, out = bench.run("fit", params, encoder=out / ENCODER)
    assert pretrained["precision"] == record["precision"] == "bfloat16"
    context = bench.context(params | {"constants": record["constants"]}, network=out / NETWORK)
    model = context.model()  # as export and prediction load it
    assert model.network.encoder.precision == torch.float32
    assert bench.has_learned(model.predict(context.split("test")), "test")
    assert assess(model, context.fold(), params["objective"]).value == pytest.approx(record["value"], rel=1e-6)


@pytest.mark.parametrize(("asked", "used"), [("auto", torch.bfloat16), ("float32", torch.float32)])
def test_convolutions_train_in_the_precision_asked_for_and_predict_in_float32(tmp_path, with_bfloat16, asked, used):
    bench, seen = Bench(tmp_path, "regression"), []
    context = bench.context(bench.params(backbone="small_cnn"))
    learner = start_fit(replace(context, job=replace(context.job, precision=asked)))
    learner.module.encoder.backbone.body[0][0].register_forward_hook(lambda _, __, out: seen.append(out.dtype))
    assert learner.loss(np.arange(8)).dtype == torch.float32
    with torch.no_grad():
        learner.validate()
    assert seen == [used, torch.float32]
