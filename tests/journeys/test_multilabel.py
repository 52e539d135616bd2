"""Several findings an image, from the table to the exported model."""

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics

import analysis
import study
from analysis.metrics import findings
from analysis.predictions import FindingsPrediction, Scored
from analysis.tasks import TASKS
from search_spaces.loading import load_spec
from study.data.prepared import prepare
from study.engine.listener import Listener
from study.other_data.request import Request, score_sets
from tests.support.inline import inline_backend, run_inline
from tests.support.samples import small_spec, write_findings

NAMES = ["Bright", "Low", "Rare", "Right side"]


def made_up(seed, rows=80):
    rng = np.random.default_rng(seed)
    odds = rng.normal(-1, 2, (rows, 3)).round(1)
    y = np.where(rng.random((rows, 3)) < 0.2, np.nan, rng.random((rows, 3)) < expit(odds))
    return Scored(y, FindingsPrediction(odds, np.tile([0.0, -1, -2], (rows, 1)), np.zeros((rows, 3))))


@given(st.integers(0, 1000))
def test_scores_are_scikit_learns_on_the_known_cells(seed):
    scored, task = made_up(seed), TASKS["multilabel"](list("abc"))
    known, p, called = np.isfinite(scored.y), expit(scored.prediction.log_odds), scored.prediction.called
    theirs = {
        "roc_auc": (metrics.roc_auc_score, p),
        "average_precision": (metrics.average_precision_score, p),
        "sensitivity": (metrics.recall_score, called),
        "ppv": (metrics.precision_score, called),
        "f1": (metrics.f1_score, called),
    }
    for key, (function, said) in theirs.items():
        each = [function(scored.y[known[:, n], n], said[known[:, n], n]) for n in range(3)]
        assert [task.every_metric[f"{key}[{name}]"](scored) for name in "abc"] == pytest.approx(each)
        assert task.every_metric[key](scored) == pytest.approx(np.mean(each))
    assert task.metrics["nll"](scored) == pytest.approx(metrics.log_loss(scored.y[known], p[known]))
    false, true, _ = metrics.roc_curve(scored.y[known[:, 0], 0], p[known[:, 0], 0])
    own = scored.prediction.log_odds[:, 0] >= findings.youden_thresholds(scored.y, scored.prediction.log_odds)[0]
    assert own[scored.y[:, 0] == 1].mean() - own[scored.y[:, 0] == 0].mean() == pytest.approx((true - false).max())


def test_the_share_of_missed_findings_is_controlled_and_not_by_much_more():
    task, missed = TASKS["multilabel"](list("abc")), []
    for seed in range(400):
        new, threshold = made_up(1000 + seed), task.guarantees.conformal_threshold(made_up(seed), 0.8)
        missed.append(1 - task.guarantees.covers(new, threshold)[task.guarantees.coverable(new)].mean())
    assert 0.16 < np.mean(missed) <= 0.205


def test_both_forms_of_the_labels_give_one_study_whose_split_spreads_the_findings(tmp_path):
    data = write_findings(tmp_path)
    listed, flagged = (
        prepare(load_spec({"data": each})) for each in (data, data | {"target": NAMES[::-1], "separator": None})
    )
    assert listed.fingerprint() == flagged.fingerprint()
    assert list(listed.data.names) == NAMES
    assert any("Rare (3)" in note.text for note in listed.inspection.warnings)
    counts = [listed.data.targets[rows, 1].sum() for _, rows in listed.split.folds]
    assert max(counts) - min(counts) <= 3


def test_unknown_cells_must_be_declared_and_then_teach_nothing(tmp_path):
    data = write_findings(tmp_path) | {"target": NAMES, "separator": None}
    table = pd.read_csv(data["labels"], dtype=str)
    table.loc[(table["Bright"] == "0") & (table.index % 5 > 0), "Bright"] = "-1.0"
    table.loc[7, "Low"] = ""
    table.to_csv(data["labels"], index=False)
    with pytest.raises(study.InputError, match=r"(?s)neither 0 nor 1 in 'Bright'.*row 9.*add it to data.unknown"):
        study.load_dataset({"data": data})
    run_inline(small_spec(data | {"unknown": [-1, "blank"]}, search={"epochs": 15}), tmp_path / "run")
    rows = study.load(tmp_path / "run").predictions().query("target == 'Bright' and split == 'test'")
    assert rows["y"].isna().mean() > 0.4
    assert study.load(tmp_path / "run").summary()["roc_auc[Bright]"][0] > 0.9


