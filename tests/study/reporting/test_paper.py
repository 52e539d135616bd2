"""What goes into a paper: LaTeX that fits its page, and a methods section that says only what ran."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import study
from analysis.levels import by_range, by_range_or_name
from analysis.report.text_table import TextTable
from study.engine.listener import Listener
from study.other_data.request import Request, score_sets
from study.reporting.methods.references import METHODS, OBJECTIVES, REFERENCES
from tests.support.inline import inline_backend, run_inline
from tests.support.samples import QUICK_SEARCH, small_spec, write_data
from trainables.extension import registry
from trainables.models import backbones, weights


def compiled(folder, sources):
    """The text of the PDF. Nothing may stick out of an A4 article's text."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("pdflatex and pdftotext are not on the PATH")
    start = r"\documentclass[a4paper]{article}\usepackage{booktabs}\begin{document}"
    (folder / "paper.tex").write_text("\n".join([start, "\\clearpage\n".join(sources), r"\end{document}"]))
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=folder, capture_output=True, input=b"")
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0, log[-1500:]
    assert re.findall(r"Overfull .*|Float too large.*", log) == []
    return subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=folder, text=True)


@pytest.fixture(scope="module", params=["regression", "classification"])
def report(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    data = write_data(folder, request.param, rows=160) | {"group": "patient", "subgroups": "sex"}
    data |= {"unit": "months"} if request.param == "regression" else {"positive": "bright"}
    variants = [{"backbone": "mlp", "output": ["linear", "svgp"]}, {"backbone": "mlp", "ensemble": "sgld"}]
    spec = small_spec(data, variants=variants, search=QUICK_SEARCH, protocol={"folds": 2, "trials": 2})
    run_inline(spec, folder / "run")
    elsewhere = write_data(folder / "b", request.param, rows=40, seed=1)
    request = Request(source=folder / "b/labels.csv", images=[elsewhere["images"]], name="site_b")
    score_sets(folder / "run", request, Listener(), inline_backend([]))
    return study.load(folder / "run").report().parent


def test_every_table_fits_a4_with_its_units_and_minus_signs(report, tmp_path):
    sources = {path.stem: path.read_text() for path in (report / "tables").glob("*.tex")}
    assert {"results", "winner-subgroups", "external"} <= set(sources)
    text = compiled(tmp_path, sources.values())
    assert "\u2212" in text
    assert not re.search(r"(?<![\w.])-[0-9]", text)
    assert r"(\%)" not in sources["external"]  # an error rate is printed as a share
    assert ("(months)" in sources["results"]) == ("RMSE" in sources["results"])


def test_long_names_and_many_rows_fit_and_lose_no_cell(tmp_path):
    name = "hf:WWW--a_very_long_backbone_name/finetune/dml/mc_dropout/none/none & 100%"
    rows = [[name, "worse", *(f"{row}{column}.5 (-1.25 to 10.25)" for column in range(9))] for row in range(1, 31)]
    table = TextTable("Wide.", ["Variant", "Verdict", *["Calibration intercept"] * 9], rows, 2)
    text = compiled(tmp_path, [table.latex()])
    assert all(cell.split()[0] in text for row in rows for cell in row[2:])


def test_the_methods_say_what_ran_and_cite_nothing_else(report):
    text, results = (report / "methods.md").read_text(), study.load(report)
    cases = results.predictions().query("split == 'test'")["id"].nunique()
    for fact in (
        "160 images",
        f"{cases} were held out",
        "2 folds",
        "(by patient)",
        "site_b (40 rows)",
        "2 trials",
    ):
        assert fact in text
    assert all(name in text for name in ("Langevin", "Welling", "variational Gaussian", "Optuna", "torch 2."))
    assert not re.search("dropout|SWAG|Laplace|degraded|calibrated|augment|pretrained|Pre-training|Jankowiak", text)
    cited = {int(number) for group in re.findall(r"\[([\d, ]+)\]", text) for number in group.split(",")}
    assert cited == set(map(int, re.findall(r"^(\d+)\. ", text, re.MULTILINE)))
    assert str(report.parent) not in text


def test_the_checklist_points_only_at_files_that_exist(report):
    text = (report / "checklist.md").read_text()
    files = re.findall(r"tables/[\w.-]+", text)
    assert "tables/winner-external.md" in files
    assert all((report / name).exists() for name in files)
    assert all(f"**{part}.**" in (report / "methods.md").read_text() for part in re.findall(r"md, ([\w ]*\w)", text))
    assert "robustness" in text.partition("This run has nothing on")[2]


def test_a_study_without_a_search_claims_none_and_a_users_own_methods_are_kept(tmp_path, command):
    run_inline(small_spec(write_data(tmp_path)), run := tmp_path / "run")
    assert command("report", run)[0] == 0
    text = (run / "methods.md").read_text()
    assert "not searched" in text
    assert "Optuna [" not in text
    assert "was chosen." not in text
    (run / "methods.md").write_text("# My own")
    (run / "report.html").unlink()
    code, out, _ = command("report", run)
    assert code == 0
    assert (run / "methods.md").read_text() == "# My own"
    assert (run / "report.html").exists()
    assert "methods.md is your own or has your edits" in out


def methods_of(spec, run):
    run_inline(spec, run)
    return study.load(run).report().with_name("methods.md").read_text().replace("\\", "")


def test_feature_vectors_are_not_said_to_be_augmented_and_many_classes_get_a_temperature(tmp_path):
    classes = np.arange(400) % 25
    np.savez(tmp_path / "x.npz", x=np.eye(25, dtype=np.float32)[classes], y=classes)
    data = {"task": "classification", "arrays": tmp_path / "x.npz", "augment": "auto"}
    text = methods_of(small_spec(data, protocol={"calibrate": True}), tmp_path / "run")
    assert "400 feature vectors" in text
    assert "augment" not in text
    assert "by a temperature" in text


def test_a_frozen_backbone_is_said_to_see_enlarged_images_and_no_augmentation(tmp_path):
    weights.save(backbones.build("resnet18", (1, 16, 16)).body.state_dict(), file := tmp_path / "w.safetensors")
    spec = small_spec(
        write_data(tmp_path, rows=30) | {"augment": "auto"},
        variants={"backbone": "resnet18", "transfer": "frozen"},
        weights={"resnet18": str(file)},
    )
    text = methods_of(spec, tmp_path / "run")
    assert "enlarged to 112 x 112 for resnet18 (frozen)" in text
    assert "augment" not in text


def test_each_setup_is_described_also_one_that_takes_something_away(tmp_path):
    setups = {"blind": {"inputs": []}, "turned": {"augment": {"rotate": 5}, "size": 12}}
    spec = small_spec(write_data(tmp_path) | {"inputs": "sex"}, variants={"setup": setups})
    text = methods_of(spec, tmp_path / "run")
    assert "blind changed the data (inputs: none)" in text
    assert "turned changed the data (size: 12; augment: rotate 5)" in text


def test_every_built_in_method_has_its_words_and_references():
    for kind in ("output", "ensemble", "pretraining"):
        built_in = {name for name, each in registry.methods(kind).items() if each.__module__.startswith("trainables")}
        assert built_in - {"none"} == set(METHODS[kind])
    entries = [*OBJECTIVES.values(), *(each for own in METHODS.values() for each in own.values())]
    assert {key for _, *keys in entries for key in keys} <= set(REFERENCES)


def levels(values, name=""):
    return list(by_range_or_name(np.array([str(each) for each in values] * 5, dtype=object), name=name))


def test_years_and_codes_keep_their_numbers_and_months_their_order():
    assert levels(range(2001, 2021)) == [str(year) for year in range(2001, 2021)]
    assert levels(range(1, 16), "scanner_code") == [str(code) for code in range(1, 16)]
    assert levels(range(1, 13)) == [str(month) for month in range(1, 13)]
    assert levels(["Oct", "Apr", "Jan", "Feb"]) == ["Jan", "Feb", "Apr", "Oct"]
    assert levels(range(20, 60), "age")[0] == "under 23"


@given(st.sampled_from([0.0, 1e3, 4566.0, 1e7]), st.sampled_from([0.01, 1.0, 3.0]))
def test_ranges_far_from_zero_stay_apart_and_are_named_truly(offset, step):
    values = offset + step * np.arange(100)
    ranges = by_range(values)
    assert len(ranges) == 6
    for name, rows in list(ranges.items())[1:-1]:
        low, high = map(float, name.split(" to under "))
        assert np.array_equal(rows, (values >= low) & (values < high))


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 5)), min_size=1, max_size=60))
def test_no_range_singles_out_a_few_rows_or_one_patient(rows):
    values, patients = np.array(rows).T
    ranges = by_range(values.astype(float), patients)
    assert (sum(ranges.values()) == 1).all()
    if list(ranges) != ["all"]:
        assert min(own.sum() for own in ranges.values()) >= 5
        assert min(len(set(patients[own])) for own in ranges.values()) >= 2
