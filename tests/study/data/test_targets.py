"""Codes for a missing number, boxes of other images, and the forms in which tables write findings and cases."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import analysis
import study
from search_spaces.common.wild_numbers import in_doubt
from search_spaces.loading import load_spec
from study.data.prepared import prepare
from tests.support.inline import run_inline
from tests.support.samples import small_spec, write_data, write_exams, write_findings


def edited(data, **columns):
    table = pd.read_csv(data["labels"], dtype=str)
    table.assign(**{name: change(table) for name, change in columns.items()}).to_csv(data["labels"], index=False)
    return data


@pytest.mark.parametrize(("column", "code"), [("age", "999"), ("age", "-1"), ("age", "45500"), ("x2", "-99")])
def test_a_code_is_a_question_that_either_key_settles(tmp_path, column, code):
    data = edited(write_data(tmp_path, rows=40), **{column: lambda table: table[column].mask(table.index == 3, code)})
    data["inputs"] = "x2"
    with pytest.raises(study.InputError, match=rf"row 5 \({code}\).*unknown to \[{code}\].*real to \[{code}\]"):
        study.load_dataset({"data": data})
    assert "0003" not in study.load_dataset({"data": data | {"unknown": [int(code)]}}).ids
    assert "0003" in study.load_dataset({"data": data | {"real": [int(code)]}}).ids


@given(st.integers(0, 1000), st.sampled_from([30, 200, 3000]), st.sampled_from([1, 2, 3]))
def test_a_skewed_target_passes(seed, rows, spread):
    values = np.random.default_rng(seed).lognormal(2, spread, rows)
    assert not in_doubt(values, "y", ()).any()
    assert not in_doubt(np.floor(values) * (np.arange(rows) % 3 > 0), "y", ()).any()


def test_evaluate_asks_of_a_code_too():
    ages = np.random.default_rng(0).integers(20, 80, 100).astype(float)
    table = pd.DataFrame({"y": np.r_[999, ages[1:]], "mean": ages + 5, "std": 5.0})
    with pytest.raises(study.InputError, match="--unknown=999"):
        analysis.evaluate(table)
    assert analysis.evaluate(table, unknown=999).summary()["rmse"][0] == pytest.approx(5)
    assert analysis.evaluate(table, real=[999]).summary()["rmse"][0] > 90


@pytest.mark.parametrize("factor", [4, 1.4])
def test_boxes_of_larger_images_are_refused(tmp_path, factor):
    corners = {name: lambda table, name=name: factor * table[name].astype(int) for name in ("x1", "y1", "x2", "y2")}
    with pytest.raises(study.InputError, match=r"far outside its image.*the image is 16 x 16"):
        study.load_dataset({"data": edited(write_data(tmp_path, "box", rows=40), **corners)})


def test_a_setup_may_enlarge_padded_boxes(tmp_path):
    data = write_data(tmp_path, "box", width=23, height=14) | {"resize": "pad"}
    run_inline(small_spec(data, variants={"setup": {"plain": {}, "large": {"size": 30}}}), tmp_path / "run")
    assert study.load(tmp_path / "run").complete


@pytest.mark.parametrize(
    "write",
    [
        lambda names: repr(names),
        lambda names: "[" + ", ".join(f'"{name}"' for name in names) + "]",
        lambda names: "{" + ",".join(names) + "}",
        lambda names: " ".join(names) or "normal",
        lambda names: "; ".join(names) or "No Finding",
        lambda names: "/".join(names) or "none",
    ],
)
def test_init_reads_a_list_of_findings_in_any_syntax(tmp_path, command, write):
    data = write_findings(tmp_path, 60)
    table = pd.read_csv(data["labels"], dtype={"id": str})
    flags = table[["Bright", "Low", "Rare"]]
    lists = [write([str(name) for name in flags.columns[row]]) for row in flags.to_numpy(bool)]
    table[["id"]].assign(labels=lists).to_csv(data["labels"], index=False)
    assert command("init", data["labels"], "--task", "multilabel", "-o", tmp_path / "s.yaml")[0] == 0
    found = study.load_dataset(tmp_path / "s.yaml")
    assert found.names == list(flags)
    np.testing.assert_array_equal(found.targets, flags)


@pytest.mark.parametrize(
    ("no", "yes", "keys"), [("N", "Y", {}), ("absent", "present", {}), ("", "1.0", {"absent": "blank"})]
)
def test_columns_of_findings_in_other_words(tmp_path, no, yes, keys):
    data = write_findings(tmp_path, 30) | {"target": ["Bright", "Low"], "separator": None}
    plain = study.load_dataset({"data": data}).targets
    edited(data, **{name: lambda table, name=name: table[name].map({"0": no, "1": yes}) for name in data["target"]})
    np.testing.assert_array_equal(study.load_dataset({"data": data | keys}).targets, plain)


def test_a_sets_further_finding_is_left_out_unless_it_may_be_one_of_the_studys(tmp_path):
    own, other = write_findings(tmp_path / "a", 120), write_findings(tmp_path / "b", 30, seed=5)
    spec = load_spec(small_spec(own | {"external": {"b": {"labels": other["labels"]}}}))
    plain = prepare(spec).sets["b"].data.targets
    edited(other, findings=lambda table: table["findings"] + "|Hernia")
    further = prepare(spec).sets["b"]
    np.testing.assert_array_equal(further.data.targets, plain)
    assert "does not have the finding Hernia" in str(further.notes[0])
    edited(other, findings=lambda table: table["findings"].str.replace("Bright", "Very bright"))
    with pytest.raises(study.InputError, match="'Very bright' may be the study's 'Bright'"):
        prepare(spec)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_views_in_columns_and_a_case_of_two_columns_give_the_same_cases(tmp_path):
    data = write_exams(tmp_path, 80, most=2)
    long = pd.read_csv(data["labels"]).sort_values(["exam", "file"])
    long.to_csv(data["labels"], index=False)
    plain = study.load_dataset({"data": data}).images

    number = long["exam"].str[3:].astype(int)
    two = long.drop(columns="exam").assign(patient=number // 2, side=number % 2)
    by_two = data | {"labels": two, "case": ["patient", "side"]}
    np.testing.assert_array_equal(study.load_dataset({"data": by_two}).images, plain)

    views = long.assign(eye=long.groupby("exam").cumcount().map({0: "left", 1: "right"}))
    wide = views.pivot(index=["exam", "label"], columns="eye", values="file").reset_index().drop(columns="exam")
    by_columns = data | {"labels": wide, "image": ["left", "right"], "case": None}
    np.testing.assert_array_equal(study.load_dataset({"data": by_columns}).images, plain)
    run_inline(small_spec(by_columns), tmp_path / "run")
    stored = study.load(tmp_path / "run").predictions().query("split == 'test'").set_index("id")
    predictor = study.load_predictor(study.export(tmp_path / "run", tmp_path / "m", level=0.7))
    answers = predictor.predict(wide, images=data["images"]).set_index("image")
    np.testing.assert_allclose(-np.log1p(-answers["probability"][stored.index]), stored["confidence_sr"], atol=1e-3)


def test_one_long_exam_pads_no_other(tmp_path, monkeypatch):
    monkeypatch.setenv("STUDY_CACHE", str(tmp_path / "cache"))
    data = edited(write_data(tmp_path, rows=164), age=lambda table: table["age"].mask(table.index < 64, "100"))
    data = edited(data, patient=lambda table: table["patient"].mask(table.index < 64, "long"))
    data = edited(data, exam=lambda table: table["id"].mask(table.index < 64, "long")) | {"case": "exam"}
    run_inline(small_spec(data | {"augment": {"contrast": 0.2}}), tmp_path / "run")
    assert study.load(tmp_path / "run").complete
    assert sum(path.stat().st_size for path in tmp_path.glob("cache/**/*.npy")) < 1.1 * 164 * 16 * 16
