"""A blend from the run to its export: what is shipped is what was scored."""

import numpy as np
import onnxruntime
import pytest
import safetensors
import torch

import analysis
import study
from analysis import blend
from analysis.report import page
from tests.support.inline import run_inline
from tests.support.samples import small_spec, write_data, write_findings

ANSWERS = {"regression": "mean", "classification": "probabilities", "multilabel": "probability"}


@pytest.fixture(scope="module", params=ANSWERS)
def trained(request, tmp_path_factory):
    folder, task = tmp_path_factory.mktemp("blend"), request.param
    data = write_findings(folder, rows=160) if task == "multilabel" else write_data(folder, task, rows=160)
    grids = [{"backbone": "mlp", "output": "linear"}, {"backbone": "residual_cnn", "ensemble": "bootstrap"}]
    search = {"epochs": 3, "schedule": "decay", "bootstrap": {"samples": 3, "epochs": 1}}
    protocol = {"folds": 2, "blend": True, "calibrate": True}
    run_inline(small_spec(data | {"augment": "auto"}, variants=grids, search=search, protocol=protocol), folder / "run")
    return folder, task, data


@pytest.fixture
def blended(trained, monkeypatch):
    """Its picks are fixed, so that it holds two networks and an ensemble, with unequal weights."""
    monkeypatch.setattr(blend, "greedy_picks", lambda *_: [1, 0, 1, 2])
    return trained


def test_the_export_and_its_graph_give_the_reports_predictions(blended):
    folder, task, data = blended
    results = study.load(folder / "run")
    assert list(results.summary()["variant"])[-1] == "blend"
    onnx = folder / "m.onnx" if task == "regression" else None
    study.export(results, folder / "m", variant="blend", level=0.7, onnx=onnx)
    predictor, dataset = study.load_predictor(folder / "m"), study.load_dataset(small_spec(data))
    assert "50% residual_cnn linear, 25% mlp linear and 25% residual_cnn bootstrap" in predictor.card.replace("\\", "")

    parts = results._comparison.experiment.variants[-1].parts("test").values()
    stored = next(iter(parts)).prediction.mixed([part.prediction for part in parts])
    images = dataset.images[results._reader.test_rows].astype(np.float32) / 255
    answer = predictor.module()(torch.tensor(images))
    expected = {
        "regression": lambda: stored.mean,
        "classification": lambda: np.exp(stored.log_probabilities),
        "multilabel": lambda: 1 / (1 + np.exp(-stored.log_odds)),
    }[task]()
    assert answer[ANSWERS[task]].numpy() == pytest.approx(expected, rel=1e-3, abs=1e-4)
    if onnx:
        assert answer["std"].numpy() == pytest.approx(stored.std, rel=1e-3)
        (mean,) = onnxruntime.InferenceSession(onnx).run(["mean"], {"images": images})
        assert mean == pytest.approx(expected, rel=1e-3)
    with safetensors.safe_open(folder / "m", "pt") as file:
        with_encoders = {name.split("/")[0] for name in file.keys() if "/encoder." in name}  # noqa: SIM118
    assert len(with_encoders) == 4  # of 6 models, as an ensemble has its parent's


def test_the_report_describes_it_and_its_predictions_can_be_evaluated_again(blended):
    folder, *_ = blended
    results = study.load(folder / "run")
    results.report()
    assert set(page._axes(results._comparison.experiment)) == {"backbone", "ensemble"}
    methods = (folder / "run/methods.md").read_text()
    assert "3 pipelines finished" in methods
    assert "mixed the others by greedy selection" in methods
    assert "Caruana" in methods
    again = analysis.evaluate(results.predictions()).summary().set_index("variant")
    headline = results._comparison.experiment.headline
    assert again.loc["blend", headline] == pytest.approx(results.summary()[headline].iloc[-1])


def test_it_can_be_added_to_a_finished_run_and_is_tested_on_its_other_data(tmp_path):
    data, elsewhere = write_data(tmp_path / "a"), write_data(tmp_path / "b", rows=30, seed=1)
    external = {"b": {key: elsewhere[key] for key in ("labels", "images")}}
    spec = small_spec(data | {"external": external}, variants={"backbone": "mlp", "output": ["linear", "gaussian"]})
    run_inline(spec, tmp_path / "run")
    assert len(study.load(tmp_path / "run").summary()) == 2
    assert run_inline(spec | {"protocol": spec["protocol"] | {"blend": True}}, tmp_path / "run") == []
    there = study.load(tmp_path / "run").summary(split="b").set_index("variant")["rmse"]
    assert there["blend"] <= there.drop("blend").max() + 1e-9
