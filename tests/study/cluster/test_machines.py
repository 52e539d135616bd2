"""`study doctor`, and machines that are not like this one."""

import os
import re
import subprocess

import pytest

from study.cluster import ray_session
from tests.support.inline import run_inline
from tests.support.processes import STRACE, outside_addresses
from tests.support.samples import STUDY, small_spec, write_data, write_spec
from trainables import checkup
from trainables.outputs.linear import Linear


def test_the_doctor_trains_through_a_private_ray_and_names_what_to_mend(tmp_path):
    (tmp_path / "file").touch()
    environment = os.environ | {"STUDY_CACHE": str(tmp_path / "file/cache")}
    done = subprocess.run([*STRACE, STUDY, "doctor"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "1 to mend.")
    assert re.search(r"mend +The cache cannot be written.*STUDY_CACHE", done.stdout)
    assert re.search(r"ok +Processor: trained a small network in \w+ and predicted", done.stdout)
    assert outside_addresses(tmp_path) == set()


def test_a_device_that_computes_wrongly_fails_its_check(monkeypatch):
    loss = Linear.loss
    monkeypatch.setattr(Linear, "loss", lambda self, latent, targets: loss(self, latent, 1 - targets))
    works, text = checkup.try_devices()[0]
    assert not works
    assert "did not learn" in text


@pytest.mark.parametrize("name", ["run", "test", "doctor"])
def test_windows_is_pointed_to_wsl_before_ray_starts(tmp_path, monkeypatch, command, name):
    spec = write_spec(tmp_path / "s.yaml", small_spec(write_data(tmp_path)))
    arguments = {"run": [spec, "--out", tmp_path / "run"], "test": [tmp_path / "run", "--corrupt"], "doctor": []}
    monkeypatch.setattr(ray_session, "sys", type("sys", (), {"platform": "win32"}))
    code, out, errors = command(name, *arguments[name])
    assert code
    assert "Use WSL 2" in out + errors
    assert not (tmp_path / "run").exists()


def test_the_commands_that_need_no_ray_need_nothing_that_windows_lacks(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    run_inline(write_spec(tmp_path / "s.yaml", small_spec(write_data(tmp_path))), tmp_path / "run")
    for name in ("symlink", "sched_getaffinity", "fork"):
        monkeypatch.delattr(os, name)
    for line in (
        "plan s.yaml --no-estimate",
        "status run",
        "report run",
        "export run -o model --level 0.8 --device cpu",
        "predict model images -o answers.csv --device cpu",
        "cache",
    ):
        assert command(*line.split())[0] == 0, line
    assert "--device cuda:7: " in command("predict", "model", "images", "--device", "cuda:7")[2]
