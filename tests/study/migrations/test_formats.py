"""What users have stored must open in every later release. Add fixtures, and never remake the ones that exist."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import study
from study.engine.listener import Listener
from study.other_data.request import Request, score_sets
from study.storage.run_folder import RunFolder
from tests.support import samples
from tests.support.inline import inline_backend, run_inline
from tests.support.masks import write_frozen_masks
from tests.support.samples import CHECKOUT, squares, write_data
from tests.support.scans import write_frozen_scans

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FIXTURES = CHECKOUT / "tests/fixtures"
FORMAT_1 = FIXTURES / "format-1"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())
IMAGES = np.load(FORMAT_1 / "images.npy")
# A new export sets these on all test groups, where the frozen models took half of them.
CALIBRATED = ("low", "high", "set", "refer", "reason")
REFUSAL = r"an earlier release of uq-study made this run.*another --out"


def assert_answers(model, expected):
    found = study.load_predictor(model).predict(pd.DataFrame({"site": list("abab")}), images=IMAGES)
    for column, values in expected.items():
        assert list(found[column]) == pytest.approx(values, abs=1e-2), column


def assert_frames_agree(found, expected, **tolerance):
    for column, values in pd.DataFrame(expected).items():
        if column.startswith("auroc"):  # what these releases also called ood_auroc
            column = f"ood_{column}"
        if found[column].dtype.kind == "f":
            assert list(found[column]) == pytest.approx(list(values.astype(float)), nan_ok=True, **tolerance), column
        else:
            assert list(found[column].fillna("")) == list(values.astype(object).fillna("")), column


def without(expected, *columns):
    return {column: values for column, values in pd.DataFrame(expected).items() if not column.endswith(columns)}


def copy_of(frozen, folder, data):
    """A copy of a frozen run, and its spec for data that lies in the folder `data`. The key `racing` is gone."""
    run = shutil.copytree(frozen, folder / "run")
    spec = json.loads((run / "run.json").read_text().replace("/data/squares", str(data)))["spec"]
    spec["protocol"].pop("racing", None)
    return run, spec


def contents(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def assert_it_only_reports(spec, run):
    before = contents(run)
    assert run_inline(spec, run) == []
    with pytest.raises(study.InputError, match=REFUSAL) as refusal:
        run_inline(spec | {"protocol": spec["protocol"] | {"trials": spec["protocol"]["trials"] + 1}}, run)
    assert "differs in protocol.trials" in str(refusal.value)
    assert contents(run) == before


def without_the_detector(answers):
    """A new export of an earlier run measures unfamiliar images in today's way."""
    return {name: values for name, values in answers.items() if name not in ("distance", "refer", "reason")}


@pytest.mark.parametrize("name", EXPECTED["answers"])
def test_a_model_gives_the_answers_that_it_gave(name):
    assert_answers(FORMAT_1 / f"{name}.model", EXPECTED["answers"][name])


def test_a_run_folder_opens_reports_and_exports(tmp_path, command):
    run, spec = copy_of(FORMAT_1 / "run", tmp_path, tmp_path)
    results = study.load(run)
    assert results.summary().set_index("variant")["crps"].to_dict() == pytest.approx(EXPECTED["crps"])
    assert len(results.trials()) == EXPECTED["trials"]
    assert "ppgp" in results.report(include_images=True).read_text()
    assert ": complete" in command("status", run)[1]
    model = study.export(run, tmp_path / "model", variant="ppgp")
    assert_answers(model, {key: EXPECTED["answers"]["ppgp"][key] for key in ("mean", "std")})
    assert_it_only_reports(spec, run)

    (run / "report.html").unlink()
    code, out, _ = command("run", samples.write_spec(tmp_path / "spec.yaml", spec), "--out", run)
    assert code == 0
    assert "Only its report is written" in out
    assert (run / "report.html").exists()


RUNS = json.loads((FORMAT_1 / "runs.json").read_text())


