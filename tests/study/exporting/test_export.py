import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image

import study
from analysis.tasks import Box
from study.exporting.exporter import export
from study.exporting.options import ExportOptions
from study.serving.image_statistics import is_blank
from tests.support.inline import run_inline
from tests.support.samples import CHECKOUT, EVERY_METHOD, QUICK_SEARCH, small_spec, squares, write_data, write_spec
from trainables.extension import registry
from trainables.models.backbones import SmallCnn

ALONE_AND_TOGETHER = """
import gc, sys, pathlib, study
gc.disable()  # which spares seconds of imports
for model in pathlib.Path(sys.argv[1]).glob("*.model"):
    predictor = study.load_predictor(model)
    predictor.predict(sys.argv[2]).to_parquet(model.with_suffix(".all"))
    predictor.predict(sys.argv[3]).to_parquet(model.with_suffix(".one"))
assert "ray" not in sys.modules
gc.freeze()
"""


@pytest.mark.parametrize("task", ["box", "classification"])
def test_every_method_gives_its_stored_predictions_in_a_new_process_and_for_one_image(tmp_path, task):
    data = write_data(tmp_path, task, width=30, height=20) | {"inputs": "sex", "resize": "pad"}
    run_inline(small_spec(data, variants=EVERY_METHOD, search=QUICK_SEARCH), tmp_path / "run")
    results = study.load(tmp_path / "run")
    summary, stored = results.summary(), results.predictions().query("split == 'test'")
    assert results.complete
    for kind in ("output", "ensemble"):
        built_in = {
            name
            for name, each in registry.methods(kind).items()
            if task in each.tasks and each.__module__.startswith("trainables")
        }
        assert built_in <= set(summary[kind])
    for number, variant in enumerate(summary["variant"]):
        export(tmp_path / "run", tmp_path / f"{number}.model", ExportOptions(variant=variant, fold=0, level=0.8))
    (tmp_path / "run").rename(tmp_path / "gone")
    table = pd.read_csv(data["labels"], dtype=str)
    tested = table[table["id"].isin(stored["id"])]
    tested.to_csv(tmp_path / "all.csv", index=False)
    tested[7:8].to_csv(tmp_path / "one.csv", index=False)
    subprocess.run([sys.executable, "-c", ALONE_AND_TOGETHER, tmp_path, "all.csv", "one.csv"], cwd=tmp_path, check=True)

    for number, variant in enumerate(summary["variant"]):
        together, alone = (pd.read_parquet(tmp_path / f"{number}.{kind}").set_index("image") for kind in ("all", "one"))
        pd.testing.assert_frame_equal(alone, together[7:8], rtol=2e-3, atol=1e-4)
        own = stored[stored["variant"] == variant]
        if task == "classification":
            found = together.loc[own["id"], [f"p_{name}" for name in results.classes]].to_numpy()
            assert found == pytest.approx(np.exp(results.log_probabilities(variant, 0, "test")), abs=1e-4), variant
            continue
        for target, rows in own.groupby("target"):
            # 30 x 20 pixels fill 16 x 11 of the frame, 2 below its top.
            scale, shift = (30, 0) if "x" in target else (20 * 16 / 11, 2 / 16)
            found = together.loc[rows["id"], [f"{target}_mean", f"{target}_std"]].to_numpy()
            assert found == pytest.approx(np.c_[rows["mean"] - shift, rows["std"]] * scale, abs=2e-3), variant


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    data = write_data(folder, rows=900) | {"subgroups": "sex", "unit": "years"}
    protocol = {"folds": 2, "test_share": 0.5}
    run_inline(
        small_spec(
            data, variants={"backbone": "small_cnn", "output": "gaussian"}, search={"epochs": 6}, protocol=protocol
        ),
        folder / "run",
    )
    export(folder / "run", folder / "m", ExportOptions(risk=0.1, tolerance=20))
    return folder


def test_the_folds_combine_as_a_mixture_and_intervals_cover_new_images(trained):
    predictor, stored = (
        study.load_predictor(trained / "m"),
        study.load(trained / "run").predictions().query("split == 'test'"),
    )
    found = predictor.predict([trained / f"images/{name}.png" for name in stored["id"].unique()])
    means, stds = (stored[column].to_numpy().reshape(2, -1) for column in ("mean", "std"))
    assert found["mean"].to_numpy() == pytest.approx(means.mean(axis=0), rel=1e-4)
    assert found["std"].to_numpy() == pytest.approx(
        np.sqrt((stds**2 + means**2).mean(axis=0) - means.mean(axis=0) ** 2), rel=1e-3
    )
    images, table = squares(1000, seed=1)
    new = predictor.predict(images)
    assert 0.84 < table["age"].between(new["low"], new["high"]).mean() < 0.96
    assert ((new["mean"] - table["age"]).abs()[~new["refer"]] > 20).mean() < 0.1
    assert new["refer"].mean() < 0.2
    assert "not a medical device" in predictor.card
    assert "| sex | F |" in predictor.card


