"""Data in memory, and methods that the calling script registers."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import study
from tests.support.inline import run_inline
from tests.support.samples import small_spec, squares, write_data
from trainables.extension import registry
from trainables.models import backbones, weights

IMAGES, TABLE = squares(120)
SCRIPT = """import study, sys
from nets import Tiny
from tests.support.samples import small_spec, squares

study.register("backbone", "tiny")(Tiny)
images, table = squares(120)
data = {"task": "regression", "labels": table, "images": images, "target": "age", "group": "patient"}
results = study.run(small_spec(data, variants={"backbone": "tiny"}, search={"epochs": 20}), out="run")
sys.exit(not results.summary()["rmse"][0] < 25)
"""
NETS = """from torch import nn

WIDTH = %d

class Tiny(nn.Sequential):
    def __init__(self, in_channels):
        super().__init__(nn.Conv2d(in_channels, WIDTH, 3), nn.ReLU(), nn.AdaptiveMaxPool2d(1))
"""


@pytest.mark.parametrize(
    "given",
    [
        {"arrays": (IMAGES, TABLE["kind"])},
        {"arrays": [torch.tensor(IMAGES[:, None] / 255), list(TABLE["kind"])]},
        {"arrays": {"x": list(IMAGES), "y": pd.Categorical(TABLE["kind"])}},
        {"labels": TABLE, "images": IMAGES, "target": "kind"},
        {"labels": [TABLE[:50], TABLE[50:]], "arrays": IMAGES, "target": "kind"},
    ],
)
def test_data_in_memory_is_read_as_its_files_are(given):
    found = study.load_dataset({"data": {"task": "classification"} | given})
    np.testing.assert_array_equal(found.images[:, 0], IMAGES)
    assert [found.names[each] for each in found.targets] == list(TABLE["kind"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"arrays": (IMAGES, TABLE["age"][:5])}, "differ in number"),
        ({"arrays": ([IMAGES[0], IMAGES[1, :5]], [1, 2])}, "differ in shape"),
        ({"arrays": IMAGES}, "have no labels"),
        ({"labels": TABLE[:9], "images": IMAGES, "target": "age"}, "each of its 9 rows"),
        ({"labels": TABLE["age"], "images": IMAGES}, r"arrays: \(images, labels\)"),
    ],
)
def test_bad_data_in_memory_gets_its_cause(given, message):
    with pytest.raises(study.InputError, match=message):
        study.load_dataset({"data": {"task": "regression"} | given})


@pytest.mark.parametrize("images_in_memory", [True, False])
def test_a_study_on_data_in_memory_resumes_and_exports_after_it_has_moved(tmp_path, monkeypatch, images_in_memory):
    data = write_data(tmp_path) | {"labels": TABLE.set_index("id")} | ({"images": IMAGES} if images_in_memory else {})
    run_inline(small_spec(data), tmp_path / "run")
    assert run_inline(small_spec(data), tmp_path / "run") == []
    monkeypatch.setenv("STUDY_CACHE", str(tmp_path / "another-cache"))
    moved = study.load((tmp_path / "run").rename(tmp_path / "moved"))
    stored = moved.predictions().query("split == 'test'")
    answers = study.load_predictor(study.export(moved, tmp_path / "m", level=0.8)).predict(
        IMAGES[stored["id"].astype(int)]
    )
    assert list(answers["mean"]) == pytest.approx(list(stored["mean"]), rel=1e-4)


@pytest.mark.slow
def test_a_module_of_the_callers_own_reaches_the_workers_and_a_change_to_it_is_noticed(tmp_path):
    def run(width):
        (tmp_path / "nets.py").write_text(NETS % width)
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.run(
            [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    first, again, changed = run(8), run(8), run(16)
    assert (first.returncode, again.returncode, "trial 0" in again.stdout) == (0, 0, False), first.stdout + again.stderr
    assert "the plug-in of its backbone has changed" in changed.stderr


@pytest.mark.parametrize(
    ("kind", "method"), [("backbone", nn.Linear(2, 2)), ("output", nn.Linear), ("ensemble", print)]
)
def test_what_cannot_be_a_method_is_refused_at_once_and_breaks_no_later_study(kind, method):
    with pytest.raises(study.InputError, match="must be a"):
        study.register(kind, "unfit")(method)
    assert "unfit" not in registry.methods(kind)


def test_outliers_are_added_to_a_finished_run_with_no_training(tmp_path):
    weights.save(backbones.build("mlp", (1, 16, 16)).body.state_dict(), tmp_path / "w")
    grid = {"transfer": ["none", "frozen"], "ensemble": "laplace"}
    spec = small_spec(write_data(tmp_path), variants=grid, weights={"mlp": tmp_path / "w"})
    run_inline(spec, tmp_path / "run")
    before = study.load(tmp_path / "run").predictions()
    rows = before.query("split == 'test'")["id"].unique().astype(int)
    spec["data"]["ood"] = {"arrays": IMAGES[rows]}  # the test images themselves, whose predictions are known
    assert {stage.kind for stage in run_inline(spec, tmp_path / "run")} == {"test"}
    after = study.load(tmp_path / "run").predictions()
    pd.testing.assert_frame_equal(after.query("split != 'ood'").reset_index(drop=True), before)
    np.testing.assert_allclose(
        *(after.query(f"split == '{split}'")[["mean", "std"]] for split in ("ood", "test")), rtol=1e-5
    )
