"""The paper's figures are those of the model that an export ships, and its sentences are true."""

import re

import numpy as np
import pandas as pd
import pytest

import analysis
import study
from tests.support.inline import run_inline
from tests.support.samples import small_spec, write_data, write_findings


def exact(run, name):
    return pd.read_csv(run / f"tables/{name}.csv")


@pytest.mark.parametrize("task", ["regression", "classification", "multilabel"])
def test_the_tables_and_the_card_have_the_exported_models_scores(tmp_path, task):
    data = write_findings(tmp_path / "data") if task == "multilabel" else write_data(tmp_path / "data", task)
    protocol = {"trials": 1, "folds": 2, "test_share": 0.3, "calibrate": True}
    run_inline(small_spec(data, protocol=protocol), run := tmp_path / "run")
    results = study.load(run)
    results.report()
    model = study.load_predictor(study.export(run, tmp_path / "m", level=0.7, refer=0.2))
    card = model.card
    table = pd.read_csv(data["labels"], dtype={"id": str})
    tested = results.predictions().query("split == 'test'")["id"].astype(str)
    table[table[data["image"]].astype(str).isin(tested)].to_csv(rows := tmp_path / "data/test.csv", index=False)
    answers = model.predict(rows, images=data["images"])
    served, published = analysis.evaluate(answers).summary().iloc[0], exact(run, "final-scores").set_index("metric")
    for name in ("rmse", "crps", "nll", "roc_auc", "accuracy", "brier"):
        if name in served:
            assert published["value"][name] == pytest.approx(served[name], rel=1e-4)

    first = exact(run, "results").iloc[0]
    assert (first["Variant"], first["Verdict"]) == ("linear, 2 folds combined", "final")
    assert exact(run, "winner-scores").set_index("Score").iloc[0, 0] in card
    assert int(re.search(r"Expect (\d+)% \(", card)[1]) == pytest.approx(20, abs=2)
    assert "may be as low as" in card
    if task == "classification":
        assert exact(run, "winner-confusion").iloc[:, 1:].to_numpy().sum() == tested.nunique()
        assert exact(run, "winner-confusion").iloc[:, 1:].to_numpy().dtype.kind == "i"


def test_a_baseline_has_the_same_inputs_and_no_image_and_the_methods_are_true(tmp_path):
    def site(name, **options):
        data = write_data(tmp_path / name, "regression", **options)
        table = pd.read_csv(data["labels"], dtype={"id": str}).rename(columns={"age": "age (years)"})
        clue = table["age (years)"] + np.random.default_rng(0).normal(0, 10, len(table))
        table.assign(clue=clue, part=np.resize(["train", "train", "test"], len(table))).to_csv(
            data["labels"], index=False
        )
        return data | {"target": "age (years)", "unit": "years", "inputs": "clue", "split": "part", "group": "none"}

    variants = {"backbone": "mlp", "output": "linear", "ensemble": "bootstrap"}
    run_inline(small_spec(site("a"), variants=variants, protocol={"trials": 1, "folds": 1}), run := tmp_path / "run")
    study.load(run).report()
    rmse = exact(run, "results").set_index("Variant").filter(like="RMSE").squeeze(axis=1)
    assert rmse["clue alone"] == pytest.approx(10, rel=0.3)
    assert rmse["training mean"] > 3 * rmse["clue alone"]
    methods = (run / "methods.md").read_text()
    for sentence in (
        "the outcome age (years). ",
        "fixed which rows were for test",
        "predicted from clue alone",
    ):
        assert sentence in methods
    assert "augment" not in methods
    assert ("The network that it builds on was trained" in methods) == ("bootstrap" in study.load(run).verdict().winner)
    card = study.load_predictor(study.export(run, tmp_path / "m", variant="bootstrap")).card
    assert "**Network's settings:** epochs 4" in card


def test_findings_that_differ_by_a_hyphen_stay_apart_in_another_set_and_a_set_may_have_none(tmp_path):
    def site(name, lists, **options):
        data = write_data(tmp_path / name, "classification", **options)
        table = pd.read_csv(data["labels"], dtype={"id": str})
        table.assign(found=np.resize(lists, len(table)))[[data["image"], "found"]].to_csv(data["labels"], index=False)
        return {key: data[key] for key in ("labels", "images", "image")}

    own = site("a", ["T1-2", "T12", "T1-2|T12"]) | {"task": "multilabel", "target": "found", "separator": "|"}
    sets = {"b": site("b", ["T1-2", "No Finding"], seed=5), "controls": site("c", ["No Finding"], seed=6)}
    run_inline(small_spec(own | {"size": 16, "external": sets}, protocol={"trials": 1, "folds": 1}), tmp_path / "run")
    results = study.load(tmp_path / "run")
    shares = results.predictions().groupby(["split", "target"])["y"].mean()
    assert [list(shares[name]) for name in sets] == [[0.5, 0], [0, 0]]
    assert 0 <= results.summary("controls")["specificity"][0] <= 1
    assert results.report().exists()
