"""Every task and method on a card, against the processor. The card is a pretend one, but for `make test-gpu`.

No test here needs Ray or outside data.
"""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch

import study
from study.engine.listener import Listener
from study.other_data.request import Request, score_sets
from tests.support import samples
from tests.support.bench import Bench
from tests.support.inline import execute, inline_backend, run_inline
from tests.support.masks import write_masks
from tests.support.pretend_gpu import pretend_gpu
from tests.support.scans import write_scans
from trainables import checkup
from trainables.extension import registry
from trainables.messages import NETWORK, PREDICTIONS

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore")]
CUDA = torch.device("cuda")
QUICK = {"epochs": 1, "batch_size": 32, "hidden": 8, "mc_dropout": {"passes": 2}, "sngp": {"random_features": 16}}
QUICK |= {name: {"inducing_points": 8} for name in ("svgp", "ppgp")}
QUICK |= {name: {"samples": 2} for name in ("deep", "laplace", "sgld", "sgd")}
QUICK |= {name: {"samples": 2, "epochs": 2} for name in ("swag", "bootstrap", "dropout")}
QUICK |= {name: {"epochs": 1} for name in ("dml", "cae")}
AUGMENT = {"flip": True, "rotate": 5, "zoom": 0.1, "shift": 0.1, "blur": 0.05, "gamma": 0.1, "noise": 0.01}
OUTPUTS = {"backbone": "small_cnn", "output": list(registry.methods("output"))}
ENSEMBLES = {"backbone": "mlp", "ensemble": list(registry.methods("ensemble")), "layers": [1, "all"]}
PRETRAINED = {"backbone": "small_cnn", "pretraining": ["dml", "cae"], "output": "linear"}
PLAIN = {"backbone": "small_cnn", "output": ["linear", "mc_dropout"]}
STUDIES = {
    "numbers": (partial(samples.write_data, rows=60), [OUTPUTS, ENSEMBLES]),
    "classes": (partial(samples.write_data, task="classification", rows=60), [OUTPUTS, ENSEMBLES, PRETRAINED]),
    "boxes": (partial(samples.write_data, task="box", rows=60), [PLAIN, PRETRAINED]),
    "findings": (partial(samples.write_findings, rows=80), [OUTPUTS]),
    "exams": (partial(samples.write_exams, exams=60, most=3), [PLAIN, PRETRAINED]),
    "slices": (partial(samples.write_volumes, rows=40), [PLAIN]),
    "masks": (partial(write_masks, rows=40), [PLAIN, {"backbone": "small_cnn", "ensemble": ["sgld", "deep"]}]),
    "scans": (partial(write_scans, rows=16), [{"backbone": "small_cnn", "ensemble": "bootstrap"}]),
}


@pytest.fixture
def is_real(request):
    return request.config.getoption("--real-card")


@pytest.fixture
def on_card(is_real):
    return nullcontext if is_real else pretend_gpu


def test_the_doctors_fit(on_card):
    with on_card():
        assert "trained a small network" in checkup._fit_and_predict(CUDA)


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.slow) for name in STUDIES])
def test_a_whole_study_and_its_model_give_the_processors_predictions(tmp_path, on_card, is_real, name):
    """An export refuses a model whose predictions differ from those that its study stored."""
    write, variants = STUDIES[name]
    data = write(tmp_path) | {"augment": "auto" if name == "scans" else AUGMENT}
    resources = {"precision": "auto" if is_real else "float32"}
    spec = samples.small_spec(data, variants=variants, search=QUICK, resources=resources)
    there, run = partial(execute, snapshot_seconds=0, device=CUDA), tmp_path / "run"
    with on_card():
        run_inline(spec, run, there)
        results = study.load(run)
        assert results.complete, results.trials().to_string()
        if name == "exams":
            score_sets(run, Request(None, None, None, True, None, []), Listener(), inline_backend([], there))
        study.export(results, tmp_path / "model", level=0.5, device="cuda")
        new = {"images": data["images"]} if "labels" in data else {}
        answers = study.load_predictor(tmp_path / "model", device="cuda").predict(
            data.get("labels", data["images"]), **new
        )
    here = study.load_predictor(tmp_path / "model", device="cpu").predict(data.get("labels", data["images"]), **new)
    np.testing.assert_allclose(answers["distance"], here["distance"], rtol=1e-2, atol=1e-2)
    for variant in results.summary()["variant"]:
        study.export(results, tmp_path / "model", variant=variant, level=0.5, device="cpu")


@pytest.mark.parametrize(
    ("output", "task"), [(name, task) for name, own in registry.methods("output").items() for task in own.tasks]
)
def test_each_output_learns_in_mixed_precision(tmp_path, is_real, output, task):
    if not is_real:
        pytest.skip("the pretend card has the processor's numbers, which the contract's tests check")
    bench = Bench(tmp_path, task, device="cuda")
    params = bench.params(output, "small_cnn", lr=3e-3)
    record, out = bench.run("fit", params)
    assert not any("no gain" in warning or "hardly any" in warning for warning in record["warnings"])
    stored = []
    for bench.device in (CUDA, torch.device("cpu")):
        folder = bench.run("predict", params | {"constants": record["constants"]}, network=out / NETWORK)[1]
        stored.append(next(values for name, values in np.load(folder / PREDICTIONS).items() if "maps" not in name))
    np.testing.assert_allclose(*stored, rtol=1e-2, atol=1e-2)
