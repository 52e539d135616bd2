"""What a methods paper needs of one run: distributions from the search to the export, and the reviewer's files."""

import json
import shutil
import warnings

import numpy as np
import onnxruntime
import optuna
import pandas as pd
import pytest
import torch
from optuna.storages.journal import JournalFileBackend
from PIL import Image
from scipy import stats

import analysis
import study
from tests.support.inline import run_inline
from tests.support.samples import small_spec, write_data

OUTPUTS = ["evidential", "quantile", "gaussian"]
pytestmark = pytest.mark.filterwarnings("ignore:.*guarantees do not hold")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    variants = [
        {"backbone": "mlp", "output": OUTPUTS},
        {"backbone": "mlp", "output": "gaussian", "setup": {"fifth": {"train_share": 0.2}}},
    ]
    data = write_data(folder / "data", rows=400) | {"group": "patient", "where": {"sex": ["F", "M"]}}
    protocol = {"trials": 4, "folds": 2, "blend": True, "calibrate": True, "reference": "quantile"}
    run_inline(small_spec(data, variants=variants, protocol=protocol), folder / "run")
    results = study.load(folder / "run")
    results.report()
    return results


def rows_of(results, output, split="test"):
    table = results.predictions()
    return table[(table["variant"] == f"mlp/none/none/{output}/none/none") & (table["split"] == split)]


def test_the_evidential_output_is_scored_as_a_t(results):
    rows, summary = rows_of(results, "evidential"), results.summary().iloc[0]
    known = stats.t(rows["t_freedom"], rows["mean"], rows["t_scale"])
    assert summary["nll"] == pytest.approx(-known.logpdf(rows["y"]).mean())
    assert summary["coverage90"] == pytest.approx(np.mean(np.abs(known.cdf(rows["y"]) - 0.5) <= 0.45))


def test_the_table_of_predictions_gives_the_same_scores_again(results):
    again, scores = analysis.evaluate(results.predictions()).summary(), ["rmse", "qp20", "nll", "crps", "width90"]
    np.testing.assert_allclose(again[scores], results.summary()[scores])


@pytest.mark.parametrize(("variant", "column"), [("evidential", "t_scale"), ("quantile", "quantile_0.95")])
def test_an_export_and_its_graph_keep_the_distribution(results, tmp_path, command, variant, column):
    data = results.path.with_name("data")
    study.export(results, tmp_path / "model", variant=variant, level=0.8, onnx=tmp_path / "model.onnx")
    assert (
        command(
            "predict", tmp_path / "model", data / "labels.csv", "--images", data / "images", "-o", tmp_path / "a.csv"
        )[0]
        == 0
    )
    answers = pd.read_csv(tmp_path / "a.csv", dtype={"image": str}).set_index("image")
    tested = answers.loc[rows_of(results, variant)["id"].unique()]
    assert 0.7 < np.mean((tested["low"] <= tested["y"]) & (tested["y"] <= tested["high"])) < 0.92
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    pixels = np.asarray(Image.open(data / "images/0007.png"), np.float32)[None, None] / 255
    names = ["mean", "low", "high", column]
    computed = np.ravel(session.run(names, {"images": pixels}))
    np.testing.assert_allclose(computed, answers.loc["0007", names].astype(float), rtol=1e-4)
    tested.reset_index().to_csv(tmp_path / "b.csv", index=False)
    assert command("evaluate", tmp_path / "b.csv", "-o", tmp_path / "report")[0] == 0
    result = next(own for own in results._comparison.experiment.variants if own.label == variant)
    folds = [part.prediction for part in result.parts("test").values()]
    nll = folds[0].mixed(folds).nll(result.test_cases().y).mean()
    assert pd.read_csv(tmp_path / "report/tables/summary.csv")["nll"][0] == pytest.approx(nll, abs=0.02)


def test_a_blend_of_unlike_distributions_is_exported_as_it_was_scored(results, tmp_path):
    study.export(results, tmp_path / "model", variant="blend", fold=0, level=0.8)
    table = results.predictions().query("variant == 'blend' and split == 'test' and fold == 0")
    images = [results.path.with_name("data") / f"images/{name}.png" for name in table["id"]]
    answers = study.load_predictor(tmp_path / "model").predict(images)
    np.testing.assert_allclose(answers[["mean", "std"]], table[["mean", "std"]], rtol=1e-3)


def test_every_variant_is_set_against_the_reference_and_against_every_other(results, command, tmp_path):
    tables, crps = results.path / "tables", results.summary().set_index("variant")["crps"]
    reference, pairs = pd.read_csv(tables / "reference.csv"), pd.read_csv(tables / "pairs.csv")
    assert set(reference["against"]) == {"mlp/none/none/quantile/none/none"}
    reference = reference[reference["metric"] == "crps"]
    assert (len(reference), len(pairs)) == (4, 10)
    for table in (reference, pairs):
        np.testing.assert_allclose(table["difference"], crps[table["variant"]].array - crps[table["against"]].array)
    assert "Against the reference, quantile, by test CRPS" in str(results.verdict())
    run = shutil.copytree(results.path, tmp_path / "run")
    assert "Against the reference, blend" in command("report", run, "--reference", "blend")[1]
    assert "Did you mean 'quantile'" in command("report", run, "--reference", "quantil")[2]


