"""A study for a journal: named classes, calibration, weights, every row tested once, and guarantees by class."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

import analysis
import study
from study.storage.run_folder import RunFolder
from tests.support.inline import execute, pretend, run_inline
from tests.support.samples import small_spec, write_data

pytestmark = pytest.mark.filterwarnings("ignore:the study warned")


def rare_disease(rows, seed=0):
    """Feature vectors, of which a tenth are ill. The best classifier's log odds are 2 x - 2 + log(1 / 9)."""
    rng = np.random.default_rng(seed)
    y = (rng.random(rows) < 0.1).astype(int)
    return (rng.normal(size=(rows, 2)) + np.c_[2 * y, 0 * y]).astype(np.float32), y


def disease_spec(**blocks):
    data = {"task": "classification", "arrays": rare_disease(4000), "classes": {0: "well", 1: "ill"}, "positive": "ill"}
    blocks = {
        "search": {"epochs": 25, "batch_size": 64},
        "protocol": {"test_share": 0.5, "objective": "nll", "calibrate": True},
    } | blocks
    return small_spec(data, variants={"backbone": "features"}, **blocks)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run_inline(disease_spec(), folder := tmp_path_factory.mktemp("run"))
    return folder


def test_calibration_and_names_train_nothing_and_the_report_shows_before_and_after(run, tmp_path):
    plain = disease_spec(protocol={"test_share": 0.5, "objective": "nll"})
    del plain["data"]["classes"], plain["data"]["positive"]
    assert run_inline(plain, shutil.copytree(run, tmp_path / "plain")) == []
    before, after = study.load(tmp_path / "plain"), study.load(run)
    assert (before.classes, after.classes) == (["0", "1"], ["well", "ill"])
    assert (
        after.summary()["roc_auc"][0] == pytest.approx(before.summary()["roc_auc"][0]) == pytest.approx(0.92, abs=0.03)
    )
    assert after.summary()["nll"][0] < before.summary()["nll"][0]
    after.report(tmp_path)
    scores = pd.read_csv(tmp_path / "tables/winner-scores.csv", index_col=0)
    assert float(scores.loc["NLL (nats)", "Before calibration"].split()[0]) == pytest.approx(
        before.summary()["nll"][0], abs=1e-3
    )
    assert list(pd.read_csv(tmp_path / "tables/cohort.csv", thousands=",")["Images"]) == [1200, 800, 2000]
    answers = study.load_predictor(study.export(run, tmp_path / "m")).predict(rare_disease(4000)[0])
    rows = after.predictions().query("split == 'test'")["id"].astype(int)
    assert list(answers["p_ill"][rows]) == pytest.approx(
        np.exp(after.log_probabilities(after.verdict().winner, 0, "test")[:, 1]), abs=1e-5
    )


def test_class_weights_keep_the_true_prevalence(tmp_path):
    run_inline(
        disease_spec(search={"class_weights": "balanced", "epochs": 40, "head_lr": 0.05}, protocol={"test_share": 0.5}),
        tmp_path,
    )
    summary = study.load(tmp_path).summary()
    assert (summary["calibration_intercept"][0], summary["calibration_slope"][0]) == pytest.approx((0, 1), abs=0.3)


def test_the_models_promises_hold_for_the_rare_class_on_new_cases(run, tmp_path):
    x, y = rare_disease(20_000, seed=1)

    def answers(**options):
        predictor = study.load_predictor(study.export(run, tmp_path / "m", **options))
        return predictor.predict(x), predictor.card

    found, card = answers(sensitivity=0.9)
    assert 0.9 <= (found["refer"] | (found["predicted"] == "ill"))[y == 1].mean() < 0.99
    assert found["set"].str.contains("ill")[y == 1].mean() > 0.84
    assert "at least 90% of the cases of 'ill' are called so or referred" in card
    found, card = answers(coverage="overall", risk=0.15)
    assert found["set"].str.contains("ill")[y == 1].mean() < 0.7
    assert "exceeds the share of 'ill'" in card
    found, card = answers(refer=0.2)
    assert found["refer"].mean() == pytest.approx(0.2, abs=0.04)
    wrong = ((found["predicted"] == "ill") != y)[~found["refer"]].mean()
    assert wrong <= float(re.search(r"at most ([0-9.]+)% of the accepted", card)[1]) / 100 < wrong + 0.03
    with pytest.raises(study.InputError, match="takes 299 calibration rows of 'ill'"):
        answers(sensitivity=0.99)


