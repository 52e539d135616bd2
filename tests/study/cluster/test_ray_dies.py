"""A study outlives the death of its own Ray, or says why it stops."""

import psutil
import pytest

import study
from tests.support.inline import run_inline
from tests.support.processes import Driver, finished_trials
from tests.support.samples import small_spec, write_data, write_spec


def study_that_loses(part, folder):
    spec = small_spec(write_data(folder), protocol={"trials": 15}, resources={"max_concurrent": 1})
    write_spec(folder / "s.yaml", spec)
    with Driver("s.yaml", "--out", "run", cwd=folder) as driver:
        driver.until(lambda: finished_trials(folder / "run"))
        next(child for child in psutil.Process(driver.process.pid).children() if child.name() == part).kill()
        return driver.finish()


@pytest.mark.slow
def test_a_study_goes_on_when_its_node_dies(tmp_path):
    code, out, errors = study_that_loses("raylet", tmp_path)
    assert code == 0, errors
    assert "starting Ray again" in out
    assert study.load(tmp_path / "run").complete


@pytest.mark.slow
def test_a_study_stops_when_its_head_dies_and_can_be_resumed(tmp_path):
    code, _, errors = study_that_loses("gcs_server", tmp_path)
    assert code == 1
    assert "Stopped: Ray's head has died" in errors
    kept = finished_trials(tmp_path / "run")
    run_inline(tmp_path / "s.yaml", tmp_path / "run")
    assert kept.items() <= finished_trials(tmp_path / "run").items()
    assert study.load(tmp_path / "run").complete


def test_a_start_that_times_out_is_tried_three_times_and_then_named(tmp_path, monkeypatch, command):
    attempts = []

    def time_out(*_):
        attempts.append(1)
        raise TimeoutError("The current node timed out during startup")

    monkeypatch.setattr("study.cluster.ray_session._start", time_out)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    code, _, errors = command(
        "run", write_spec(tmp_path / "s.yaml", small_spec(write_data(tmp_path))), "--out", tmp_path / "run"
    )
    assert (code, len(attempts)) == (1, 3)
    assert errors.startswith("Stopped: Ray did not start (The current node timed out")
