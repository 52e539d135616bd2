"""Outliers and external sets are read as the study's own rows are, whether the spec names them or `study test`."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import study
from search_spaces.loading import load_spec
from study.engine.listener import Listener
from study.other_data.request import Request, score_sets
from study.runner import run_study
from tests.support.inline import inline_backend, run_inline
from tests.support.samples import small_spec, write_data, write_exams


def write_scans(folder, rows, seed):
    """16 bits, with the finding in a narrow range between air and bone."""
    rng = np.random.default_rng(seed)
    folder.mkdir()
    for row in range(rows):
        pixels = rng.integers(900, 1000, (16, 16))
        pixels[: 4 + 6 * (row % 2)] += 60
        pixels[0, :2] = 0, 3000
        Image.fromarray(pixels.astype(np.uint16)).save(folder / f"{row}.png")
    table = pd.DataFrame({"file": [f"{row}.png" for row in range(rows)], "label": ["well", "ill"] * (rows // 2)})
    table.to_csv(folder / "labels.csv", index=False)
    keys = {"task": "classification", "image": "file", "target": "label", "size": 16, "window": [880, 1100]}
    return keys | {"labels": str(folder / "labels.csv"), "images": str(folder)}


def test_outliers_get_the_studys_window_in_the_spec_and_later(tmp_path):
    data, like_the_study = write_scans(tmp_path / "a", 160, 0), write_scans(tmp_path / "b", 120, 1)["images"]
    run_inline(small_spec(data | {"ood": {"images": like_the_study}}), tmp_path / "named")
    run_inline(small_spec(data), tmp_path / "later")
    score_sets(tmp_path / "later", Request(tmp_path / "b", name="ood"), Listener(), inline_backend([]))
    named, later = (study.load(tmp_path / run).summary()["ood_auroc"][0] for run in ("named", "later"))
    assert named == pytest.approx(later)
    assert named == pytest.approx(0.5, abs=0.2)


def test_pictures_that_the_window_does_not_fit_are_neither_tested_nor_calibrated_on(tmp_path):
    run_inline(small_spec(write_scans(tmp_path / "a", 80, 0)), tmp_path / "run")
    write_scans(tmp_path / "b", 40, 1)
    for path in (tmp_path / "b").glob("*.png"):
        Image.fromarray((np.asarray(Image.open(path)) % 256).astype(np.uint8)).save(path)
    with pytest.raises(study.InputError, match="its images have 8 bits"):
        score_sets(tmp_path / "run", Request(tmp_path / "b/labels.csv"), Listener(), inline_backend([]))
    with pytest.raises(study.InputError, match="its images have 8 bits"):
        study.export(tmp_path / "run", tmp_path / "m", calibrate=tmp_path / "b/labels.csv", level=0.7)


def test_sets_follow_the_studys_filter_share_its_backend_and_leave_with_their_key(tmp_path):
    data = write_data(tmp_path / "a") | {"where": {"sex": "F"}}
    site = write_data(tmp_path / "b", rows=40, seed=1)
    source = {key: site[key] for key in ("labels", "images", "image")}
    spec, starts = small_spec(data | {"external": {"b": source}, "ood": source}), []

    def backend(schedule, tick):
        starts.append(schedule)
        inline_backend([])(schedule, tick)

    run_study(load_spec(spec), "spec", tmp_path / "run", Listener(), backend)
    assert len(starts) == 1
    women = set(pd.read_csv(site["labels"], dtype=str).query("sex == 'F'")["id"])
    tested = study.load(tmp_path / "run").predictions().groupby("split")["id"].agg(set)
    assert 0 < len(women) < 40
    assert tested["b"] == tested["ood"] == women

    assert run_inline(small_spec(data), tmp_path / "run") == []
    assert set(study.load(tmp_path / "run").predictions()["split"]) == {"validation", "test"}


def test_outliers_are_gathered_into_cases_and_a_case_may_lack_a_cell(tmp_path):
    other = write_exams(tmp_path / "b", 10, seed=1, most=6)
    data = write_exams(tmp_path / "a", 80) | {"ood": {key: other[key] for key in ("labels", "images", "image")}}
    run_inline(small_spec(data), tmp_path / "run")
    outliers = study.load(tmp_path / "run").predictions().query("split == 'ood'")
    table = pd.read_csv(other["labels"])
    assert sorted(outliers["id"]) == sorted(set(table["exam"]))

    predictor = study.load_predictor(study.export(tmp_path / "run", tmp_path / "m", level=0.7))
    table["dose"] = pd.array([None, *[1] * (len(table) - 1)], dtype="Int64")
    assert len(predictor.predict(table, images=other["images"])) == 10


def test_a_sets_problem_is_named_once(tmp_path):
    data = write_data(tmp_path)
    outliers = {"labels": data["labels"], "images": data["images"], "image": "file"}
    with pytest.raises(study.InputError) as refusal:
        run_inline(small_spec(data | {"ood": outliers}), tmp_path / "run")
    assert str(refusal.value).count("there is no column 'file'") == 1
