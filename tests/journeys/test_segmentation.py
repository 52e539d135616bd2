"""A segmentation from its run to its masks: what is written is what was scored."""

import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

import study
from analysis import blend
from analysis.comparison.comparison import Comparison
from analysis.masks.overlap import dice
from analysis.report.paper_tables import score_cells
from search_spaces.common.errors import InputError
from search_spaces.loading import load_spec
from study.data import cache
from study.engine.listener import Listener
from study.other_data.request import Request, score_sets
from study.reporting.feed import Feed
from study.storage.reader import RunReader
from tests.support.inline import execute, inline_backend, run_inline
from tests.support.masks import mask_spec, save, with_table, write_masks
from trainables.messages import SNAPSHOT, Chunk

FEW = {"samples": 3, "epochs": 1}
SEARCH = {"sgld": {"samples": 3}, "bootstrap": FEW, "dropout": FEW, "deep": {"samples": 2}, "mc_dropout": {"passes": 3}}
NAMES = {1: "disc", 2: "bar"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, jobs = tmp_path_factory.mktemp("masks"), []
    data = with_table(write_masks(folder, rows=140, structures=2, empty=0.1), folder)
    data |= {"classes": NAMES, "measure": ["area", "diameter"], "scale": "pixel_size_mm", "unit": "mm"}
    data |= {"resize": "pad", "augment": "auto"}
    grids = [{"output": ["linear", "mc_dropout"]}, {"ensemble": ["sgld", "bootstrap", "dropout", "deep"]}]
    spec = mask_spec(data, variants=grids, search=SEARCH, protocol={"folds": 2, "blend": True, "test_share": 0.3})

    def watched(schedule, work, job):
        masks = job.files.get("masks")
        jobs.append(
            (job.kind, "held_out" in job.files, masks and len(np.load(masks.path, mmap_mode="r")) / (2 * 32 * 32))
        )
        execute(schedule, work, job)

    run_inline(spec, folder / "run", watched)
    return folder, spec, jobs


@pytest.fixture(scope="module")
def exported(trained):
    """Of a blend whose picks are fixed, so that it holds two networks and an ensemble."""
    folder = trained[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blend, "greedy_picks", lambda *_: [0, 1, 2, 2])
        results = study.load(folder / "run")
        options = {"variant": "blend", "level": 0.8, "refer": 0.2, "tolerance": 0.2}
        study.export(results, folder / "model", onnx=folder / "model.onnx", **options)
    return folder, results, study.load_predictor(folder / "model")


def test_every_method_learns_and_has_every_score(trained):
    results = study.load(trained[0] / "run")
    summary = results.summary().set_index("variant")
    assert list(summary["state"]) == ["done"] * 7
    assert summary[["dice", "dice[disc]", "dice[bar]", "nsd"]].min(axis=None) > 0.75
    scores = ["iou", "hd95", "nll", "ece", "aurc", "hd95[bar]", "mae[area:disc]", "mae[diameter:bar]"]
    assert summary[scores].notna().all(axis=None)
    assert (summary["aurc"] < 1 - summary["dice"]).all()
    intervals = results.scores().dropna()
    assert ((intervals["low"] <= intervals["value"]) & (intervals["value"] <= intervals["high"])).all()

    rows = results.predictions().query("split == 'test'")
    by_hand = rows.groupby(["variant", "fold", "structure"])["dice"].mean().groupby("variant").mean()
    assert by_hand[summary.index].to_numpy() == pytest.approx(summary["dice"].to_numpy())
    agreement = rows.groupby("variant")["confidence_agreement"].min()
    assert [variant for variant in summary.index[:-1] if agreement[variant] == 1] == [summary.index[0]]


def test_true_areas_are_in_the_scales_unit(trained):
    folder = trained[0]
    rows = study.load(folder / "run").predictions().query("structure == 'disc'").drop_duplicates("id")
    sizes = pd.read_csv(folder / "labels.csv").set_index("file")["pixel_size_mm"]
    pixels = [(np.asarray(Image.open(folder / "masks" / name)) == 1).sum() for name in rows["id"]]
    assert rows["area_true"].to_numpy() == pytest.approx(pixels * sizes[rows["id"]].to_numpy() ** 2)


def test_no_stage_is_given_a_test_mask(trained):
    folder, _, jobs = trained
    tested = len(study.load(folder / "run")._reader.test_rows)
    assert set(jobs) == {("fit", False, 140 - tested), ("ensemble", False, 140 - tested), ("predict", True, None)}


def test_the_written_masks_have_the_reports_dice(exported):
    folder, results, predictor = exported
    parts = list(results._comparison.experiment.variants[-1].parts("test").values())
    stored, ids = parts[0].prediction.mixed([part.prediction for part in parts]), list(parts[0].cases.ids)
    table = pd.read_csv(folder / "labels.csv").set_index("file").loc[ids].reset_index()
    answers = predictor.predict(table, images=folder / "images", masks=folder / "said")
    assert list(answers["mask"]) == [str(folder / "said" / name) for name in ids]

    def read(*parts):
        return np.asarray(Image.open(folder.joinpath(*parts)))

    pairs = [(read("said", name) == code, read("masks", name) == code) for name in ids for code in NAMES]
    gaps = np.array([dice(*pair) for pair in pairs]) - np.nan_to_num(stored.dice, nan=1).ravel()
    # The report's maps are rounded to a byte, which can turn a few pixels. Each moves a Dice by 2 / sizes at most.
    sizes = np.array([max(np.sum(pair), 1) for pair in pairs])
    assert (np.abs(gaps) <= 3 * 2 / sizes).all()
    assert abs(gaps.mean()) < 0.002
    doubt_gaps = np.abs(answers["expected_dice"].to_numpy() - stored.expected_dice)
    assert np.quantile(doubt_gaps, 0.9) < 0.005
    assert doubt_gaps.max() < 0.1  # that pixel may be a third of a faint speck
    assert answers["disc_area"].to_numpy() == pytest.approx(stored.measures[0][:, 0, 0], rel=0.04)
    assert (answers["bar_diameter_low"] <= answers["bar_diameter"]).all()
    assert 0.1 < answers["refer"].mean() < 0.45

    for name in ids:
        assert read("said", "doubt", name).shape == (32, 40)
        assert (read("said", "outer", "bar", name) > 0)[read("said", name) == 2].all()
    held = [(read("said", "outer", "disc", name) > 0)[read("masks", name) == 1] for name in ids]
    assert np.mean([own.mean() for own in held if len(own)]) > 0.8
    for promise in ("misses at most 20% of a structure", "below a Dice of 0.8 for some structure"):
        assert promise in predictor.card


def test_the_card_has_the_reports_figures(trained, tmp_path):
    card = study.load_predictor(study.export(study.load(trained[0] / "run"), tmp_path / "model", level=0.8)).card
    comparison = Comparison(RunReader(trained[0] / "run").experiment())
    for name in ("dice", "hd95", "nll"):
        metric = comparison.experiment.task.metrics[name]
        assert score_cells([comparison.final().intervals[name]], metric)[0] in card


def test_the_onnx_graph_gives_the_modules_masks(exported):
    folder, _, predictor = exported
    images = study.load_dataset(load_spec(json.loads((folder / "run/run.json").read_text())["spec"])).images[:5] / 255
    session, images = onnxruntime.InferenceSession(folder / "model.onnx"), images.astype(np.float32)
    computed = dict(
        zip([own.name for own in session.get_outputs()], session.run(None, {"images": images}), strict=True)
    )
    expected = predictor.module()(torch.tensor(images))
    assert list(computed) == list(expected)
    assert computed["mask"].shape == (5, 2, 32, 32)
    for name in ("mask", "outer"):
        assert np.mean(computed[name] != expected[name].numpy()) < 1e-3
    for name in ("expected_dice", "structure_dice", "doubt", "confidence"):
        assert computed[name] == pytest.approx(expected[name].numpy(), abs=5e-3)


def test_predict_never_replaces_a_true_mask_and_refers_what_it_cannot_read(exported, tmp_path):
    folder, _, predictor = exported
    table = pd.DataFrame({"file": ["0.png", "1.png", "2.png"], "pixel_size_mm": 0.5})
    before = (folder / "masks/0.png").read_bytes()
    with pytest.raises(InputError, match="is not a mask from `study predict`"):
        predictor.predict(table, images=folder / "images", masks=folder / "masks")
    assert (folder / "masks/0.png").read_bytes() == before

    shutil.copytree(folder / "images", tmp_path / "new")
    predictor.predict(table, images=tmp_path / "new", masks=tmp_path / "said")
    (tmp_path / "new/1.png").write_bytes(b"damaged")
    save(np.random.default_rng(0).integers(2, size=(50, 30), dtype=np.uint8) * 255, tmp_path / "new/2.png")
    answers = predictor.predict(table, images=tmp_path / "new", masks=tmp_path / "said")
    assert [reason.partition(":")[0] for reason in answers["reason"][1:]] == [
        "unreadable",
        "unlike the training images",
    ]
    assert sorted(path.name for path in (tmp_path / "said").rglob("*.png")) == ["0.png"] * 4 + ["2.png"] * 4
    assert Image.open(tmp_path / "said/2.png").size == (30, 50)


def test_another_hospitals_masks_and_corruptions(trained, tmp_path):
    run = shutil.copytree(trained[0] / "run", tmp_path / "run")
    write_masks(tmp_path / "b", rows=24, seed=1, structures=2, noise=60)
    request = Request(tmp_path / "b/labels.csv", tmp_path / "b/images", masks=[tmp_path / "b/masks"])
    score_sets(run, request, Listener(), inline_backend([]))
    shutil.rmtree(tmp_path / "b")
    shutil.rmtree(cache.image_folder())
    results = study.load(run)
    assert (results.summary("b")["dice"] < results.summary()["dice"] - 0.03).all()
    assert results.summary("b")["dice"].min() > 0.3
    assert "At b, " in results.report().read_text()


def test_corruptions_and_outliers_with_a_frozen_backbone_and_every_row_tested(tmp_path):
    from trainables.models import backbones, weights

    weights.save(backbones.build("small_cnn", (1, 32, 32)).body.state_dict(), tmp_path / "own.safetensors")
    data = write_masks(tmp_path, rows=48)
    for row in range(6):
        save(np.random.default_rng(row).integers(256, size=(20, 20), dtype=np.uint8), tmp_path / f"noise/{row}.png")
    spec = mask_spec(
        data | {"ood": {"images": str(tmp_path / "noise")}},
        variants={"transfer": "frozen", "output": ["linear", "mc_dropout"]},
        search={"mc_dropout": {"passes": 2}, "epochs": 3},
        protocol={"folds": 2, "test": "cross"},
        weights={"small_cnn": str(tmp_path / "own.safetensors")},
    )
    run_inline(spec, tmp_path / "run")
    score_sets(tmp_path / "run", Request(corrupt=True), Listener(), inline_backend([]))
    results = study.load(tmp_path / "run")
    assert results.summary()["ood_auroc"].notna().all()
    assert results.summary("unchanged")["dice"].to_numpy() == pytest.approx(
        results.summary()["dice"].to_numpy(), abs=1e-3
    )
    assert (results.summary("contrast 5")["dice"] < results.summary()["dice"]).all()
    assert "approximate" in study.load_predictor(study.export(results, tmp_path / "model", level=0.8)).card


def test_the_dashboard_has_outlines_and_a_shared_report_has_none(trained):
    run = trained[0] / "run"
    feed = Feed(run, None)
    cases = feed.current(trusted=True)["variants"][0]["cases"]
    assert all(len(cases["overlays"][str(row)]) == 2 for rows in cases["galleries"].values() for row in rows)
    assert feed.saliency(0, None, "blend", None, lambda: None)[0].startswith(b"\x89PNG")
    assert "overlays" not in feed.current(trusted=False)["variants"][0]["cases"]
    assert study.load(run).report().with_name("methods.md").read_text().count("cross-entropy and a Dice loss") == 1


def test_a_measure_or_a_name_needs_no_training_and_a_changed_mask_is_refused(tmp_path):
    spec = mask_spec(write_masks(tmp_path, rows=30), search={"epochs": 2})
    run_inline(spec, tmp_path / "run")
    spec["data"] |= {"measure": "circumference", "classes": {255: "disc"}}
    assert run_inline(spec, tmp_path / "run") == []
    assert study.load(tmp_path / "run").summary()[["mae[circumference]", "dice[disc]"]].notna().all(axis=None)
    save(np.asarray(Image.open(tmp_path / "masks/3.png"))[::-1], tmp_path / "masks/3.png")
    with pytest.raises(InputError, match="differs in the targets"):
        run_inline(spec, tmp_path / "run")


def test_a_study_that_is_stopped_within_a_fit_resumes_to_the_same_masks(tmp_path):
    spec = mask_spec(write_masks(tmp_path, rows=30) | {"augment": "auto"}, search={"epochs": 3})

    def stop(message):
        if isinstance(message, Chunk) and message.name == SNAPSHOT:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_inline(spec, tmp_path / "stopped", lambda *arguments: execute(*arguments, 0, stop))
    for name in ("stopped", "whole"):
        run_inline(spec, tmp_path / name)
    pd.testing.assert_frame_equal(*(study.load(tmp_path / name).predictions() for name in ("stopped", "whole")))


@pytest.mark.parametrize("table", [[], ["labels.csv"]])
def test_init_writes_a_study_that_plans_and_previews(tmp_path, command, monkeypatch, table):
    monkeypatch.chdir(tmp_path)
    write_masks(tmp_path, rows=60)
    code, _, errors = command("init", *table, "--images", "images", "--masks", "masks", "--minutes", 1)
    assert code == 0, errors
    data = load_spec("spec.yaml").data
    assert (data.task, data.scale, data.unit) == ("segmentation", *(("pixel_size_mm", "mm") if table else (None, "")))
    code, out, errors = command("plan", "spec.yaml", "--preview", "sheet.png")
    assert code == 0, errors
    assert "structure in 100% of the images" in out
    is_outline = (np.asarray(Image.open("sheet.png")) == (0, 230, 118)).all(axis=2)
    assert is_outline[:192].any()
    assert is_outline[220:412].any()


def test_a_set_is_never_scored_in_another_unit_or_with_its_truth_unknown(tmp_path):
    data = with_table(write_masks(tmp_path, rows=30), tmp_path)
    for path in tmp_path.glob("masks/*"):
        save(np.asarray(Image.open(path)) // 255, path)
    write_masks(tmp_path / "b", rows=8, seed=1)
    request = Request(images=tmp_path / "b/images", masks=[tmp_path / "b/masks"])
    run_inline(mask_spec(data | {"unknown": 255}, search={"epochs": 2}), tmp_path / "run")
    with pytest.raises(InputError, match="255 counts as unknown"):
        score_sets(tmp_path / "run", request, Listener(), inline_backend([]))

    run_inline(mask_spec(data, search={"epochs": 2}), tmp_path / "run")
    score_sets(tmp_path / "run", request, Listener(), inline_backend([]))
    assert study.load(tmp_path / "run").summary("b")["hd95"].notna().all()
    run_inline(mask_spec(data | {"scale": "pixel_size_mm", "unit": "mm"}, search={"epochs": 2}), tmp_path / "run")
    assert "b is left out, as it was read with another scale" in study.load(tmp_path / "run").report().read_text()
