"""Exams of several views, lengths in physical units, and the patient from a name."""

import numpy as np
import pandas as pd
import pytest
import yaml

import study
from search_spaces.loading import load_spec
from study.data.prepared import prepare
from study.engine.listener import Listener
from study.other_data.request import Request, score_sets
from tests.support.inline import inline_backend, run_inline
from tests.support.samples import small_spec, write_data, write_discs, write_exams
from trainables.models import backbones, weights


def test_a_label_that_shows_in_one_view_is_learned_whatever_the_order_and_the_number(tmp_path, command):
    data = write_exams(tmp_path) | {"augment": "auto"}
    assert command("init", data["labels"], "-o", tmp_path / "s.yaml")[0] == 0
    assert yaml.safe_load((tmp_path / "s.yaml").read_text())["data"]["case"] == "exam"
    code, out, _ = command(
        "plan", tmp_path / "s.yaml", "--set", "variants.backbone=small_cnn", "--preview", tmp_path / "p.png"
    )
    assert code == 0
    assert "240 cases of up to 4 images" in out
    run_inline(small_spec(data, variants={"backbone": "small_cnn"}), run := tmp_path / "run")
    results = study.load(run)
    assert results.summary()["accuracy"][0] > 0.9
    assert "base64" in results.report(include_images=True).read_text()
    assert pd.read_csv(run / "tables/cohort.csv")["Cases"].sum() == 240

    new = write_exams(tmp_path / "new", 40, seed=1, most=6)
    model, table = study.load_predictor(study.export(run, tmp_path / "m", level=0.7)), pd.read_csv(new["labels"])
    first, second = (
        model.predict(each, images=new["images"]).set_index("image").sort_index() for each in (table, table[::-1])
    )
    pd.testing.assert_frame_equal(first, second, rtol=1e-4)
    assert len(first) == 40
    assert (first["predicted"] == first["y"]).mean() > 0.85
    score_sets(run, Request(new["labels"], corrupt=True), Listener(), inline_backend([]))
    assert study.load(run).summary("new")["accuracy"][0] == pytest.approx((first["predicted"] == first["y"]).mean())
    table.loc[0, "file"] = "gone.png"
    assert model.predict(table, images=new["images"])["reason"][0] == "no image with this id (gone.png)"
    with pytest.raises(study.InputError, match="also takes exam"):
        model.predict(new["images"])


def test_every_kind_of_variant_takes_cases(tmp_path):
    weights.save(backbones.build("small_cnn", (1, 16, 16)).body.state_dict(), tmp_path / "w.safetensors")
    grids = [
        {"pretraining": ["dml", "cae"]},
        {"output": ["svgp", "sngp", "mc_dropout"]},
        {"transfer": ["none", "frozen"], "ensemble": ["sgd", "deep"], "layers": [1, "all"]},
    ]
    search = {
        "epochs": 2,
        "dml": {"epochs": 1},
        "cae": {"epochs": 1},
        "deep": {"samples": 2},
        "sgd": {"samples": 2},
        "mc_dropout": {"passes": 3},
    }
    data = write_exams(tmp_path, 60) | {"augment": "auto"}
    run_inline(
        small_spec(data, variants=grids, search=search, weights={"small_cnn": tmp_path / "w.safetensors"}),
        tmp_path / "run",
    )
    results = study.load(tmp_path / "run")
    assert list(results.summary()["state"]) == ["done"] * 12
    for variant in results.summary()["variant"]:  # an export checks that it gives the stored predictions
        study.export(results, tmp_path / "m", variant=variant, level=0.5)


def test_a_case_whose_rows_disagree_is_refused_and_a_limit_keeps_cases_whole(tmp_path):
    data = write_exams(tmp_path, 40)
    whole, few = (study.load_dataset({"data": each}) for each in (data, data | {"limit": 10}))
    for name, images in zip(few.ids, few.images, strict=True):
        np.testing.assert_array_equal(images, whole.images[list(whole.ids).index(name)][:, : images.shape[1]])
    table = pd.read_csv(data["labels"])
    row = table["exam"].duplicated().idxmax()
    table.loc[row, "label"] = "other"
    table.to_csv(data["labels"], index=False)
    with pytest.raises(study.InputError, match=f"1 case whose rows disagree on the label: {table['exam'][row]}"):
        study.load_dataset({"data": data})


