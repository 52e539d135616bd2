"""Labels and inputs that would be learned as something they are not."""

import numpy as np
import pytest

import study
from search_spaces.loading import load_spec
from study.data.prepared import prepare
from tests.support.samples import small_spec
from tests.support.sites import prepared, write_site


def test_masks_beside_their_images_are_left_out(tmp_path):
    forms = ["{}/images/{}.png", "{}/masks/{}.png", "{}/images/{}_mask.png"]
    write_site(tmp_path, [form.format(label, k) for form in forms for label in "ab" for k in range(20)])
    found = prepare(load_spec(small_spec({"task": "classification", "images": tmp_path, "size": 8})))
    assert len(found.data) == 40
    assert not any("mask" in name for name in found.data.ids)


@pytest.mark.parametrize("code", ["-1", "999", "Unknown"])
def test_a_class_that_looks_like_a_missing_label_is_a_question(tmp_path, code):
    site = write_site(tmp_path, y=["0", "1", code] * 30) | {"task": "classification"}
    with pytest.raises(study.InputError, match=f"whose class is '{code}'"):
        prepared(site)
    assert [len(prepared(site, **{key: [code]}).data.names) for key in ("unknown", "real")] == [2, 3]


@pytest.mark.parametrize(
    ("cell", "names"),
    [("['a',\xa0'b']", ["a", "b"]), ("(L) a|b (R)", ["(L) a", "a", "b", "b (R)"]), ("['a', 'b", None), ("a, b", None)],
)
def test_a_list_of_findings_is_read_as_it_is_meant_or_refused(tmp_path, cell, names):
    site = write_site(tmp_path, y=["a", "b", cell] * 30) | {"task": "multilabel", "separator": "|"}
    if names:
        assert list(prepared(site).data.names) == names
    else:
        with pytest.raises(study.InputError, match=r"cut off|made of others"):
            prepared(site)


def test_a_code_inside_a_long_tail_is_a_question(tmp_path):
    site = write_site(tmp_path, y=np.r_[np.random.default_rng(0).lognormal(5, 1.5, 80).round(1), [999] * 10])
    with pytest.raises(study.InputError, match=r"data.unknown to \[999\]"):
        prepared(site)


def test_ages_with_a_unit_are_no_categories_and_a_word_may_mean_unknown(tmp_path):
    site = write_site(tmp_path, age=[f"{row:03}Y" for row in range(90)], bmi=["UNK", *range(120, 209)])
    with pytest.raises(study.InputError, match="'000Y', which would be taken for categories"):
        prepared(site, inputs="age")
    assert len(prepared(site, inputs="bmi", unknown=["UNK"]).data) == 89


def test_a_scale_whose_name_has_another_unit_is_a_question(tmp_path):
    with pytest.raises(study.InputError, match="is in cm, and the target is in mm"):
        prepared(write_site(tmp_path, **{"pixel size(cm)": 0.1}), scale="pixel size(cm)", unit="mm")
