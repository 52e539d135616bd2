"""The forecast from real steps on this machine. Its figures depend on the processor, so only their kind is checked."""

import math

import pytest

from search_spaces.loading import load_spec
from study.engine import timing
from study.engine.costs import START_SECONDS
from study.engine.forecast import all_stages, forecast
from study.planning.backbones import sized_backbone
from study.planning.plan import make_plan
from tests.support.samples import small_spec, write_data
from trainables.models import backbones, weights


@pytest.fixture(autouse=True)
def _real_machine(monkeypatch):
    monkeypatch.setattr("study.engine.forecast.Probe", timing.Probe)
    monkeypatch.setattr("study.starter.sizing.sized_backbone", sized_backbone)
    monkeypatch.setattr(timing, "TIMED_SECONDS", 0.001)


def test_every_kind_of_stage_is_timed_once_and_more_trials_cost_more(tmp_path):
    weights.save(backbones.build("mlp", (1, 16, 16)).body.state_dict(), tmp_path / "w")
    grids = [
        {"backbone": "mlp", "pretraining": "cae", "output": "ppgp"},
        {"backbone": "mlp", "transfer": ["none", "frozen"], "ensemble": "sgld", "layers": [1, 2]},
        {"backbone": "mlp", "ensemble": "sgd", "layers": "all"},
    ]
    spec = small_spec(write_data(tmp_path), variants=grids, weights={"mlp": tmp_path / "w"})
    plan, timings = make_plan(load_spec(spec)), {}
    kinds = {pending.stage.kind for pending in all_stages(plan)}
    assert kinds == {"pretrain", "extract", "fit", "ensemble", "predict"}
    first = forecast(plan, timings)
    assert START_SECONDS < first.seconds < math.inf

    measured = dict(timings)
    longer = forecast(make_plan(load_spec(spec | {"protocol": spec["protocol"] | {"trials": 9}})), timings)
    assert timings == measured
    assert longer.trial_seconds > first.trial_seconds


def test_a_time_limit_caps_the_forecast_but_not_below_what_it_cannot_shorten(tmp_path):
    spec, timings = small_spec(write_data(tmp_path), search={"epochs": 10**7}), {}

    def under(limit):
        return forecast(make_plan(load_spec(spec | {"protocol": spec["protocol"] | {"time_limit": limit}})), timings)

    assert under(600).seconds == 600 < under(600).unlimited_seconds
    assert START_SECONDS < under(1).seconds < 600


def test_init_times_a_pretrained_backbone_without_its_weights(tmp_path, command, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(timing, "TIMED_PIXELS", {"cpu": 1})
    labels, path = write_data(tmp_path)["labels"], tmp_path / "s.yaml"
    code, _, errors = command("init", labels, "--target", "age", "--minutes", 0.01, "-o", path)
    assert code == 0, errors
    assert [grid.backbone for grid in load_spec(path).variants] == [["small_cnn"]]
