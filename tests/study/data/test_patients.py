"""No patient is on two sides of a split, whatever shows whose the rows are."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import study
from search_spaces.common.patients import id_key, linked, names_patients
from search_spaces.loading import load_spec
from study.data.prepared import prepare
from tests.support.samples import small_spec
from tests.support.volume_files import dicom_slice

PATIENTS = np.arange(90) // 3


def write_site(folder, names=None, seed=0, headers=None, **columns):
    rng = np.random.default_rng(seed)
    names = names or [f"{number:08x}.{'dcm' if headers else 'png'}" for number in rng.integers(2**28, 2**32, 90)]
    for row, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(255, size=(8, 8), dtype=np.uint8)
        if headers:
            dicom_slice(pixels, **headers(row)).save_as(folder / name, enforce_file_format=True)
        else:
            Image.fromarray(pixels).save(folder / name)
    table = pd.DataFrame({"file": names, "y": rng.normal(size=len(names))} | columns)
    table.to_csv(folder / "labels.csv", index=False)
    return {"labels": folder / "labels.csv", "images": folder}


def prepared(site, **keys):
    return prepare(
        load_spec(small_spec({"task": "regression", "image": "file", "target": "y", "size": 8} | site | keys))
    )


def assert_by_patient(found):
    assert list(pd.factorize(found.data.groups)[0]) == list(PATIENTS)
    training, validation = found.split.folds[0]
    assert not set(PATIENTS[found.split.test]) & set(PATIENTS[np.r_[training, validation]])


@pytest.mark.parametrize("column", ["patient_id", "Subject ID", "PatientID", "pt.no", "MRN", "case_id", "slide_id"])
def test_a_column_of_patients_groups_unasked(tmp_path, column):
    found = prepared(write_site(tmp_path, **{column: PATIENTS + 100}))
    assert_by_patient(found)
    assert f"kept together by '{column}', in 30 groups" in str(found.inspection.notes[0])


@pytest.mark.parametrize("column", ["patient_age", "Patient Sex", "subject_bmi", "patient_outcome", "group", "case"])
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
    ],
)
def test_the_paths_group(tmp_path, form):
    names = [
        form.format(p=p, k=row % 3, row=row, code=f"QX{7 * p}", label=["ill", "well"][p % 2], shard=p % 12)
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
