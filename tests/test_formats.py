"""What users have stored must open in every later release. Add fixtures, and never remake the ones that exist."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import study
from study.export.exporter import export
from study.export.options import Options
from tests.inline import run_inline
from tests.samples import CHECKOUT

FORMAT_1 = CHECKOUT / "tests/fixtures/format-1"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())
IMAGES = np.load(FORMAT_1 / "images.npy")


def assert_answers(model, expected):
    found = study.load_predictor(model).predict(pd.DataFrame({"site": list("abab")}), images=IMAGES)
    for column, values in expected.items():
        assert list(found[column]) == pytest.approx(values, abs=1e-2), column


@pytest.mark.parametrize("name", EXPECTED["answers"])
def test_a_model_gives_the_answers_that_it_gave(name):
    assert_answers(FORMAT_1 / f"{name}.model", EXPECTED["answers"][name])


def test_a_run_folder_opens_reports_exports_and_extends(tmp_path):
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    results = study.load(run)
    assert results.summary().set_index("variant")["crps"].to_dict() == pytest.approx(EXPECTED["crps"])
    assert len(results.trials()) == EXPECTED["trials"]
    assert "ppgp" in results.report(include_images=True).read_text()
    export(run, tmp_path / "model", Options(variant="ppgp"))
    assert_answers(tmp_path / "model", {key: EXPECTED["answers"]["ppgp"][key] for key in ("mean", "std")})

    spec = json.loads((run / "run.json").read_text())["spec"]
    assert run_inline(spec, run) == []
    spec["protocol"]["trials"] += 1
    assert run_inline(spec, run)
    assert study.load(run).complete