@pytest.mark.parametrize("task", RUNS)
def test_a_run_of_each_task_keeps_its_figures_and_its_outliers(tmp_path, task):
    run, spec = copy_of(FORMAT_1 / f"{task}-run", tmp_path, tmp_path / "data")
    write_data(tmp_path / "data", task, rows=120)
    summary = study.load(run).summary()
    assert_frames_agree(summary, RUNS[task]["summary"], rel=1e-8, abs=1e-11)
    assert summary["ood_auroc"].notna().all()
    images, table = squares(4, seed=2)
    options = {"variant": summary["variant"].iloc[-1], "level": 0.8, "coverage": "overall"}
    again = study.export(run, tmp_path / "model", data=tmp_path / "data", **options)
    expected = RUNS[task]["answers"]
    for model, answers in (
        (FORMAT_1 / f"{task}-run.model", expected),
        (again, without(without_the_detector(expected), *CALIBRATED)),
    ):
        found = study.load_predictor(model).predict(table[["sex"]], images=images)
        assert_frames_agree(found, answers, rel=1e-3, abs=1e-4)
    assert_it_only_reports(spec, run)


def test_an_unfinished_run_of_an_earlier_release_opens_and_does_not_go_on(tmp_path):
    run, spec = copy_of(FORMAT_1 / "run", tmp_path, tmp_path)
    progress = json.loads((run / "progress.json").read_text())
    progress["complete"] = False
    progress["variants"][-1] |= {"state": "fitting", "folds": {}}
    (run / "progress.json").write_text(json.dumps(progress))
    assert list(study.load(run).summary()["state"])[-2:] == ["done", "fitting"]
    with pytest.raises(study.InputError, match="it is not complete"):
        run_inline(spec, run)


def test_a_run_whose_files_now_read_otherwise_opens_and_says_why_it_cannot_be_exported(tmp_path):
    run, _ = copy_of(FORMAT_1 / "box-run", tmp_path, tmp_path / "data")
    write_data(tmp_path / "data", "box", rows=120)
    shutil.copy(tmp_path / "data/images/0001.png", tmp_path / "data/images/0000.png")
    assert study.load(run).complete
    with pytest.raises(study.InputError, match=r"its images differ.*an earlier uq-study read some of them otherwise"):
        study.export(run, tmp_path / "model", data=tmp_path / "data")


def test_an_export_takes_the_stored_folds_whatever_a_split_would_be_today(tmp_path, monkeypatch):
    run, _ = copy_of(FORMAT_1 / "run", tmp_path, tmp_path)
    monkeypatch.setattr("study.data.splits.deal", lambda groups, strata, shares, rng: groups % len(shares))
    model = study.export(run, tmp_path / "model", variant="ppgp")
    assert_answers(model, {key: EXPECTED["answers"]["ppgp"][key] for key in ("mean", "std")})


@pytest.mark.parametrize(("version", "name"), [(2, "cross"), (2, "holdout"), (3, "fast")])
def test_a_classifier_of_a_later_format_keeps_its_figures(tmp_path, version, name):
    frozen = FIXTURES / f"format-{version}"
    expected = json.loads((frozen / "expected.json").read_text())[name]
    run, spec = copy_of(frozen / name, tmp_path, tmp_path / "data")
    write_data(tmp_path / "data", "classification", rows=120)
    for split, summary in {"test": expected["summary"], **expected.get("other_sets", {})}.items():
        if name == "cross":  # these were of all folds' rows together
            summary = {key: values for key, values in pd.DataFrame(summary).items() if not re.search("au|precis", key)}
        assert_frames_agree(study.load(run).summary(split), summary, rel=1e-5, abs=1e-8)
    images, table = squares(4, seed=2)
    again = study.export(run, tmp_path / "model", data=tmp_path / "data", **expected["options"])
    anew = without_the_detector(expected["answers"]) if version == 2 else expected["answers"]
    for model, answers in ((frozen / f"{name}.model", expected["answers"]), (again, without(anew, *CALIBRATED))):
        found = study.load_predictor(model).predict(table[["kind"]].assign(x1=[1, 2, 3, 99]), images=images)
        assert_frames_agree(found, answers, rel=1e-3, abs=1e-4)
    assert_it_only_reports(spec, run)