def test_a_list_that_is_missing_is_not_taken_for_no_finding(tmp_path):
    data = write_findings(tmp_path, 30)
    table = pd.read_csv(data["labels"], dtype=str)
    table.loc[[5, 6], "findings"] = ["n/a", ""]
    table.to_csv(data["labels"], index=False)
    with pytest.raises(study.InputError, match="1 row with no list of findings"):
        study.load_dataset({"data": data})
    with pytest.raises(study.InputError, match=r"1 row with an empty 'findings', where other rows say.*row 8"):
        study.load_dataset({"data": data | {"unknown": "n/a"}})
    targets = study.load_dataset({"data": data | {"unknown": "n/a", "absent": "blank"}}).targets
    assert np.isnan(targets[5]).all()
    assert np.isnan(study.load_dataset({"data": data | {"unknown": "blank"}}).targets[5:7]).all()


def test_from_init_to_evaluate(tmp_path, command):
    data, site = write_findings(tmp_path), write_findings(tmp_path / "b", 100, seed=1)
    assert command("init", data["labels"], "-o", tmp_path / "s.yaml")[0] == 0
    written = yaml.safe_load((tmp_path / "s.yaml").read_text())["data"]
    assert {key: data[key] for key in ("task", "target", "separator", "group")}.items() <= written.items()
    assert written["subgroups"] == "sex"
    spec = small_spec(
        data, variants={"ensemble": "sgld"}, search={"epochs": 15}, protocol={"folds": 2, "calibrate": True}
    )
    run_inline(spec, run := tmp_path / "run")
    score_sets(run, Request(site["labels"], name="b", corrupt=True), Listener(), inline_backend([]))
    code, out, _ = command("report", run, "--include-images")
    assert code == 0
    assert "averaged over the findings" in " ".join(out.split())
    assert "learned nothing" not in out
    results = study.load(run)
    for split in ("test", "b"):
        assert (results.summary(split)["roc_auc"] > 0.9).all()
        again = analysis.evaluate(results.predictions()).summary(split)
        for name in ("roc_auc", "sensitivity", "nll"):
            assert list(again[name]) == pytest.approx(list(results.summary(split)[name]), rel=1e-4)
    assert "too few" in pd.read_csv(run / "tables/winner-classes.csv", index_col=0)["Cases"]["Rare"]

    code, out, _ = command("export", run, "-o", tmp_path / "m", "--refer", 0.2, "--level", 0.8)
    assert code == 0
    assert "its set misses at most 20%" in out
    assert command("predict", tmp_path / "m", site["labels"], "-o", tmp_path / "answers.csv")[0] == 0
    answers = pd.read_csv(tmp_path / "answers.csv", keep_default_na=False)
    assert list(answers["Bright_y"]) == list(answers["Bright"])
    assert list(answers["predicted"].str.contains("Bright")) == list(
        answers["Bright_probability"] >= answers["Bright_threshold"]
    )
    assert command("evaluate", tmp_path / "answers.csv", "-o", tmp_path / "judged")[0] == 0
    area = pd.read_csv(tmp_path / "judged/tables/summary.csv")["roc_auc[Low]"][0]
    assert area == pytest.approx(metrics.roc_auc_score(answers["Low"], answers["Low_probability"]))


def test_an_arrays_findings_keep_their_order_or_take_its_names(tmp_path):
    x, y = np.random.default_rng(0).random((60, 8)), np.random.default_rng(1).integers(2, size=(60, 14))
    np.savez(tmp_path / "numbered.npz", x=x, y=y)
    np.savez(tmp_path / "named.npz", x=x, y=y[:, :2], classes=["Nodule", "Edema"])
    numbered, named = (
        study.load_dataset({"data": {"task": "multilabel", "arrays": tmp_path / f"{name}.npz"}})
        for name in ("numbered", "named")
    )
    assert np.array_equal(numbered.targets, y)
    assert (list(named.names), named.targets.tolist()) == (["Edema", "Nodule"], y[:, [1, 0]].tolist())


def test_the_cohort_table_does_not_count_an_unknown_finding_as_absent(tmp_path):
    data = write_findings(tmp_path, rows=200)
    table = pd.read_csv(data["labels"], dtype={"id": str})
    table.assign(Low=table["Low"].where(table["Low"] == 1, -1)).to_csv(data["labels"], index=False)
    columns = {"target": ["Bright", "Low"], "separator": None, "unknown": ["-1"]}
    run_inline(small_spec(data | columns), tmp_path / "run")
    cohort = pd.read_csv(study.load(tmp_path / "run").report().parent / "tables/cohort.csv")
    assert cohort["Low"].str.fullmatch(r"(\d+) of \1 \(100%\)").all()
