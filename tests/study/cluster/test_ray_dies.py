"""A study outlives the death of its own Ray, or says why it stops."""

import psutil
import pytest

import study
from tests.support.processes import Driver, finished_trials
from tests.support.samples import small_spec, write_data, write_spec


@pytest.mark.slow
@pytest.mark.parametrize("part", ["raylet", "gcs_server"])
def test_a_study_goes_on_or_says_why_it_stopped(tmp_path, part):
    write_spec(
        tmp_path / "s.yaml", small_spec(write_data(tmp_path), protocol={"trials": 15}, resources={"max_concurrent": 1})
    )
    with Driver("s.yaml", "--out", "run", cwd=tmp_path) as driver:
        driver.until(lambda: finished_trials(tmp_path / "run"))
        next(child for child in psutil.Process(driver.process.pid).children() if child.name() == part).kill()
        code, out, errors = driver.finish()
    if part == "raylet":
        assert (code, "starting Ray again" in out) == (0, True)
    assert study.load(tmp_path / "run").complete if code == 0 else "Stopped: Ray's head has died" in errors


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
