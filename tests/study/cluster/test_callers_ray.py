"""On a real Ray that the caller has started: a user's own Tuner, and `study test`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

import study
from study.cluster.ray_session import ray_session
from tests.support.inline import run_inline
from tests.support.samples import small_spec, write_data

FRAGILE = """import os, pathlib, study
from trainables.outputs.linear import Linear

@study.register("output", "fragile")
class Fragile(Linear):
    steps = 0

    def loss(self, latent, targets):
        self.steps += 1
        if self.steps == 13 and not (mark := pathlib.Path({mark!r})).exists():
            mark.touch()
            os._exit(1)
        return super().loss(latent, targets)
"""


def fit(trainable, space, folder, run=None, **options):
    config = tune.TuneConfig(metric="score", mode="min", reuse_actors=True, **options)
    run_config = tune.RunConfig(storage_path=str(folder / "tune"), verbose=0, **run or {})
    grid = tune.Tuner(trainable, param_space=space, tune_config=config, run_config=run_config).fit()
    assert not grid.errors
    return grid


class HideStorage(tune.Callback):
    """What a node sees of a storage_path on another node's disk."""

    def on_step_begin(self, iteration, trials, **info):
        for marker in self.folder.glob("tune/*/.validate_storage_marker"):
            marker.unlink()


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STUDY_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def private_ray(tmp_path_factory):
    log_path = tmp_path_factory.mktemp("ray") / "ray.log"
    with log_path.open("w") as log, ray_session(None, log), pytest.MonkeyPatch.context() as patch:
        patch.delenv("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS")
        yield


def test_a_fit_gives_the_studys_scores_and_goes_on_from_its_checkpoint(tmp_path, private_ray):
    (tmp_path / "fragile.py").write_text(FRAGILE.format(mark=str(tmp_path / "crashed")))
    data, protocol = write_data(tmp_path, "classification"), {"objective": "accuracy", "folds": 2}
    spec = small_spec(
        data,
        variants={"output": "fragile"},
        search={"epochs": 6},
        protocol=protocol | {"test": "cross"},
        plugins=tmp_path / "fragile.py",
    )
    retry = {"failure_config": tune.FailureConfig(max_failures=1)}
    (result,) = fit(study.trainable(spec, "fragile", fold=1), {}, tmp_path, retry)
    assert (tmp_path / "crashed").exists()
    run_inline(spec, tmp_path / "run")
    history = study.load(tmp_path / "run")._comparison.experiment.variants[0].histories[1].score
    assert list(result.metrics_dataframe["accuracy"]) == pytest.approx([*history[:-1], max(history)])  # no epoch twice
    assert result.metrics["score"] == -max(history)
    assert sorted(path.name for path in Path(result.checkpoint.path).glob("[!.]*")) == [
        "network.safetensors",
        "snapshot",
    ]


def test_an_ensemble_is_searched_with_no_file_of_the_driver_at_hand(tmp_path, private_ray):
    search = {"dml": {"epochs": 1}, "sgld": {"samples": 4, "lr": {"low": 1e-7, "high": 1e-5, "log": True}}}
    spec = small_spec(write_data(tmp_path / "data"), variants={"pretraining": "dml", "ensemble": "sgld"}, search=search)
    run_inline(spec, tmp_path / "run")
    first = study.load(tmp_path / "run").trials().iloc[-1]
    trainable, space = study.trainable(spec, first["variant"]), study.search_space(spec, "sgld")
    for name in ("data", "cache", "run"):
        shutil.rmtree(tmp_path / name)
    hide, optuna = HideStorage(), OptunaSearch(seed=0, points_to_evaluate=[{"lr": first["settings"]["lr"]}])
    hide.folder = tmp_path
    options = {"search_alg": optuna, "scheduler": ASHAScheduler(), "num_samples": 4, "max_concurrent_trials": 1}
    grid = fit(trainable, space, tmp_path, {"callbacks": [hide]}, **options)
    assert grid[0].metrics["score"] == pytest.approx(first["value"], rel=1e-5)
    assert grid[0].metrics["training_iteration"] == 4 + 1  # each member, and the whole
    assert len({result.config["lr"] for result in grid}) == 4
    assert {result.checkpoint for result in grid} == {None}


def test_study_test_predicts_a_site_and_the_corruptions(tmp_path, private_ray, command):
    data = write_data(tmp_path / "data", "classification")
    run_inline(small_spec(data, variants={"ensemble": "sgd"}, resources={"max_concurrent": 1}), tmp_path / "run")
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    site = write_data(tmp_path / "b", "classification", rows=40, seed=1)["labels"]
    code, out, errors = command("test", tmp_path / "run", site, "--name", "b", "--corrupt", "--data", moved)
    assert code == 0, errors
    assert all(words in out for words in ("Internal test", "At b, ", "resolution"))


def test_the_space_is_the_specs():
    search = {"epochs": {"low": 1, "high": 3}, "hidden": [[8], [8, 4]], "ppgp": {"beta": 0.5}}
    space = study.search_space({"extends": "digit-angles", "search": search}, "small_cnn/none/cae/ppgp/none/none")
    assert (set(space["epochs"].sample(size=200)), space["hidden"].categories, space["beta"]) == (
        {1, 2, 3},
        [[8], [8, 4]],
        0.5,
    )
    assert np.median(space["lr"].sample(size=4000, random_state=0)) == pytest.approx(np.sqrt(3e-4 * 1e-2), rel=0.1)


@pytest.mark.parametrize(
    ("variant", "fold", "message"),
    [
        ("pgpp", 0, "Did you mean 'ppgp'"),
        ("ppgp", 5, "folds 0 to 4"),
        ("mlp/none/none/ppgp/sgd/1", 0, "linear output only"),
    ],
)
def test_a_bad_request_gets_its_cause(variant, fold, message):
    with pytest.raises(study.InputError, match=message):
        study.trainable("digit-angles", variant, fold)
