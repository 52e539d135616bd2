"""Writes the fixtures of a format that has not been released: python -m tests.support.freeze

Those of a released format are never made again.
"""

import json
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np

import study
from study.migrations import FORMAT
from tests.study.migrations.test_formats import FIXTURES, WRITERS
from tests.support.inline import run_inline
from tests.support.samples import small_spec, squares

FEW = {"samples": 3, "lr": 1e-4}
SEARCH = {"hidden": 4, "head_lr": 0.05, "sgd": FEW, "sgld": FEW}
PROTOCOL = {"folds": 2, "calibrate": True, "test_share": 0.4}
# Each study's own keys of data, variants and protocol. Most are 4 px without a backbone, to stay small.
STUDIES = {
    "external": ({"group": "patient", "inputs": "sex", "subgroups": "sex"}, {"ensemble": "sgd"}, {}),
    "findings": ({}, {"ensemble": "sgld"}, {}),
    "views": ({"channels": 3}, {}, {}),
    "volumes": ({"inputs": "sex"}, {}, {}),
    "lengths": ({"scale": "dicom"}, {}, {}),
    "blended": ({"augment": "auto"}, {"output": ["linear", "gaussian"]}, {"blend": True}),
    "quantiles": ({}, {"output": "quantile"}, {}),
    "evidential": ({}, {"output": "evidential"}, {}),
    "boxes": ({"size": 16}, {"backbone": "small_cnn"}, {"folds": 1}),
    "masks": ({"size": 16}, {"backbone": "small_cnn"}, {"folds": 1}),
    "scans": ({"size": 12}, {"backbone": "small_cnn"}, {"folds": 1}),
}


def freeze(name, target, scratch):
    write, rows, site_rows = WRITERS[name]
    folder, run = scratch / "data", scratch / "run"
    folder.mkdir()
    own_data, grid, protocol = STUDIES[name]
    data = write(folder, rows) | {"size": 4} | own_data
    new = scratch / ("site" if site_rows else "data")
    if site_rows:
        site = write(new, site_rows, seed=5)
    if name == "external":
        np.savez(folder / "noise.npz", x=255 - squares(10, seed=1)[0])
        elsewhere = {key: site[key] for key in ("labels", "images")}
        data |= {"external": {"b": elsewhere}, "ood": {"arrays": str(folder / "noise.npz")}}
    grid = {"backbone": "features"} | grid
    run_inline(small_spec(data, variants=grid, search=SEARCH, protocol=PROTOCOL | protocol), run)
    summary = study.load(run).summary()
    options = {"variant": summary["variant"].iloc[-1], "level": 0.7, "refer": None if name == "findings" else 0.2}
    model = study.export(run, target / f"{name}.model", **options)
    answers = study.load_predictor(model).predict(new / "labels.csv", images=new).head(4)
    (run / "run.json").write_text((run / "run.json").read_text().replace(str(scratch), "/data/squares"))
    shutil.copytree(run, target / name, ignore=shutil.ignore_patterns(".*", "scores"))
    scores = summary.drop(columns=["training_seconds", "seconds_per_image"])
    return {"summary": scores.to_dict("list"), "answers": answers.to_dict("list")}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    fixtures, expected = FIXTURES / f"format-{FORMAT}", {}
    shutil.rmtree(fixtures, ignore_errors=True)
    fixtures.mkdir()
    for name in STUDIES:
        with tempfile.TemporaryDirectory() as scratch:
            expected[name] = freeze(name, fixtures, Path(scratch))
    (fixtures / "runs.json").write_text(json.dumps(expected, indent=1))
