"""External test sets, corruptions and setups, from a finished run to its report."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import analysis
import study
from study.engine.listener import Listener
from study.other_data.request import Request, score_sets
from tests.support.inline import inline_backend, pretend, run_inline
from tests.support.samples import CHECKOUT, small_spec, squares, write_data, write_spec


def scored(run, *arguments, **options):
    started = []
    score_sets(run, Request(*arguments, **options), Listener(), inline_backend(started))
    return started


def write_site(folder, rows=60, seed=1, change=lambda images: images):
    images, table = squares(rows, seed=seed)
    (folder / "scans").mkdir(parents=True)
    for name, image in zip(table["id"], change(images), strict=True):
        Image.fromarray(image).save(folder / "scans" / f"{name}.png")
    table.to_csv(folder / "site.csv", index=False)
    return table


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The training images are gone."""
    folder = tmp_path_factory.mktemp("trained")
    data = write_data(folder / "data", "classification", rows=240) | {"group": "patient", "subgroups": "sex"}
    variants, protocol = {"output": ["linear"], "ensemble": "sgd"}, {"folds": 2, "calibrate": True}
    run_inline(small_spec(data, variants=variants, search={"epochs": 10}, protocol=protocol), folder / "run")
    (folder / "data").rename(folder / "moved")
    return folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained / "run", tmp_path / "run")


def test_a_site_gets_the_exported_models_answers_beside_the_internal_test_and_nothing_is_chosen_again(
    run, trained, tmp_path
):
    before, table = study.load(run), write_site(tmp_path / "b")
    assert [stage.kind for stage in scored(run, tmp_path / "b/site.csv", name="b")] == ["test"] * 2  # one for each fit
    assert scored(run, tmp_path / "b/site.csv", name="b") == []
    after = study.load(run)
    pd.testing.assert_frame_equal(before.summary(), after.summary())
    assert after.verdict().winner == before.verdict().winner
    for variant in after.summary()["variant"]:
        model = study.export(run, tmp_path / "m", variant=variant, fold=1, level=0.7, data=trained / "moved")
        answers = study.load_predictor(model).predict(tmp_path / "b/site.csv")
        expected = answers[[f"p_{name}" for name in after.classes]]
        np.testing.assert_allclose(np.exp(after.log_probabilities(variant, 1, "b")), expected, atol=1e-5)
    areas = [
        roc_auc_score(table["kind"], np.exp(after.log_probabilities(variant, fold, "b")), multi_class="ovr")
        for fold in (0, 1)
    ]
    assert after.summary(split="b")["roc_auc"].iloc[-1] == pytest.approx(np.mean(areas))
    assert set(after.scores()["split"]) == {"test", "b"}
    again = analysis.evaluate(after.predictions())
    assert list(again.summary("b")["accuracy"]) == pytest.approx(list(after.summary("b")["accuracy"]))
    with pytest.raises(study.InputError, match="no test set 'c'"):
        after.summary("c")