def test_strange_and_unreadable_images_are_referred_and_the_rest_go_on(trained, tmp_path, command):
    ordinary = np.asarray(Image.open(trained / "images/0001.png"))
    noise = np.random.default_rng(0).integers(0, 256, (16, 16), dtype=np.uint8)
    for name, pixels in {"=a": ordinary, "black": 0 * ordinary, "inverted": 255 - ordinary, "noise": noise}.items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "noise.png").read_bytes()[:99])
    code, _, said = command("predict", trained / "m", tmp_path, tmp_path / "absent.png", "-o", tmp_path / "out.csv")
    answers = pd.read_csv(tmp_path / "out.csv", keep_default_na=False)
    assert (code, said.splitlines()[-1].split(" (")[0]) == (0, "6 images: 1 accepted, 5 referred")
    assert [each.split(":")[0] for each in answers["reason"]] == [
        "",
        "blank image",
        "unreadable",
        *["unlike the training images"] * 2,
        "unreadable",
    ]
    assert list(answers["mean"] == "") == [False, False, True, False, False, True]


def test_a_grey_model_refers_a_colour_photograph_but_reads_a_tinted_scan(trained):
    grey = np.asarray(Image.open(trained / "images/0001.png"))[:, :, None].clip(0, 200)
    answers = study.load_predictor(trained / "m").predict(
        np.stack([grey + np.uint8([0, tint, 0]) for tint in (0, 2, 50)])
    )
    assert ["it has colour" in reason for reason in answers["reason"]] == [False, False, True]
    assert answers["refer"][2]
    assert answers["mean"][1] == pytest.approx(answers["mean"][0], abs=5)


def test_a_blank_image_is_known_between_the_bars_of_padding():
    images = np.zeros((4, 1, 8, 8), np.uint8)
    images[1, :, 2:6], images[2, :, :, 1:7], images[3, :, 2:6, 2:6] = 255, 90, 255
    assert is_blank(torch.tensor(images)).tolist() == [True, True, True, False]


def test_an_unreachable_risk_writes_no_model_and_names_one_that_can_be_had(trained, tmp_path, command):
    code, _, said = command("export", trained / "run", "-o", tmp_path / "m", "--risk", "0.001", "--tolerance", "8")
    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert "this risk takes 2,995 rows" in said  # 0.999 ** 5989 <= 0.05 / 20
    lowest = float(said.split("support is ")[1].split(",")[0])
    assert (
        command("export", trained / "run", "-o", tmp_path / "m", "--risk", lowest - 0.0011, "--tolerance", "8")[0] == 2
    )
    assert command("export", trained / "run", "-o", tmp_path / "m", "--risk", lowest, "--tolerance", "8")[0] == 0


def test_all_test_rows_calibrate_and_the_card_shows_no_rate_of_theirs_as_a_check(tmp_path):
    data = write_data(tmp_path, rows=200) | {"group": "none"}
    run_inline(small_spec(data, protocol={"test_share": 0.3}), tmp_path / "run")
    card = export(tmp_path / "run", tmp_path / "m", ExportOptions())
    assert "**Calibrated on:** 60 rows of the test set" in card
    coverage = re.search(r"\*\*Coverage.*", card)[0]
    assert re.findall(r"[\d.]+%", coverage) == ["90%", "83%", "95%"]  # 83% is the 5th percentile of Beta(55, 6)


def test_new_data_can_calibrate_but_the_studys_own_cannot(trained, tmp_path):
    data = write_data(tmp_path, rows=60, seed=5)
    for source in (Path(data["labels"]), write_spec(tmp_path / "new.yaml", {"data": data})):
        assert "30 rows of new labelled data" in export(
            trained / "run", tmp_path / "m", ExportOptions(calibrate=source)
        )
    with pytest.raises(study.InputError, match="900 images that the study has seen"):
        export(trained / "run", tmp_path / "m", ExportOptions(calibrate=trained / "labels.csv"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (ExportOptions(risk=0.05), "needs --tolerance"),
        (ExportOptions(level=90), "between 0 and 1"),
        (ExportOptions(level=0.9999), "at least 9,999"),
        (ExportOptions(variant="gausian"), "Did you mean 'gaussian'"),
        (ExportOptions(fold=2), r"has the folds \[0, 1\]"),
    ],
)
def test_a_bad_request_gets_its_cause(trained, tmp_path, options, message):
    with pytest.raises(study.InputError, match=message):
        export(trained / "run", tmp_path / "m", options)