def test_a_length_is_learned_in_pixels_under_zoom_and_answered_in_the_users_unit(tmp_path):
    data, errors = write_discs(tmp_path) | {"augment": {"zoom": 0.4}}, {}
    for scale in (None, "pixel", "dicom"):
        variants = {"output": "gaussian"} if scale == "dicom" else {"ensemble": "laplace"}
        run_inline(
            small_spec(data | {"scale": scale}, variants=variants, search={"epochs": 20, "lr": 1e-3}),
            tmp_path / str(scale),
        )
        errors[scale] = study.load(tmp_path / str(scale)).summary()["rmse"].max()
    assert max(errors["pixel"], errors["dicom"]) < 0.2 * errors[None]
    for scale in ("pixel", "dicom"):
        results = study.load(tmp_path / scale)
        stored = results.predictions().query("split == 'test' and variant == @results.verdict().winner")
        answers = (
            study.load_predictor(study.export(results, tmp_path / "m"))
            .predict(data["labels"])
            .set_index("image")
            .loc[stored["id"]]
        )
        np.testing.assert_allclose(answers[["mean", "std"]], stored[["mean", "std"]], rtol=1e-3)
        assert 0.75 < stored["y"].between(answers["low"].to_numpy(), answers["high"].to_numpy()).mean() < 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": "x1"}, r"a 'x1' that is not above 0: labels.csv row"),
        ({"scale": "dicom"}, "states no pixel spacing"),
        ({"scale": "x2", "task": "box"}, "scale needs task: regression"),
        ({"group": {"column": "patient", "pattern": r"^P0-(\d\d)"}}, r"20 rows with no match for the group's pattern"),
        ({"group": {"pattern": "("}}, "no regular expression"),
        ({"size": [16, 2]}, "data.size"),
        ({"slices": 4}, "no NIfTI, NRRD or MHA file, DICOM series or TIFF stack"),
    ],
)
def test_bad_input_gets_its_cause(tmp_path, change, message):
    with pytest.raises(study.InputError, match=message):
        prepare(load_spec({"data": write_data(tmp_path) | change}))


def test_init_finds_the_patient_in_the_names_and_a_size_may_have_two_sides(tmp_path, command):
    data = write_data(tmp_path, rows=60)
    table = pd.read_csv(data["labels"], dtype=str)
    names = [f"{row // 2:03d}_{['left', 'right'][row % 2]}.png" for row in range(60)]
    for old, new in zip(table["id"], names, strict=True):
        (tmp_path / f"images/{old}.png").rename(tmp_path / "images" / new)
    table[["age"]].assign(file=names).to_csv(data["labels"], index=False)
    assert command("init", data["labels"], "-o", tmp_path / "s.yaml")[0] == 0
    found = prepare(load_spec(tmp_path / "s.yaml", overrides=["data.size=[16, 20]"])).data
    assert [group[:3] for group in found.groups] == [name[:3] for name in names]
    assert len(set(found.groups)) == 30
    assert found.images.shape[2:] == (16, 20)
    by_path = data | {"image": "file", "group": {"pattern": r"^\d+"}}
    assert list(prepare(load_spec({"data": by_path})).data.groups) == [name[:3] for name in names]


def test_a_scale_of_another_kind_is_refused_when_no_unit_relates_the_two(tmp_path):
    data = write_discs(tmp_path, rows=40) | {"scale": "pixel", "unit": ""}
    elsewhere = {"b": {"labels": data["labels"], "scale": "dicom"}}
    with pytest.raises(study.InputError, match="names no unit"):
        run_inline(small_spec(data | {"external": elsewhere}), tmp_path / "run")