def test_the_history_has_every_trial_and_fold_with_what_the_output_logged(results):
    history, trials = results.history("evidential"), results.trials()[:4]
    assert list(history) == ["trial", "fold", "epoch", "loss", "score", "nll", "misplaced_evidence"]
    assert set(history["trial"]) == {0, 1, 2, 3}
    best = trials[trials["state"] == "complete"].sort_values("value").iloc[0]
    assert set(history["trial"][history["fold"] == 1]) == {best["number"]}
    penalties = history["trial"].map(trials["settings"].map(lambda own: own["evidence_penalty"]))
    np.testing.assert_allclose(history["loss"], history["nll"] + penalties * history["misplaced_evidence"], atol=1e-5)


def test_optunas_journal_has_epochs_and_durations(results):
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(results.path / "optuna.log")))
    logged = optuna.load_study(study_name="mlp/none/none/evidential/none/none", storage=storage).trials
    history = results.history("evidential").query("fold == 0")
    for trial, seconds in zip(logged, results.trials()["seconds"], strict=False):
        assert trial.duration.total_seconds() == pytest.approx(seconds, abs=1e-5)
        assert trial.intermediate_values == dict(history[history["trial"] == trial.number][["epoch", "score"]].values)


def test_a_network_gives_the_runs_predictions_and_its_features_feed_its_output(results):
    rows = rows_of(results, "quantile").query("fold == 1")[:5]
    files = [results.path.with_name("data") / f"images/{name}.png" for name in rows["id"]]
    images = (torch.tensor(np.stack([np.asarray(Image.open(file)) for file in files]))[:, None] / 255).requires_grad_()
    network = study.load_network(results.path, "quantile", fold=1)
    np.testing.assert_allclose(network(images).detach()[:, 0], rows["mean"], rtol=1e-4)
    assert network.output(network.features(images)).values.shape == (5, 1, 11)
    network(images).sum().backward()
    assert images.grad.abs().sum() > 0
    with pytest.raises(ValueError, match="floats from 0 to 1"):
        network(images[:, :, :8])
    with pytest.raises(study.InputError, match="not fold 2"):
        study.load_network(results, "quantile", fold=2)


def test_a_train_share_keeps_whole_groups_and_the_other_rows(results):
    whole, less = (np.load(results.path / place / "fold-0.npz") for place in ("data", "data/setups/fifth"))
    groups = pd.read_parquet(results.path / "data/rows.parquet")["group"]
    assert list(less["validation_index"]) == list(whole["validation_index"])
    assert set(less["train_index"]) < set(whole["train_index"])
    assert len(less["train_index"]) == 2 * groups[less["train_index"]].nunique() == 0.2 * len(whole["train_index"])
    crps = results.summary()["crps"]
    assert crps[3] > crps[2]


def test_the_figures_and_the_appendix_are_files(results):
    for name in ("ranking", "risk", "calibration", "budget", "learning-curves"):
        assert (results.path / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert np.asarray(Image.open(results.path / f"figures/{name}.png")).std() > 5
    appendix = pd.read_csv(results.path / "tables/appendix.csv").set_index(["Variant", "Setting"]).loc["evidential"]
    best = results.trials()[:4].query("state == 'complete'").sort_values("value")["settings"].iloc[0]
    assert appendix.loc["evidence_penalty", "Searched over"] == "0.001 to 0.3, log scale"
    assert float(appendix.loc["evidence_penalty", "Value"]) == pytest.approx(best["evidence_penalty"], rel=1e-3)
    assert appendix.loc["trials", "Value"] == "4"


def test_the_runs_own_spec_is_the_same_study_anywhere(results, tmp_path):
    from search_spaces.loading import load_spec

    assert str(results.path.parent) not in (results.path / "spec.yaml").read_text()
    data, run = (
        shutil.copytree(results.path.with_name("data"), tmp_path / "d"),
        shutil.copytree(results.path, tmp_path / "r"),
    )
    assert run_inline(load_spec(run / "spec.yaml", data), run) == []
    before, now = (json.loads((folder / "run.json").read_text()) for folder in (results.path, run))
    assert json.loads(json.dumps(now).replace(str(data), str(results.path.with_name("data")))) == before
    assert not results.report(tmp_path / "to-share").with_name("spec.yaml").exists()


def test_each_fold_of_a_crossed_study_may_choose_another_kind_of_distribution(tmp_path):
    protocol = {"folds": 4, "test": "cross", "blend": True}
    run_inline(small_spec(write_data(tmp_path), variants={"output": OUTPUTS}, protocol=protocol), tmp_path / "run")
    results = study.load(tmp_path / "run")
    results.report()
    final = results._comparison.final()
    by_fold = [fit.prediction.nll(fit.y) for fit in final.result.test_fits()]
    assert final.intervals["nll"].estimate == pytest.approx(np.concatenate(by_fold).mean())
    with warnings.catch_warnings(action="ignore"):
        study.export(results, tmp_path / "model", variant="quantile", refer=0.2)
    assert "conformalised quantile regression" in study.load_predictor(tmp_path / "model").card