def test_a_site_where_the_model_fails_is_said_so_with_thresholds_from_validation(tmp_path, command):
    run = tmp_path / "run"  # with enough rows and folds for intervals that can tell
    run_inline(small_spec(write_data(tmp_path, "classification", rows=600), protocol={"folds": 4}), run)
    write_site(tmp_path / "b", 200, change=lambda images: images // 2)
    scored(run, tmp_path / "b/site.csv", name="dark")
    _, out, _ = command("report", run)
    assert "does clearly worse" in out
    assert "does not carry over" in " ".join(out.split())
    assert re.search(r'"notes":\s*\["At dark, the final model does clearly worse', (run / "report.html").read_text())
    results = study.load(run)
    winner, rows = results.verdict().winner, results.predictions()
    function = "confidence_" + results.summary().set_index("variant")["confidence"][winner]
    referred, risks = [], []
    for _, own in rows[rows["variant"] == winner].groupby("fold"):
        seen, site = (own[own["split"] == split] for split in ("validation", "dark"))
        kept = site[function] >= seen[function].quantile(0.2, interpolation="lower")
        referred.append(1 - kept.mean())
        risks.append((site["y"] != site["predicted"])[kept].mean())
    printed = pd.read_csv(run / "tables/winner-external.csv", index_col=0)["dark"]
    found = [float(printed[name].split()[0]) for name in ("Referred", "Error rate when accepted")]
    assert found == pytest.approx([np.mean(referred), np.mean(risks)], abs=6e-4)


def test_columns_and_classes_are_matched_in_every_form_of_a_set(run, tmp_path):
    table, images = write_site(tmp_path / "b"), squares(60, seed=1)[0]
    other = table.rename(columns={"id": "scan", "kind": "Label", "patient": "subject_id"}).drop(columns="sex")
    other.assign(Label=other["Label"].str.upper()).to_csv(tmp_path / "other.csv", index=False, sep=";")
    table.assign(kind=table["kind"].str[0]).to_csv(tmp_path / "coded.csv", index=False)
    coded = {"labels": "coded.csv", "images": "b/scans", "classes": {"b": "bright", "m": "medium", "d": "dim"}}
    np.savez(tmp_path / "packed.npz", x=images, y=table["kind"].to_numpy(str))
    for name, kind in zip(table["id"], table["kind"], strict=True):
        (tmp_path / "folders" / kind).mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / f"b/scans/{name}.png", tmp_path / "folders" / kind)
    scored(run, tmp_path / "b/site.csv")
    scored(run, tmp_path / "other.csv", tmp_path / "b/scans")
    scored(run, write_spec(tmp_path / "coded.yaml", {"data": coded}))
    scored(run, tmp_path / "packed.npz")
    scored(run, tmp_path / "folders")
    scored(run, table, images, name="frame")
    results = study.load(run)
    scores = [results.summary(name)["nll"][0] for name in ("site", "other", "coded", "packed", "folders", "frame")]
    assert scores == pytest.approx([scores[0]] * 6, rel=1e-5)
    groups = results.predictions().groupby("split")["group"].nunique()
    assert (groups["other"], groups["packed"]) == (30, 60)
    assert "packed: It names no patients" in results.report().read_text()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table.assign(kind=["odd", *table["kind"][1:]]), "does not know the class odd"),
        (
            lambda table: table.assign(patient=["p0-7", *table["patient"][1:]]),
            "1 patient that the study has seen, by 'patient': p0-7",
        ),
        (lambda table: table.assign(id=["copy", *table["id"][1:]]), "1 image that the study has seen: copy"),
        (lambda table: table.drop(columns="kind"), "no column 'kind'"),
    ],
)
def test_what_is_unknown_or_seen_is_refused_by_name_and_leaves_no_trace(run, trained, tmp_path, spoil, message):
    spoil(write_site(tmp_path / "b")).to_csv(tmp_path / "b/site.csv", index=False)
    shutil.copy(trained / "moved/images/0003.png", tmp_path / "b/scans/copy.png")
    with pytest.raises(study.InputError, match=message):
        scored(run, tmp_path / "b/site.csv")
    assert not (run / "sets").exists()


def test_a_set_is_replaced_only_by_name_and_damage_is_mended(run, tmp_path):
    for seed in (1, 2):
        write_site(tmp_path / str(seed), rows=20 * seed, seed=seed)
    scored(run, tmp_path / "1/site.csv")
    with pytest.raises(study.InputError, match="another set called 'site'"):
        scored(run, tmp_path / "2/site.csv")
    with pytest.raises(study.InputError, match="own sets"):
        scored(run, tmp_path / "2/site.csv", name="test")
    scored(run, tmp_path / "2/site.csv", name="site")
    for path in run.glob("sets/site/*.npz"):
        path.write_bytes(b"cut")
    with pytest.raises(study.InputError, match="`study test` makes it again"):
        study.load(run)
    scored(run, tmp_path / "2/site.csv")
    assert study.load(run).predictions().query("split == 'site'")["id"].nunique() == 40


def test_a_spec_that_names_its_own_rows_is_not_taken_for_the_sets_of_one_that_it_extends(run, tmp_path):
    for name, rows in (("a", 20), ("b", 40)):
        write_site(tmp_path / name, rows, seed=rows)
    write_spec(tmp_path / "spec.yaml", {"data": {"external": {"site_a": {"labels": "a/site.csv"}}}})
    scored(run, write_spec(tmp_path / "b.yaml", {"extends": "spec.yaml", "data": {"labels": "b/site.csv"}}), name="b")
    assert study.load(run).predictions().query("split == 'b'")["id"].nunique() == 40


