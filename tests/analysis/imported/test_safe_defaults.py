"""What `study evaluate` does unasked: its patients, its subgroups, its positive class and its files."""

import os

import numpy as np
import pandas as pd
import pytest

import analysis
from analysis.report.writing import KeptFileWarning
from search_spaces.common.cells import likely_positive
from search_spaces.common.errors import InputError
from search_spaces.common.files import atomic_file
from search_spaces.common.outputs import OutputKind, write_together

Y = np.random.default_rng(0).normal(50, 10, 60)
TABLE = pd.DataFrame({"y": Y, "mean": Y + np.random.default_rng(1).normal(0, 3, 60), "std": 3.0})


def test_only_plainly_safe_columns_are_subgroups_unasked():
    private = {"family_name": ["Achterberg", "Dubreuil"], "doctor": ["Ishiguro", "Jovanovic"], "zip": [101, 102]}
    safe = {"sex": ["F", "M"], "Site": ["north", "south"], "bmi": [21.5, 30], "smoker": ["yes", "no"]}
    table = TABLE.assign(**{name: values * 30 for name, values in (private | safe).items()})
    assert set(analysis.evaluate(table).subgroups()["by"]) & set(table) - {"y"} == set(safe)
    assert "doctor" in set(analysis.evaluate(table, subgroups="doctor").subgroups()["by"])


