"""No patient is on two sides of a split, whatever shows whose the rows are."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import study
from search_spaces.common.patients import id_key, linked, names_patients
from tests.support.sites import prepared, write_site

PATIENTS = np.arange(90) // 3
PATIENT_COLUMNS = ["patient_id", "Subject ID", "pt.no", "MRN", "case_id", "Patienten-ID", "patient_id_anon", "USUBJID"]


def assert_by_patient(found):
    assert list(pd.factorize(found.data.groups)[0]) == list(PATIENTS)
    training, validation = found.split.folds[0]
    assert not set(PATIENTS[found.split.test]) & set(PATIENTS[np.r_[training, validation]])


@pytest.mark.parametrize("column", [*PATIENT_COLUMNS, "slide_id", "RID", "BraTS21ID", "NHS number"])
def test_a_column_of_patients_groups_unasked(tmp_path, column):
    found = prepared(write_site(tmp_path, **{column: PATIENTS + 100}))
    assert_by_patient(found)
    assert f"kept together by '{column}', in 30 groups" in str(found.inspection.notes[0])
    assert set(found.data.groups) <= set(found.data.ids)


@pytest.mark.parametrize(
    "column", ["patient_age", "Patient Sex", "subject_bmi", "inpatient", "n_patients", "Age of patient", "group"]
)
def test_a_fact_about_a_patient_is_no_id(column):
    assert not names_patients(column)


def test_a_narrower_group_and_other_spellings_are_joined_and_none_opts_out(tmp_path):
    forms = ["{}", "{:04}", "{}.0"]
    written = [forms[row % 3].format(patient) for row, patient in enumerate(PATIENTS)]
    site = write_site(tmp_path, patient=written, exam=np.arange(90) // 3 * 2 + (np.arange(90) % 3 > 0))
    assert_by_patient(prepared(site, group="exam"))
    assert_by_patient(prepared(site, group="patient"))
    assert prepared(site, group="none").data.groups is None


@pytest.mark.parametrize("value", ["ANON", "0", ""])
def test_one_value_for_all_rows_is_no_patient(tmp_path, value):
    site = write_site(tmp_path, patient_id=value, headers=lambda row: {"PatientID": value, "StudyInstanceUID": "1.2"})
    assert prepared(site).data.groups is None


def test_rows_with_no_known_patient_are_not_one_patient(tmp_path):
    found = prepared(write_site(tmp_path, patient=[*PATIENTS[:60], *["unknown", "", "Anonymous"] * 10]))
    assert len(set(found.data.groups)) == 20 + 30


@pytest.mark.parametrize(
    "headers",
    [
        lambda row: {"PatientID": f"MRN{row // 3}"},
        lambda row: {"PatientID": "anonymous", "PatientName": f"Name{row // 3}^Given"},
        lambda row: {"StudyInstanceUID": f"1.2.{row // 3}"},
    ],
)
def test_the_headers_group_and_their_ids_stay_out_of_the_tables(tmp_path, headers):
    found = prepared(write_site(tmp_path, headers=headers))
    assert_by_patient(found)
    assert set(found.data.groups) <= set(found.data.ids)


@pytest.mark.parametrize(
    "form",
    [
        "train/patient{p:05}/study1/view{k}.png",
        "sub-{p:02}_slice{k}.png",
        "{label}/{code}/{k}.png",
        "{code}_{k:03}.png",
        "{label}_{code}-{k}.png",
        "slice_{row}_{code}.png",
        "images_{shard:02}/{code}_{k}.png",
        "{k}_{code}.png",
        "{code}s{k}.png",
        "{code}.{k}.png",
        "{copy}{code}.png",
        "p{shard:02}/p{shard:02}{p:03}/{k}.png",
    ],
)
def test_the_paths_group(tmp_path, form):
    names = [
        form.replace("{copy}", ["", "flip_", "rot90_"][row % 3]).format(
            p=p, k=row % 3, row=row, code=f"QX{7 * p}", label=["ill", "well"][p % 2], shard=p % 12
        )
        for row, p in enumerate(PATIENTS)
    ]
    assert_by_patient(prepared(write_site(tmp_path, names)))


@pytest.mark.parametrize(
    "form", ["{label}_{number}.png", "{label}/{number}.png", "img_{row}_small.png", "{y}_{row}.png"]
)
def test_a_label_or_a_number_in_the_paths_is_no_patient(tmp_path, form):
    ages = np.arange(90) % 15 + 20
    names = [form.format(label=["cat", "dog"][row % 2], number=row // 2, row=row, y=ages[row]) for row in range(90)]
    assert prepared(write_site(tmp_path, names, y=ages)).data.groups is None


def test_a_slices_number_before_the_patient_is_passed_over(tmp_path):
    names = [f"{k:03}_QX{7 * p}.png" for p in range(10) for k in range(12)]
    assert list(pd.factorize(prepared(write_site(tmp_path, names)).data.groups)[0]) == list(np.arange(120) // 12)


@pytest.mark.parametrize(("form", "patients"), [("A{p}/{k}.png", 8), ("{k}_A{p}.png", 10)])
def test_a_part_of_the_paths_that_may_be_the_patient_is_a_question(tmp_path, form, patients):
    site = write_site(tmp_path, [form.format(p=p, k=k) for p in range(patients) for k in range(10)])
    with pytest.raises(study.InputError, match="may name a patient"):
        prepared(site)
    assert len(set(prepared(site, group={"pattern": "A([0-9]+)"}).data.groups)) == patients


def test_imagenets_names_hold_classes_and_no_patients(tmp_path):
    names = [f"train/n0{1400 + c}/n0{1400 + c}_{7 * k + c % 3}.png" for c in range(12) for k in range(8)]
    names += [f"val/n0{1400 + c}/ILSVRC2012_val_{4 * c + k:08}.png" for c in range(12) for k in range(4)]
    site = write_site(tmp_path, names, y=[name.split("/")[1] for name in names])
    assert prepared(site, task="classification").data.groups is None


def test_the_exams_in_the_headers_do_not_hide_the_patients_in_the_paths(tmp_path):
    names = [f"QX{7 * p}/{row}.dcm" for row, p in enumerate(PATIENTS)]
    site = write_site(tmp_path, names, headers=lambda row: {"StudyInstanceUID": f"1.{row // 3}.{row % 3 // 2}"})
    assert_by_patient(prepared(site))


def test_a_guess_that_cuts_across_the_given_group_is_passed_over(tmp_path):
    names = [f"m{row % 13}_{row}.png" for row in range(90)]
    assert_by_patient(prepared(write_site(tmp_path, names, who=PATIENTS), group="who"))


def test_a_lesion_joins_the_rows_whose_patient_is_unknown(tmp_path):
    patients = [str(patient) if patient < 28 else "" for patient in PATIENTS]
    assert_by_patient(prepared(write_site(tmp_path, patient_id=patients, lesion_id=PATIENTS + 100)))


@pytest.mark.parametrize(("column", "shared"), [("lesion_id", 30), ("patient_id", 1)])
def test_an_external_set_is_compared_by_every_sign_and_with_one_patient_too(tmp_path, column, shared):
    own = write_site(tmp_path / "a", **{column: [f"HAM_{patient}" for patient in PATIENTS]})
    other = write_site(tmp_path / "b", seed=1, **{column: [f"HAM_{patient % shared}" for patient in PATIENTS]})
    with pytest.raises(study.InputError, match=f"{shared} patients? that the study has seen"):
        prepared(own, external={"b": other})


def test_a_fixed_split_that_parts_a_patient_is_a_question(tmp_path):
    site = write_site(tmp_path, patient=PATIENTS, part=["train"] * 70 + ["test"] * 20)
    with pytest.raises(study.InputError, match=r"1 patient on two sides, by 'patient': 23\..*data.group to none"):
        prepared(site, split="part")
    assert len(prepared(site, split="part", group="none").split.test) == 20


@pytest.mark.parametrize(("column", "form"), [("patient", "{}"), ("subject_id", "{:06}"), ("PID", "P-{}")])
def test_the_studys_own_patients_are_no_external_set(tmp_path, column, form):
    own = write_site(tmp_path / "a", patient=np.arange(90) + 500)
    other = write_site(tmp_path / "b", seed=1, **{column: [form.format(number + 580) for number in range(90)]})
    with pytest.raises(study.InputError, match="10 patients that the study has seen"):
        prepared(own, external={"b": other})
    assert len(prepared(own, external={"b": other | {"group": "none"}}).sets["b"].rows) == 90


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"inputs": "patient_id"}, "identifies a patient"), ({"group": "y"}, "is also the target")],
)
def test_a_column_in_a_role_that_falsifies_the_scores_is_a_question(tmp_path, keys, message):
    with pytest.raises(study.InputError, match=message):
        prepared(write_site(tmp_path, patient_id=PATIENTS), **keys)


@given(st.integers(0, 10**9), st.sampled_from(["{:012}", "{}.0", " {} ", "P{}", "patient_{:03}", "Sub-{}"]))
def test_an_id_is_the_same_however_it_is_written(number, form):
    assert id_key(form.format(number)) == id_key(str(number))
    assert id_key(form.format(number)) != id_key(str(number + 1))


@given(st.lists(st.tuples(*[st.sampled_from(["", "a", "b", "c"])] * 2), min_size=1, max_size=8))
def test_rows_are_linked_as_a_brute_force_closure_links_them(rows):
    near = np.array([[any(a and a == b for a, b in zip(r, s, strict=True)) for s in rows] for r in rows])
    closure = np.linalg.matrix_power((near | np.eye(len(rows), dtype=bool)).astype(np.int64), 8) > 0
    sets = linked(list(np.array(rows, dtype=object).T))
    np.testing.assert_array_equal(sets[:, None] == sets, closure)