def test_a_set_in_another_unit_is_refused(tmp_path):
    run_inline(small_spec(write_data(tmp_path) | {"unit": "months"}), run := tmp_path / "run")
    write_site(tmp_path / "b")
    with pytest.raises(study.InputError, match="its unit is years, and the study's is months"):
        scored(run, {"labels": tmp_path / "b/site.csv", "unit": "years"})
    assert scored(run, {"labels": tmp_path / "b/site.csv", "unit": "Month"})


def test_the_tables_of_a_removed_set_go_with_it(run, tmp_path):
    write_site(tmp_path / "b")
    scored(run, tmp_path / "b/site.csv")
    study.load(run).report()
    assert len(list(run.glob("tables/*external.*"))) == 6
    shutil.rmtree(run / "sets/site")
    study.load(run).report()
    assert list(run.glob("tables/*external.*")) == []


def test_the_methods_do_not_claim_a_test_of_a_variant_that_was_added_later(tmp_path):
    data, run = write_data(tmp_path), tmp_path / "run"
    run_inline(small_spec(data), run)
    write_site(tmp_path / "b")
    scored(run, tmp_path / "b/site.csv")
    run_inline(small_spec(data, variants={"output": ["linear", "gaussian"]}), run)
    assert "The models of 1 of the 2 pipelines" in study.load(run).report().with_name("methods.md").read_text()


def test_an_official_split_is_tested_on_its_test_part_and_calibrates_whole(run, trained, tmp_path):
    table = write_site(tmp_path / "b", 200).rename(columns={"kind": "label"})
    table.assign(part=["train"] * 160 + ["test"] * 40).to_csv(tmp_path / "b/site.csv", index=False)
    spec = write_spec(tmp_path / "b.yaml", {"data": {"labels": "b/site.csv", "split": "part"}})
    scored(run, spec)
    assert "160 rows left out (outside its official test part)" in study.load(run).report().read_text()
    model = study.export(run, tmp_path / "m", level=0.7, calibrate=spec, data=trained / "moved")
    card = study.load_predictor(model).card
    assert "100 rows of new labelled data" in card  # one of each patient
    assert "label is taken for the study's kind" in card
    assert "What is seen on the study's own test rows" in card


def test_outliers_can_be_added_without_the_training_images(run, tmp_path):
    np.savez(tmp_path / "noise.npz", x=np.random.default_rng(0).integers(256, size=(30, 16, 16), dtype=np.uint8))
    scored(run, tmp_path / "noise.npz", name="ood")
    rows = study.load(run).predictions().query("fold == 0 and split != 'validation'")
    assert roc_auc_score(rows["split"] == "test", rows["confidence_distance"]) > 0.95
    assert study.load(run).summary()["ood_auroc"].notna().all()


@pytest.mark.filterwarnings("ignore:the study warned")
@pytest.mark.parametrize("task", ["box", "classification"])
def test_a_run_of_format_1_is_tested_with_its_data_gone(tmp_path, task):
    run = shutil.copytree(CHECKOUT / f"tests/fixtures/format-1/{task}-run", tmp_path / "run")
    table = write_site(tmp_path / "b").rename(columns={"x1": "xmin", "y1": "ymin", "x2": "xmax", "y2": "ymax"})
    table[table["kind"].isin(study.load(run).classes or table["kind"])].to_csv(tmp_path / "b/site.csv", index=False)
    scored(run, tmp_path / "b/site.csv")
    results = study.load(run)
    assert list(results.summary("site")["folds"]) == list(results.summary()["folds"])
    assert "could not be compared with the study's own" in results.report().read_text()
    assert json.loads((run / "run.json").read_text())["format"] == 1


@pytest.mark.parametrize("test", ["holdout", "cross"])
def test_corruptions_start_from_the_test_predictions_and_raise_the_error(tmp_path, test):
    protocol = {"folds": 2, "test": test}
    run_inline(
        small_spec(write_data(tmp_path), variants={"output": "gaussian"}, search={"epochs": 15}, protocol=protocol),
        run := tmp_path / "run",
    )
    again = shutil.copytree(run, tmp_path / "again")
    for each in (run, again):
        scored(each, corrupt=True)
    results = study.load(run)
    assert results.summary("unchanged")["rmse"][0] == pytest.approx(results.summary()["rmse"][0], rel=1e-4)
    assert results.summary("noise 3").equals(study.load(again).summary("noise 3"))
    assert set(results.predictions()["split"]) == {"validation", "test"}
    results.report()
    curves = pd.read_csv(run / "tables/corruptions.csv").groupby("corruption")
    assert list(curves.size()) == [6] * 6
    assert curves.get_group("brightness")["error"].is_monotonic_increasing  # the target is a brightness


