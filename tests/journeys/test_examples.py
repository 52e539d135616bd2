"""The examples, run as they are written, on a real Ray."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

import study
from tests.support.processes import STRACE, outside_addresses
from tests.support.samples import CHECKOUT, code_blocks, small_spec, write_data

pytestmark = pytest.mark.slow


def test_the_notebook(tmp_path):
    notebook = nbformat.read(CHECKOUT / "examples/notebook.ipynb", 4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    table, answers = (out.data for cell in notebook.cells for out in cell.get("outputs", ()) if "data" in out)
    assert re.search("won on validation.*<table.*<td>laplace</td>", table["text/html"], re.DOTALL)
    assert [line.split()[1] for line in answers["text/plain"].splitlines()[1:]] == list("01234")
    assert "\\u001b" not in json.dumps(notebook)  # no terminal's redrawing
    assert study.load(tmp_path / "runs/notebook").summary()["accuracy"].min() > 0.9
    stored = [tmp_path / "digits.model", *filter(Path.is_file, (tmp_path / "runs").rglob("*"))]
    assert [path.name for path in stored if b"cloudpickle" in path.read_bytes()] == []


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_the_plain_tuner_learns_and_reaches_nothing_but_loopback(tmp_path):
    command = [*STRACE, sys.executable, CHECKOUT / "examples/tuner.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"CRPS: ([0-9.]+)", done.stdout)[1]) < 15  # the training mean has 30
    assert outside_addresses(tmp_path) == set()


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_the_methods_paper(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    shutil.copytree(CHECKOUT / "examples/methods-paper", tmp_path, dirs_exist_ok=True)
    # MLflow would know a test by these, and keep quiet for that reason alone.
    hidden = ("MLFLOW_DISABLE_TELEMETRY", "PYTEST_CURRENT_TEST", "CI")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    summaries = []
    for number, line in enumerate(code_blocks("examples/methods-paper/README.md", "sh")[0].splitlines()):
        command = [*(STRACE if number == 2 else ()), *shlex.split(line)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr
        assert "failed" not in done.stdout
        summaries.append(study.load(tmp_path / "runs/angles").summary())
    assert outside_addresses(tmp_path) == set()
    assert summaries[0][1:].equals(summaries[2][1:])
    assert summaries[0]["nll"][0] != summaries[2]["nll"][0]
    assert summaries[2]["rmse"].max() < 35  # the training mean has 52

    ranks = pd.read_csv(tmp_path / "paper/tables/ranks.csv")
    assert list(ranks) == ["variant", "angles", "cells", "mean_rank"]
    assert sorted(ranks["cells"]) == [1, 2, 3, 4, 5, 6, 7]
    assert ranks.equals(study.compare([tmp_path / "runs/angles", tmp_path / "runs/cells"]).ranks())
    for name in re.findall(r"`((?:paper|runs)/\S+)`", (tmp_path / "README.md").read_text()):
        assert (tmp_path / name).exists()

    history = study.load(tmp_path / "runs/angles").history("heavy_tails").query("trial == 0 and fold == 0")
    events = EventAccumulator(str(tmp_path / "runs/angles/tensorboard/heavy_tails/trial-0")).Reload()
    assert [event.value for event in events.Scalars("ray/tune/freedom")] == pytest.approx(list(history["freedom"]))
    assert events.Tags()["images"] == []
    client = MlflowClient(f"sqlite:///{tmp_path}/runs/angles/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("angles").experiment_id])
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert len({run.data.params["variant"] for run in runs}) == 7
    newest = next(run for run in runs if run.info.run_name == "heavy_tails, trial 0")
    assert newest.data.params["anchor"] == "0.3"
    scores = client.get_metric_history(newest.info.run_id, "score")
    assert {own.step: own.value for own in scores} == pytest.approx(dict(history[["epoch", "score"]].values))


def test_a_callback_of_the_users_sees_settings_and_scores_and_one_that_raises_costs_nothing(tmp_path, capsys):
    from ray.tune import Callback
    from ray.tune.logger import CSVLoggerCallback

    seen = []

    class Watching(Callback):
        def on_trial_complete(self, iteration, trials, trial, **info):
            seen.append((str(trial), trial.config["batch_size"], trial.last_result["final_score"]))

    class Raising(Callback):
        def on_trial_start(self, iteration, trials, trial, **info):
            raise ConnectionError("no server")

    callbacks = [Raising(), Watching(), CSVLoggerCallback()]
    results = study.run(small_spec(write_data(tmp_path)), tmp_path / "run", callbacks=callbacks)
    assert seen == [("linear, trial 0", 16, results.trials()["value"][0])]
    assert "Raising failed" in capsys.readouterr().out
    assert len(pd.read_csv(tmp_path / "run/logs/linear/trial-0/progress.csv")) == 5
