"""The short fits of `init`."""

import numpy as np
import pandas as pd
import pytest

from search_spaces.loading import load_spec
from study.engine.listener import Listener
from study.planning.plan import make_plan
from study.starter import design, pilot, sizing, studies
from study.starter.design import _has_weights, _pilot
from study.starter.guess import Guess
from study.starter.pilot import Pilot, run_pilot
from tests.support.samples import small_spec, write_data


@pytest.fixture
def _patient_clock(monkeypatch):
    """Each reading takes 1/128 of a second, so that a pilot has the same steps on every machine."""
    readings = iter(range(10**9))
    monkeypatch.setattr("trainables.training.clock.time", type("Time", (), {"monotonic": lambda: next(readings) / 128}))
    monkeypatch.setattr("trainables.messages.Allowance.seconds_left", lambda self: self.seconds)


def with_sex_effect(folder):
    data = write_data(folder, rows=500)
    table = pd.read_csv(data["labels"], dtype={"id": str})
    table = table.assign(label=table["age"] + 60 * (table["sex"] == "M"), age=20 + np.arange(500) // 2 % 37)
    table[["id", "label", "sex", "age"]].to_csv(data["labels"], index=False)
    return data | {"target": "label"}


@pytest.mark.usefixtures("_patient_clock")
def test_init_gives_the_model_only_the_inputs_that_explain_its_errors(tmp_path, command, monkeypatch):
    monkeypatch.setattr(design, "_pilot", _pilot)
    monkeypatch.setattr(design, "PILOT_SECONDS", (0.8, 0.8))
    labels, path = with_sex_effect(tmp_path)["labels"], tmp_path / "s.yaml"
    code, out, _ = command("init", labels, "--minutes", 0.1, "-o", path)
    assert code == 0
    assert load_spec(path).data.inputs == ["sex"]
    assert "could also be given age" in " ".join(out.split())


@pytest.mark.usefixtures("_patient_clock")
def test_no_test_target_has_a_say(tmp_path, monkeypatch):
    spec = load_spec(small_spec(write_data(tmp_path), search={"schedule": "decay"}))
    before = run_pilot(spec, 0.1).residuals["mlp"]

    def with_other_test_targets(spec, progress):
        plan = make_plan(spec)
        plan.prepared.data.targets[plan.prepared.split.test] = 1e6
        return plan

    monkeypatch.setattr(pilot, "make_plan", with_other_test_targets)
    assert run_pilot(spec, 0.1).residuals["mlp"] == pytest.approx(before)


@pytest.mark.parametrize(
    ("scratch", "pretrained", "rows", "networks"),
    [
        (2.0, 1.0, 500, (studies.PRETRAINED, studies.LARGE_PRETRAINED)),
        (1.0, 2.0, 500, (studies.SCRATCH, studies.PRETRAINED)),
        (1.2, 1.0, 500, (studies.SCRATCH, studies.PRETRAINED)),
        (2.0, 1.0, 6, (studies.SCRATCH, studies.PRETRAINED)),
    ],
)
def test_only_random_weights_that_are_surely_far_behind_are_replaced(scratch, pretrained, rows, networks):
    rng, study = np.random.default_rng(0), studies.Study(64, (studies.SCRATCH, studies.PRETRAINED))
    spreads = zip(study.networks, (scratch, pretrained), strict=True)
    tried = Pilot(
        {network.backbone: rng.normal(0, spread, (rows, 1)) for network, spread in spreads}, {}, np.arange(rows)
    )
    assert design._without_laggard(study, tried).networks == networks


def test_with_no_network_and_with_faulty_data_init_still_writes_a_spec(tmp_path, command, monkeypatch):
    def no_network(self):
        raise ConnectionError

    monkeypatch.setattr(design, "_has_weights", _has_weights)
    monkeypatch.setattr(design, "_pilot", _pilot)
    monkeypatch.setattr("trainables.models.backbones.Timm.download", no_network)
    monkeypatch.setattr(studies, "CROSSED_BELOW", 0)
    monkeypatch.setenv("STUDY_CACHE", str(tmp_path / "cache"))
    labels, path = with_sex_effect(tmp_path)["labels"], tmp_path / "s.yaml"
    (tmp_path / "images/0007.png").write_bytes(b"no image")
    code, out, _ = command("init", labels, "--minutes", 2, "-o", path)
    assert code == 0
    assert "The study goes without convnext_atto" in out
    assert "No network was tried, as the data has a fault" in out
    assert [grid.transfer for grid in load_spec(path).variants] == [["none"]]


def test_a_useless_input_is_seldom_taken_although_a_patients_images_share_their_error():
    rng, patients, taken = np.random.default_rng(0), np.arange(500) // 10, 0
    for _ in range(300):
        errors, sexes = rng.normal(size=(50, 1))[patients], rng.integers(2, size=(50, 1))[patients]
        taken += bool(Pilot({"mlp": errors}, {"sex": sexes}, patients).telling_inputs())
    assert taken <= 6


@pytest.mark.parametrize(("patients", "outputs"), [(2, 1), (4, 5), (25, 5), (200, 100)])
def test_a_useless_input_is_seldom_taken_with_few_patients_or_many_classes(patients, outputs):
    rng, groups = np.random.default_rng(0), np.arange(2 * patients) // 2
    draws = ([rng.normal(size=(patients, width))[groups] for width in (outputs, 1)] for _ in range(200))
    assert sum(bool(Pilot({"mlp": errors}, {"age": ages}, groups).telling_inputs()) for errors, ages in draws) <= 3


def test_the_small_pretrained_network_stays_if_only_the_large_one_cannot_be_fetched(monkeypatch):
    monkeypatch.setattr(design, "_has_weights", lambda _, study, *more: studies.LARGE_PRETRAINED not in study.networks)
    monkeypatch.setattr(sizing, "time_machine", lambda *_: sizing.Machine(2, 1.5e-6, on_gpu=False))
    guessed = Guess("x", 12_000, {"task": "classification", "images": "."}, side=100)
    assert design.design(guessed, 60, None, Listener()).networks == (studies.WIDE_SCRATCH, studies.PRETRAINED)