def test_setups_share_their_rows_and_show_what_an_input_is_worth(tmp_path):
    data = write_data(tmp_path, rows=240)
    for folder, table in (
        (tmp_path, pd.read_csv(data["labels"], dtype=str)),
        (tmp_path / "b", write_site(tmp_path / "b")),
    ):
        table.assign(age=table["age"].astype(float) + 80 * (table["sex"] == "F")).to_csv(
            folder / "sexed.csv", index=False
        )
    data |= {"labels": str(tmp_path / "sexed.csv"), "external": {"b": {"labels": str(tmp_path / "b/sexed.csv")}}}
    spec = small_spec(data, search={"epochs": 30}, protocol={"folds": 3})
    run = tmp_path / "run"
    spec["variants"]["setup"] = {"plain": None, "with_sex": {"inputs": "sex", "size": 8}}
    run_inline(spec, run)
    results = study.load(run)
    assert list(results.summary()["setup"]) == ["plain", "with_sex"]
    assert results.verdict().winner == "mlp/none/none/linear/none/none@with_sex"
    assert results.predictions().groupby("variant")["id"].agg(tuple).nunique() == 1
    assert results.effects().iloc[0][["axis", "value", "against", "finding"]].tolist() == [
        "setup",
        "with_sex",
        "plain",
        "helps",
    ]
    assert results.summary("b")["rmse"].is_monotonic_decreasing
    answers = study.load_predictor(study.export(run, tmp_path / "m")).predict(tmp_path / "b/sexed.csv")
    assert (answers["mean"] - answers["y"].astype(float)).std() < 30
    spec["variants"]["setup"]["with_sex"]["size"] = 12
    with pytest.raises(study.InputError, match="its setup has changed"):
        run_inline(spec, run)


@pytest.mark.parametrize(
    ("task", "setup", "message"),
    [
        ("regression", {"limit": 10}, "variants.setup.a.limit: unknown key"),
        ("regression", {"inputs": "sex"}, "leaves out other rows"),
        ("box", {"resize": "pad"}, "another frame"),
    ],
)
def test_a_setup_that_would_not_be_comparable_is_refused(tmp_path, task, setup, message):
    data = write_data(tmp_path, task, width=24) | {"drop": "blank_values"}
    table = pd.read_csv(data["labels"], dtype=str)
    table.assign(sex=["", *table["sex"][1:]]).to_csv(data["labels"], index=False)
    with pytest.raises(study.InputError, match=message):
        run_inline(small_spec(data, variants={"setup": {"a": setup}}), tmp_path / "run")


def test_two_setups_that_come_to_the_same_keep_their_own_weights(tmp_path):
    spec = small_spec(write_data(tmp_path), variants={"setup": {"a": {}, "b": {"size": 16}}}, protocol={"trials": 6})
    keys = [stage.key for stage in run_inline(spec, tmp_path / "run", pretend) if stage.kind == "fit"]
    assert len(set(keys)) == 12
    assert len(list(tmp_path.glob("run/stages/fit-*/network.safetensors"))) == 2


def test_a_site_is_checked_under_every_setup_before_anything_trains(tmp_path):
    write_site(tmp_path / "b").drop(columns="sex").to_csv(tmp_path / "b/site.csv", index=False)
    data = write_data(tmp_path)
    for setup, keys, message in (
        ({"inputs": "sex"}, {}, "no column 'sex'"),
        ({"window": [0, 99]}, {"window": [0, 255]}, "cannot have its own"),
    ):
        data["external"] = {"b": {"labels": str(tmp_path / "b/site.csv")} | keys}
        with pytest.raises(study.InputError, match=message):
            run_inline(small_spec(data, variants={"setup": {"a": setup}}), tmp_path / "run")
    assert not (tmp_path / "run").exists()