# For each frozen run: what writes its data, the study's number of rows, and that of another site if it has one.
WRITERS = {
    "external": (lambda folder, rows, **more: write_data(folder, "classification", rows, **more), 120, 40),
    "findings": (samples.write_findings, 120, 60),
    "views": (samples.write_exams, 80, 30),
    "volumes": (samples.write_volumes, 80, 20),
    "lengths": (samples.write_discs, 80, 0),
    "blended": (lambda folder, rows: write_data(folder, rows=rows), 120, 0),
    "quantiles": (lambda folder, rows: write_data(folder, rows=rows), 120, 0),
    "evidential": (lambda folder, rows: write_data(folder, rows=rows), 120, 0),
    "boxes": (lambda folder, rows: write_data(folder, "box", rows), 120, 0),
    "masks": (write_frozen_masks, 50, 0),
    "scans": (write_frozen_scans, 14, 0),
    "raced": (lambda folder, rows: write_data(folder, rows=rows), 120, 0),
}
LATER_RUNS = [
    pytest.param(path.parent, name, expected, id=f"{path.parent.name}-{name}")
    for path in sorted(FIXTURES.glob("format-[3-9]/runs.json"))
    for name, expected in json.loads(path.read_text()).items()
]


@pytest.mark.parametrize(("frozen", "name", "expected"), LATER_RUNS)
def test_every_kind_of_example_keeps_its_figures_and_can_be_exported_and_tested(tmp_path, frozen, name, expected):
    run, spec = copy_of(frozen / name, tmp_path, tmp_path)
    write, rows, site_rows = WRITERS[name]
    (tmp_path / "data").mkdir()
    write(tmp_path / "data", rows)
    np.savez(tmp_path / "data/noise.npz", x=255 - squares(10, seed=1)[0])
    new = tmp_path / ("site" if site_rows else "data")
    if site_rows:
        write(new, site_rows, seed=5)
    summary = study.load(run).summary()
    left_out_a_finding = ("npv", "npv_sd", "ppv", "ppv_sd") if (frozen.name, name) == ("format-3", "findings") else ()
    assert_frames_agree(summary, without(expected["summary"], *left_out_a_finding), rel=1e-5, abs=1e-8)
    options = {"variant": summary["variant"].iloc[-1], "level": 0.7, "refer": None if name == "findings" else 0.2}
    again = study.export(run, tmp_path / "model", data=tmp_path / "data", **options)
    counted_absent_views = (frozen.name, name) == ("format-3", "views")
    anew = without_the_detector(expected["answers"]) if counted_absent_views else expected["answers"]
    anew = anew if RunFolder(run).manifest().is_of_this_release else without(anew, *CALIBRATED)
    for model, wanted in ((frozen / f"{name}.model", expected["answers"]), (again, anew)):
        answers = study.load_predictor(model).predict(new / "labels.csv", images=new)
        assert_frames_agree(answers.head(4), wanted, rel=1e-3, abs=1e-4)
    if RunFolder(run).manifest().is_of_this_release:
        assert run_inline(spec, run) == []
    else:
        assert_it_only_reports(spec, run)
    request = Request(new / "labels.csv", new, "later") if site_rows else Request(corrupt=True, data=tmp_path / "data")
    score_sets(run, request, Listener(), inline_backend([]))
    results = study.load(run)
    assert results.summary("later" if site_rows else "noise 1")["nll"].notna().all()
    if name == "external":  # the set that it had is the same rows, and must not have vanished
        assert list(results.summary("b")["nll"]) == pytest.approx(list(results.summary("later")["nll"]), rel=1e-4)


@pytest.mark.parametrize("kind", ["run folder", "model"])
def test_a_later_format_is_refused_with_the_remedy(tmp_path, kind):
    run, _ = copy_of(FIXTURES / "format-3/fast", tmp_path, tmp_path)
    (run / "run.json").write_text((run / "run.json").read_text().replace('"format": 3', '"format": 9'))
    model = (FIXTURES / "format-3/fast.model").read_bytes().replace(b'"uq-study":"3"', b'"uq-study":"9"')
    (tmp_path / "model").write_bytes(model)
    with pytest.raises(study.InputError, match=f"the {kind} has format 9.*Upgrade uq-study"):
        study.load(run) if kind == "run folder" else study.load_predictor(tmp_path / "model")
