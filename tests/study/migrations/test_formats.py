"""What users have stored must open in every later release. Add fixtures, and never remake the ones that exist."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import study
from search_spaces import schema
from study.exporting.exporter import export
from study.exporting.options import ExportOptions
from study.storage.records import Manifest
from tests.support.inline import run_inline
from tests.support.samples import CHECKOUT, squares, write_data
from trainables.configs import FIT_SETTINGS
from trainables.extension import registry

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
    export(run, tmp_path / "model", ExportOptions(variant="ppgp"))
    assert_answers(tmp_path / "model", {key: EXPECTED["answers"]["ppgp"][key] for key in ("mean", "std")})

    spec = json.loads((run / "run.json").read_text())["spec"]
    assert run_inline(spec, run) == []
    spec["protocol"]["trials"] += 1
    assert run_inline(spec, run)
    assert study.load(run).complete


RUNS = json.loads((FORMAT_1 / "runs.json").read_text())


def released_run(folder, task):
    """A copy of the frozen run, and its spec with the same data made anew."""
    run = shutil.copytree(FORMAT_1 / f"{task}-run", folder / "run")
    write_data(folder / "data", task, rows=120)
    np.savez(folder / "data/noise.npz", x=255 - squares(10, seed=1)[0])
    spec = (run / "run.json").read_text().replace("/data/squares", str(folder / "data"))
    return run, json.loads(spec)["spec"]


def comparable(answers, exported_anew):
    """A new export measures unfamiliar images in today's way."""
    return {
        name: each for name, each in answers.items() if not (exported_anew and name in ("distance", "refer", "reason"))
    }


def assert_frames_agree(found, expected, **tolerance):
    for column, values in pd.DataFrame(expected).items():
        if found[column].dtype.kind == "f":
            values = pytest.approx(list(values.astype(float)), nan_ok=True, **tolerance)
        assert list(found[column]) == (list(values) if isinstance(values, pd.Series) else values), column


@pytest.mark.filterwarnings("ignore:the study warned")
@pytest.mark.parametrize("task", RUNS)
def test_a_run_of_each_task_keeps_its_figures_resumes_and_extends(tmp_path, task):
    run, spec = released_run(tmp_path, task)
    assert_frames_agree(study.load(run).summary(), RUNS[task]["summary"], rel=1e-8, abs=1e-11)
    images, table = squares(4, seed=2)
    variant = study.load(run).summary()["variant"].iloc[-1]
    again = study.export(
        run, tmp_path / "model", variant=variant, level=0.8, coverage="overall", data=tmp_path / "data"
    )
    for model in (FORMAT_1 / f"{task}-run.model", again):
        answers = study.load_predictor(model).predict(table[["sex"]], images=images)
        assert_frames_agree(answers, comparable(RUNS[task]["answers"], model is again), rel=1e-3, abs=1e-4)

    assert run_inline(spec, run) == []
    assert_frames_agree(study.load(run).summary(), RUNS[task]["summary"], rel=1e-8, abs=1e-11)
    spec["variants"].append({"backbone": "features", "ensemble": "sgd"})
    started = run_inline(spec, run)
    assert {stage.variant.ensemble for stage in started if stage.kind != "extract"} == {"sgd"}
    summary = study.load(run).summary()
    assert (set(summary["state"]), summary["auroc"].notna().all()) == ({"done"}, True)


@pytest.mark.parametrize("task", RUNS)
def test_a_released_run_resumes_after_settings_are_added(tmp_path, monkeypatch, task):
    class LaterAugment(schema.Augment):
        swirl: float = 0.0

    class LaterProtocol(schema.Protocol):
        strict: bool = False

    class LaterData(schema.Data):
        augment: LaterAugment = LaterAugment()

    class LaterSpec(schema.Spec):
        data: LaterData
        protocol: LaterProtocol = LaterProtocol()

    class LaterManifest(Manifest):
        spec: LaterSpec

    monkeypatch.setattr("search_spaces.loading.Spec", LaterSpec)
    for module in ("study.storage.run_folder", "study.engine.manifest"):
        monkeypatch.setattr(f"{module}.Manifest", LaterManifest)
    ensemble = {"box": "laplace", "classification": "bootstrap"}[task]
    for settings in (FIT_SETTINGS["classic"]["none"], registry.methods("ensemble")[ensemble].settings):
        monkeypatch.setitem(settings, "made_up", study.Setting(float, 0.5, neutral=0.5))
    run, spec = released_run(tmp_path, task)
    assert run_inline(spec, run) == []
    spec["protocol"]["trials"] += 1
    assert run_inline(spec, run)
    assert study.load(run).complete
    assert (
        study.load_predictor(study.export(run, tmp_path / "m", level=0.8))._mixture.folds[0].network.settings["made_up"]
        == 0.5
    )
    for block, change, message in (
        (spec["search"], {"made_up": 0.7}, "made_up was not set and is now 0.7"),
        (spec["data"]["augment"], {"swirl": 1}, "swirl was 0.0 and is now 1.0"),
        (spec["protocol"], {"strict": True}, "strict was False and is now True"),
    ):
        block.update(change)
        with pytest.raises(study.InputError, match=message):
            run_inline(spec, run)


def test_a_released_run_whose_files_now_read_otherwise_opens_and_says_why_it_cannot_resume(tmp_path):
    run, spec = released_run(tmp_path, "box")
    (tmp_path / "data/images/0000.png").write_bytes((tmp_path / "data/images/0001.png").read_bytes())
    assert study.load(run).complete
    with pytest.raises(study.InputError, match=r"pixels.*an earlier uq-study, which misread"):
        run_inline(spec, run)


@pytest.mark.filterwarnings("ignore:the study warned")
@pytest.mark.parametrize(("version", "name"), [(2, "cross"), (2, "holdout"), (3, "fast")])
def test_a_run_and_a_model_of_a_later_format_keep_their_figures_and_the_run_extends(tmp_path, version, name):
    frozen = CHECKOUT / f"tests/fixtures/format-{version}"
    expected = json.loads((frozen / "expected.json").read_text())[name]
    run = shutil.copytree(frozen / name, tmp_path / "run")
    for split, summary in expected.get("other_sets", {}).items():
        assert_frames_agree(study.load(run).summary(split), summary, rel=1e-5, abs=1e-8)
    write_data(tmp_path / "data", "classification", rows=120)
    spec = json.loads((run / "run.json").read_text().replace("/data/squares", str(tmp_path / "data")))["spec"]
    assert_frames_agree(study.load(run).summary(), expected["summary"], rel=1e-5, abs=1e-8)
    images, table = squares(4, seed=2)
    again = study.export(run, tmp_path / "model", data=tmp_path / "data", **expected["options"])
    for model in (frozen / f"{name}.model", again):
        answers = study.load_predictor(model).predict(table[["kind"]].assign(x1=[1, 2, 3, 99]), images=images)
        assert_frames_agree(
            answers, comparable(expected["answers"], model is again and version == 2), rel=1e-3, abs=1e-4
        )
    assert run_inline(spec, run) == []
    spec["protocol"]["trials"] += 1
    assert run_inline(spec, run)
    assert study.load(run).complete
