"""The alarm for a batch that differs from the calibration data."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import study
from analysis.metrics.drift import Reference, differences, largest_gap
from search_spaces.augmentation import Augment
from search_spaces.geometry import Geometry
from study.serving import model_file
from study.serving.drift_alarm import DriftWarning, _looks
from tests.support.inline import run_inline
from tests.support.samples import small_spec, squares, write_data
from trainables.data.augment import augment
from trainables.data.corruptions import degrade

MEASURES = 6


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.lists(st.integers(0, 9), min_size=1, max_size=30))
def test_the_gap_is_scipys_statistic_also_with_ties(values, points):
    found = largest_gap(np.array(values, float), np.ones(len(values)), np.sort(points).astype(float))
    assert abs(found) == pytest.approx(stats.ks_2samp(values, points, method="asymp").statistic)


def patients(rng, images, each, shift=0.0):
    """Nine tenths of every measure's variance is the patient's."""
    groups = np.arange(images) // each
    values = 3 * rng.normal(size=(MEASURES, groups.max() + 1))[:, groups] + rng.normal(size=(MEASURES, images))
    return dict(zip("abcdef", values / 10**0.5 + shift, strict=True)), groups


def alarms(images, each, named=True, shift=0.0, each_in_study=None, repeats=100):
    rng, found = np.random.default_rng(0), []
    for _ in range(repeats):
        reference = Reference.of(*patients(rng, 200 * (each_in_study or each), each_in_study or each))
        measures, groups = patients(rng, images, each, shift)
        found.append(bool(differences(reference, measures, groups if named else None)))
    return np.mean(found)


@pytest.mark.parametrize("images", [30, 300, 10_000])
@pytest.mark.parametrize(
    ("each", "named", "each_in_study"), [(1, False, 1), (5, True, 5), (5, False, 5), (5, False, 1)]
)
def test_false_alarms_stay_below_five_percent(images, each, named, each_in_study):
    assert alarms(images, each, named, each_in_study=each_in_study, repeats=100 if images < 1000 else 25) <= 0.05


def test_a_small_difference_raises_no_alarm_and_a_large_one_does():
    assert alarms(10_000, 1, shift=0.15, repeats=25) == 0
    assert alarms(300, 1, shift=0.8, repeats=25) == 1
    assert alarms(30, 1, shift=1.5, repeats=25) == 1


@pytest.mark.parametrize("test", ["holdout", "cross"])
def test_predict_says_so_first_and_calibrating_mends_it(tmp_path, command, test):
    spec = small_spec(write_data(tmp_path, rows=400) | {"group": "patient"}, protocol={"folds": 2, "test": test})
    run_inline(spec, tmp_path / "run")
    model = study.export(tmp_path / "run", tmp_path / "model")
    images, table = squares(600, seed=1)
    dark = degrade(images[:, None], "brightness 4", np.random.default_rng(0))[:, 0]
    with warnings.catch_warnings(action="error"):
        study.load_predictor(model).predict(table, images=images)
    np.save(tmp_path / "dark.npy", dark[:300])
    code, _, errors = command("predict", model, tmp_path / "dark.npy", "-o", tmp_path / "out.csv")
    assert code == 0
    assert all(words in errors.splitlines()[0] for words in ("guarantees do not hold", "darker", "--calibrate"))
    answers = pd.read_csv(tmp_path / "out.csv")
    assert list(answers["refer"]) == [True] * 300
    only_bright = images[table["age"] > 200]  # each is like the training images, and the batch is not
    with pytest.warns(DriftWarning):
        reasons = study.load_predictor(model).predict(only_bright)["reason"]
    assert reasons.str.startswith("drift").mean() > 0.9
    np.savez(tmp_path / "new.npz", x=dark[300:])
    table[300:].to_csv(tmp_path / "new.csv", index=False)
    (tmp_path / "new.yaml").write_text("data: {labels: new.csv, arrays: new.npz}")
    study.export(tmp_path / "run", model, calibrate=tmp_path / "new.yaml")
    _, _, errors = command("predict", model, tmp_path / "dark.npy", "-o", tmp_path / "out.csv")
    assert "guarantees" not in errors
    assert pd.read_csv(tmp_path / "out.csv")["refer"].mean() < 0.2


def test_the_reference_of_a_large_sorted_table_has_all_of_its_kinds(tmp_path, monkeypatch):
    monkeypatch.setattr("study.exporting.exporter.FAMILIAR_ROWS", 60)
    data = write_data(tmp_path, rows=600)
    table = pd.read_csv(data["labels"], dtype={"id": str})
    table.sort_values("age").to_csv(data["labels"], index=False)
    run_inline(small_spec(data, protocol={"test_share": 0.6}), tmp_path / "run")
    predictor = study.load_predictor(study.export(tmp_path / "run", tmp_path / "m", level=0.7))
    with warnings.catch_warnings(action="error", category=DriftWarning):
        assert len(predictor.predict(squares(300, seed=1)[0])) == 300


def test_a_model_file_holds_no_patients_own_input(tmp_path):
    data = write_data(tmp_path, rows=200)
    weights = np.random.default_rng(0).uniform(40, 110, 200).round(3)
    pd.read_csv(data["labels"], dtype=str).assign(weight=weights).to_csv(data["labels"], index=False)
    run_inline(small_spec(data | {"inputs": "weight"}), tmp_path / "run")
    _, description = model_file.read(study.export(tmp_path / "run", tmp_path / "m"))
    [known] = description.rules.input_ranges
    stored = {known.low, known.high, *description.drift.by_image["input weight"]}
    assert stored <= set(range(40, 111, 5))


def test_an_absent_view_changes_neither_a_cases_looks_nor_its_contrast():
    views = torch.tensor(squares(2)[0])[None, :, None]
    padded = torch.cat([views, torch.zeros_like(views)], dim=1)
    looks = [pd.DataFrame(_looks(case, Geometry("views", 1, 16, 16, case.shape[1]))) for case in (views, padded)]
    pd.testing.assert_frame_equal(*looks)
    augmented = []
    for case in (views, padded):
        torch.manual_seed(0)
        augmented.append(augment(case, Augment(contrast=0.5))[0][:, :2])
    torch.testing.assert_close(*augmented)