def test_every_sign_of_a_patient_joins_rows():
    patients = np.arange(60) // 6
    plain = analysis.evaluate(TABLE.assign(patient=patients)).scores()
    written = [f"{patient:0{row % 3 + 1}}" for row, patient in enumerate(patients)]
    for table, group in (
        (TABLE.assign(patient=written), None),
        (TABLE.assign(patient=patients, exam=np.arange(60) // 3), "exam"),
    ):
        found = analysis.evaluate(table, group=group)._comparison.experiment.test_cases
        assert len(set(found.groups)) == 10
    alone = analysis.evaluate(TABLE.assign(patient=patients), group="none").scores()
    pd.testing.assert_frame_equal(alone, analysis.evaluate(TABLE.assign(patient="anon")).scores())
    assert not alone.equals(plain)


@pytest.mark.parametrize("twin", ["130", "0130", "130.png"])
def test_one_id_in_train_and_test_is_refused(twin):
    table = TABLE.assign(split=["train"] * 30 + ["test"] * 30, id=[twin, *map(str, range(101, 160))])
    with pytest.raises(InputError, match="row 0: this id is in the test set too"):
        analysis.evaluate(table)


def test_ids_that_only_number_each_splits_rows_pass():
    assert (
        len(analysis.evaluate(TABLE.assign(split=["train"] * 30 + ["test"] * 30, id=[*range(30)] * 2)).summary()) == 1
    )


@pytest.mark.parametrize(
    ("positive", "negative"),
    [
        ("1", "0"),
        ("Y", "N"),
        ("PNEUMONIA", "NORMAL"),
        ("unhealthy", "healthy"),
        ("not normal", "normal"),
        ("tumor", "tumor-free"),
        ("fracture", "no fracture"),
        ("infected", "uninfected"),
    ],
)
def test_names_that_tell_which_class_is_positive(positive, negative):
    assert likely_positive([positive, negative]) == 0
    assert likely_positive([negative, positive]) == 1


@pytest.mark.parametrize(
    "names",
    [("AD", "CN"), ("1", "2"), ("benign", "normal"), ("anterior", "posterior"), ("non-survivor", "survivor")],
)
def test_names_that_do_not_tell_get_each_class_its_own_rate(names, tmp_path):
    is_first = np.arange(200) < 100
    first = np.where((np.arange(200) < 60) | (np.arange(200) >= 195), 0.9, 0.1)
    table = pd.DataFrame({"y": np.where(is_first, *names), f"p_{names[0]}": first, f"p_{names[1]}": 1 - first})
    evaluation = analysis.evaluate(table)
    scores = evaluation.scores().set_index("metric")["value"]
    assert "sensitivity" not in scores
    assert [scores[f"sensitivity[{name}]"] for name in names] == pytest.approx([0.6, 0.95])
    assert analysis.evaluate(table, positive=names[0]).summary()["sensitivity"][0] == pytest.approx(0.6)


def test_control_codes_are_spelt_out_in_every_table(tmp_path):
    name, chance = "\x1b[31mill\u202e", np.linspace(0.1, 0.9, 60)
    table = pd.DataFrame({"y": ["normal", name] * 30, "p_normal": chance, f"p_{name}": 1 - chance})
    analysis.evaluate(table).report(tmp_path)
    texts = [path.read_text() for path in tmp_path.rglob("*") if path.suffix in (".md", ".tex")]
    assert any("x1b" in text for text in texts)
    assert not any("\x1b" in text or "\u202e" in text for text in texts)


def test_a_report_keeps_edits_and_removes_only_its_own_files(tmp_path):
    both = pd.concat([TABLE.assign(split="test"), TABLE.assign(split="site_b")], ignore_index=True)
    analysis.evaluate(both).report(tmp_path)
    tables = tmp_path / "tables"
    for name in ("results.tex", "external.md"):
        (tables / name).write_text((tables / name).read_text() + "my edits")
    with pytest.warns(KeptFileWarning, match="results.new.tex"):
        analysis.evaluate(TABLE.assign(std=9.0)).report(tmp_path)
    assert (tables / "results.tex").read_text().endswith("my edits")
    assert (tables / "external.md").read_text().endswith("my edits")
    assert not (tables / "external.csv").exists()
    (tables / "results.tex").unlink()
    newest = (tables / "results.new.tex").read_text()
    analysis.evaluate(TABLE.assign(std=9.0)).report(tmp_path)
    assert (tables / "results.tex").read_text() == newest
    assert not (tables / "results.new.tex").exists()


def test_a_report_of_an_earlier_release_is_renewed_and_nothing_is_lost(tmp_path):
    page = analysis.evaluate(TABLE).report(tmp_path)
    (tmp_path / ".written.json").unlink()
    before = (tmp_path / "tables/results.md").read_text()
    os.utime(tmp_path / "tables/results.md", (page.stat().st_mtime + 2,) * 2)  # that release wrote the page first
    (edited := tmp_path / "tables/results.tex").write_text("my edits")
    os.utime(edited, (page.stat().st_mtime + 100,) * 2)
    with pytest.warns(KeptFileWarning):
        analysis.evaluate(TABLE.assign(std=9.0)).report(tmp_path)
    assert edited.read_text() == "my edits"
    assert (tmp_path / "tables/results.md").read_text() != before
    assert (tmp_path / "earlier-report/tables/results.md").read_text() == before


def test_a_killed_writers_file_is_removed_and_a_living_ones_is_not(tmp_path):
    (dead := tmp_path / ".report.html.0123abcd.part").write_text("half")
    with atomic_file(tmp_path / "answers.csv") as living:
        for path in (dead, living.name):
            os.utime(path, (0, 0))
        analysis.evaluate(TABLE).report(tmp_path)
    assert not list(tmp_path.glob(".*.part"))
    assert (tmp_path / "answers.csv").exists()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it stands for a full disk")
def test_files_that_belong_together_are_replaced_together_or_not_at_all(tmp_path):
    (old := tmp_path / "m.onnx").write_text("old")
    kind, full = OutputKind("any", lambda _: True), tmp_path / "m.model"
    full.symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space"):
        write_together([(old, kind, b"new"), (full, kind, b"new")])
    assert old.read_text() == "old"


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"split": ["train"] * 30 + ["test"] * 30, "patient_id": [*range(30)] * 2}, "group is in the test set too"),
        ({"split": ["train"] * 30 + ["test"] * 30, "image": [f"a{n}.png" for n in range(30)] * 2}, "id is in the test"),
        (
            {"split": ["train", "test", "abroad"] * 20, "patient_id": [n - 2 * (n % 3 == 2) for n in range(60)]},
            "group is in the external set 'abroad' too",
        ),
        ({"is_train": [0, 1] * 30}, "tell test rows from others"),
        ({"mean": [-999, *Y[1:]]}, "'mean' is a code"),
    ],
)
def test_a_leak_or_a_failed_prediction_is_refused(columns, message):
    with pytest.raises(InputError, match=message):
        analysis.evaluate(TABLE.assign(**columns))


def test_a_missing_row_is_refused_with_its_finding_and_the_remedy():
    rows = {"id": np.arange(60) // 2, "target": ["Hernia", "Mass"] * 30, "y": [0, 0, 1, 1] * 15, "probability": 0.3}
    with pytest.raises(InputError, match=r"row 6: this id has no row for 'Mass'\. Add one, .* leave y blank"):
        analysis.evaluate(pd.DataFrame(rows).drop(index=7))


def test_cases_whose_patient_is_unknown_stand_alone():
    patients = [*np.arange(40) // 2, *["", "anonymous"] * 10]
    assert "the 40 test groups" in str(analysis.evaluate(TABLE.assign(patient=patients)).verdict())


@pytest.mark.parametrize(
    ("names", "positive"), [(["DiseaseFree", "Recurred"], 1), (["non-melanoma skin cancer", "nevus"], None)]
)
def test_a_word_for_an_illness_inside_a_name_does_not_decide(names, positive):
    assert likely_positive(names) == positive