def test_ensembles_are_searched_on_rows_that_did_not_choose_their_parent(tmp_path):
    spec = small_spec(
        write_data(tmp_path, rows=60), variants={"ensemble": ["none", "sgd"]}, protocol={"trials": 4, "folds": 3}
    )
    started = run_inline(spec, tmp_path / "run", pretend)
    assert [
        sum(stage.kind == kind and stage.fold == fold for stage in started)
        for kind in ("fit", "ensemble")
        for fold in range(3)
    ] == [4, 1, 1, 1, 4, 1]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_cross_tests_every_row_once_by_a_model_that_never_saw_its_group(tmp_path, task):
    data = write_data(tmp_path, task) | {"group": "patient", "subgroups": "sex"}
    protocol = {
        "test": "cross",
        "folds": 3,
        "trials": 2,
        "calibrate": True,
        "objective": "mae" if task == "regression" else "roc_auc",
    }
    spec, groups = small_spec(data, variants={"ensemble": ["none", "sgd"]}, protocol=protocol), np.arange(120) // 2

    def watched(schedule, work, job):
        assert work.stage.fold == work.run.searched_fold  # so no fold takes its settings from another
        if "held_out" in job.files:
            fold, tested = np.load(job.files["rows"].path), np.load(job.files["held_out"].path)["test_index"]
            assert not set(groups[tested]) & set(groups[np.r_[fold["train_index"], fold["validation_index"]]])
        execute(schedule, work, job)

    run_inline(spec, tmp_path / "run", watched)
    assert run_inline(spec, tmp_path / "run") == []
    results = study.load(tmp_path / "run")
    assert results.complete
    assert len(results.trials()) == 2 * 3 * 2
    assert [each.ended_trials for each in RunFolder(tmp_path / "run").progress().variants] == [6, 6]
    tested = results.predictions().query("split == 'test' and variant.str.contains('sgd')")
    assert sorted(tested["id"]) == [f"{row:04d}" for row in range(120)]
    metric, value = (
        ("mae", (tested["y"] - tested["mean"]).abs().mean())
        if task == "regression"
        else ("accuracy", (tested["y"] == tested["predicted"]).mean())
    )
    assert (
        results.summary()[metric][1]
        == pytest.approx(value)
        == analysis.evaluate(results.predictions()).summary()[metric][1]
    )
    assert "nested" in results.report(include_images=True).read_text()
    for options, words in (({}, "are approximate"), ({"fold": 1}, "These are exact")):
        card = study.load_predictor(study.export(results, tmp_path / "m", level=0.8, refer=0.2, **options)).card
        assert words in card
        assert "by group and" in card


def test_after_cross_the_combined_model_refers_about_the_share_that_was_asked_for(tmp_path):
    spec = disease_spec(protocol={"test": "cross", "folds": 3, "trials": 2}, search={"epochs": 3})
    run_inline(spec, tmp_path / "run")
    predictor = study.load_predictor(study.export(tmp_path / "run", tmp_path / "m", refer=0.3))
    assert predictor.predict(rare_disease(5000, seed=1)[0])["refer"].mean() == pytest.approx(0.3, abs=0.04)
    assert "Settings of fold 2" in predictor.card


@pytest.mark.parametrize("test", ["holdout", "cross"])
@pytest.mark.parametrize("stages", [1, 3])
def test_a_half_finished_study_has_a_report(tmp_path, test, stages):
    done = []

    def some_then_stop(*job):
        if len(done) == stages:
            raise KeyboardInterrupt
        done.append(execute(*job))

    with pytest.raises(KeyboardInterrupt):
        run_inline(
            disease_spec(search={"epochs": 1}, protocol={"test": test, "folds": 3, "calibrate": True}),
            tmp_path,
            some_then_stop,
        )
    assert "no verdict" in study.load(tmp_path).report().read_text()


def test_init_proposes_the_positive_class_calibration_and_cross_for_small_data(tmp_path, command, monkeypatch):
    data = write_data(tmp_path, rows=60)
    table = pd.read_csv(data["labels"], dtype=str)
    table[["id"]].assign(label=np.where(table["kind"] == "dim", "normal", "lesion")).to_csv(data["labels"], index=False)
    monkeypatch.chdir(tmp_path)
    assert command("init", "labels.csv", "--images", "images")[0] == 0
    spec = yaml.safe_load((tmp_path / "spec.yaml").read_text())
    assert spec["data"]["positive"] == "lesion"
    assert spec["protocol"]["test"] == "cross"
    assert spec["protocol"]["calibrate"]
    said = " ".join(
        command("plan", "spec.yaml", "--set", "variants.backbone=small_cnn", "--set", "protocol.trials=4")[1].split()
    )
    assert "20 fits a variant" in said
    assert "This study can tell two variants apart if they differ by about" in said
