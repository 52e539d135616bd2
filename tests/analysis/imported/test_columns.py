"""`evaluate` reads another tool's cells as a study would, and refuses a comparison that is unfair."""

import numpy as np
import pandas as pd
import pytest

import analysis

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(0, 2, 200)
SAID = np.where(RNG.random(200) < 0.9, TRUTH, 1 - TRUTH)
PATIENTS = np.repeat([f"MRN{7700100 + n}" for n in range(20)], 10)
Y = RNG.normal(100, 30, 200)
SLICES = pd.DataFrame({"y": Y, "mean": Y + np.repeat(RNG.normal(0, 8, 20), 10), "std": 5.0})


def labelled(truths, answers):
    return pd.DataFrame({"y": np.array(truths)[TRUTH], "predicted": np.array(answers)[SAID], "confidence": Y})


@pytest.mark.parametrize(
    ("truths", "answers"),
    [
        (["Benign", "Malignant"], ["benign", " MALIGNANT"]),
        ([0, 1], [False, True]),
        (["no", "yes"], [0.0, 1.0]),
        (["-", "+"], ["-", "+"]),
    ],
)
def test_two_spellings_are_one_class(truths, answers):
    assert analysis.evaluate(labelled(truths, answers)).summary()["accuracy"][0] == pytest.approx(
        (TRUTH == SAID).mean()
    )


@pytest.mark.parametrize(
    ("truths", "answers", "message"),
    [(["NA", "a"], ["b", "a"], "'y' is blank"), (["a", "b"], [0, 1], "Name them alike")],
)
def test_labels_that_cannot_be_matched_are_refused(truths, answers, message):
    with pytest.raises(ValueError, match=message):
        analysis.evaluate(labelled(truths, answers))


@pytest.mark.parametrize("split", ["validation", "test"])
def test_a_variant_that_lacks_a_fold_is_refused(split):
    table = pd.concat(
        SLICES.assign(variant=variant, fold=fold, split=part, id=[f"{part}{row}" for row in range(200)])
        for variant in "ab"
        for fold in (0, 1)
        for part in ("validation", "test")
        if (variant, fold, part) != ("b", 1, split)
    )
    with pytest.raises(ValueError, match=f"variant 'b' has no {split} rows in fold 1"):
        analysis.evaluate(table)


def test_a_column_of_patients_is_the_group():
    grouped = str(analysis.evaluate(SLICES.assign(group=PATIENTS)).verdict())
    assert str(analysis.evaluate(SLICES.assign(Patient_ID=PATIENTS)).verdict()) == grouped
    assert str(analysis.evaluate(SLICES.assign(who=PATIENTS), group="who").verdict()) == grouped
    assert str(analysis.evaluate(SLICES).verdict()) != grouped


def test_a_group_of_two_values_and_patients_on_both_sides_are_refused():
    with pytest.raises(ValueError, match="only 2 values"):
        analysis.evaluate(SLICES.assign(group=TRUTH))
    assert "subgroup_group" in set(analysis.evaluate(SLICES.assign(group=TRUTH), subgroups=["group"]).subgroups()["by"])
    for other in ("val", "train"):
        with pytest.raises(ValueError, match="in the test set too"):
            analysis.evaluate(SLICES.assign(patient=PATIENTS, split=["test", other] * 100))
    at_both = SLICES.assign(patient=PATIENTS, split=["site_b", "train"] * 50 + ["test"] * 100)
    with pytest.raises(ValueError, match="in the external set 'site_b' too"):
        analysis.evaluate(at_both)


@pytest.mark.parametrize("columns", [["patient_id"], ["accession"], ["code"], ["group", "copy"]])
def test_no_identifier_reaches_the_report(tmp_path, columns):
    analysis.evaluate(SLICES.assign(**dict.fromkeys(columns, PATIENTS))).report(tmp_path)
    assert not [path for path in tmp_path.rglob("*.*") if "MRN77" in path.read_text()]


def test_the_command_says_how_it_took_each_column_and_replaces_nothing_foreign(tmp_path, command):
    table = SLICES.assign(who=PATIENTS, site=np.array(["Київ", "Львів"])[TRUTH], note="x")
    table.to_csv(tmp_path / "t.csv", index=False, encoding="cp1251")
    words = ("evaluate", tmp_path / "t.csv", "--encoding", "cp1251", "--group", "who", "--subgroups", "site", "-o")
    code, out, _ = command(*words, tmp_path / "out")
    assert code == 0
    assert "Group: who. Subgroup: site. Not used: note." in " ".join(out.split())
    assert "Київ" in (tmp_path / "out/tables/subgroups.csv").read_text()
    assert command(*words, tmp_path / "out")[0] == 0
    for name, code in (("a/report.html", 2), ("b/tables/results.csv", 0)):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("mine")
        assert command(*words, tmp_path / name[0])[0] == code
        assert (tmp_path / name).read_text() == "mine"