def test_a_box_tolerance_in_pixels_is_refused():
    with pytest.raises(study.InputError, match="not pixels"):
        ExportOptions(risk=0.1, tolerance=24).check(Box())


def test_a_truncated_damaged_or_newer_file_gets_a_clear_error(trained, tmp_path):
    whole = (trained / "m").read_bytes()
    newer = safetensors.torch.save({}, {"uq-study": "99"})
    for content, message in (
        (whole[:-100], "truncated"),
        (b"", "truncated"),
        (whole[:-9] + b"\1" * 9, "checksum"),
        (newer, "format 99"),
    ):
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(study.InputError, match=message):
            study.load_predictor(tmp_path / "m")


def test_an_array_of_any_usual_type_gets_the_answer_of_its_bytes(trained):
    predictor, images = study.load_predictor(trained / "m"), squares(4, seed=2)[0]
    expected = predictor.predict(images)
    for other in (images / 255, images.astype(np.float32), images.astype(np.int64)):
        pd.testing.assert_frame_equal(predictor.predict(other), expected)
    assert predictor.predict(images * 16.0)["reason"].str.startswith("unreadable: its values run from").all()


def test_arrays_that_calibrate_are_scaled_as_the_studys_were(tmp_path):
    images, table = squares(120)
    np.savez(tmp_path / "own.npz", x=images * 16.0, y=table["age"])
    dim = images.max(axis=(1, 2)) < 150
    np.savez(tmp_path / "copies.npz", x=images[dim] * 16.0, y=table["age"][dim])
    run_inline(small_spec({"task": "regression", "arrays": tmp_path / "own.npz"}), tmp_path / "run")
    copies = write_spec(tmp_path / "copies.yaml", {"data": {"task": "regression", "arrays": "copies.npz"}})
    with pytest.raises(study.InputError, match=f"{dim.sum()} images that the study has seen"):
        export(tmp_path / "run", tmp_path / "m", ExportOptions(calibrate=copies))


def test_copies_of_training_images_neither_calibrate_nor_score(tmp_path):
    data = write_data(tmp_path, rows=160) | {"group": "none"}
    table = pd.read_csv(data["labels"], dtype=str).assign(part=["train"] * 80 + ["test"] * 80)
    table.to_csv(data["labels"], index=False)
    for row in range(20):
        shutil.copyfile(tmp_path / f"images/{row:04d}.png", tmp_path / f"images/{row + 80:04d}.png")
    run_inline(small_spec(data | {"split": "part"}), tmp_path / "run")
    card = export(tmp_path / "run", tmp_path / "m", ExportOptions())
    assert re.findall(r"ed on:\*\* (\d+)", card) == ["60", "60"]
    assert "20 test rows with a copy or near copy in training" in card
    assert "0080" not in card


def test_threads_that_share_a_predictor_get_the_answers_of_one():
    predictor = study.load_predictor(CHECKOUT / "tests/fixtures/format-1/dropout.model")
    images = np.load(CHECKOUT / "tests/fixtures/format-1/images.npy")
    expected = predictor.predict(images)
    with ThreadPoolExecutor(4) as pool:
        for answers in pool.map(predictor.predict, [images] * 12):
            pd.testing.assert_frame_equal(answers, expected)


def test_code_that_has_changed_under_a_model_is_noticed(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(SmallCnn, "forward", lambda self, images: 1.2 * self.body(images))
    with pytest.raises(study.InputError, match="no longer computes what it did"):
        study.load_predictor(trained / "m")
    with pytest.raises(study.InputError, match="no longer gives the predictions that the study stored"):
        export(trained / "run", tmp_path / "m", ExportOptions())


def test_predict_repeats_that_a_model_learned_nothing(tmp_path, command):
    run_inline(small_spec(write_data(tmp_path), search={"lr": 1e-9, "head_lr": 1e-9}), tmp_path / "run")
    assert "may have learned nothing" in command("report", tmp_path / "run")[1]
    export(tmp_path / "run", tmp_path / "m", ExportOptions(level=0.8))
    assert "warned of this model: no gain" in command("predict", tmp_path / "m", tmp_path / "images")[2]


def test_predict_spells_out_control_codes_on_a_terminal(trained, tmp_path, command, monkeypatch):
    export(trained / "run", tmp_path / "m", ExportOptions())
    pd.read_csv(trained / "labels.csv", dtype=str)[:2].assign(note="\x1b[2J").to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    _, out, _ = command("predict", tmp_path / "m", tmp_path / "t.csv", "--images", trained / "images")
    assert "\\x1b[2J" in out
    assert "\x1b" not in out
