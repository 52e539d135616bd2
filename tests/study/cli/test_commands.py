import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from sklearn.metrics import roc_auc_score

import analysis
import study
from tests.support.inline import run_inline
from tests.support.samples import CHECKOUT, TARGETS, small_spec, squares, write_data, write_spec


def test_help_imports_nothing_heavy():
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import study.__main__"
    loaded = subprocess.run(
        [sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "dashboard" in loaded
    assert not {"torch", "ray", "numpy", "pandas", "pydantic"} & set(loaded)


def test_a_users_own_analysis_module_gets_a_clear_error_in_python(tmp_path):
    (tmp_path / "analysis.py").write_text("import study\nstudy.load('.')")
    done = subprocess.run([sys.executable, "analysis.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "analysis.py hides uq-study's package" in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "digit-angle"],
        ["plan", "digits", "--set", "protocol.trails=3"],
        ["status", "nowhere"],
        ["report", "."],
        ["evaluate", "no.csv"],
        ["predict", "no", "x.png"],
        ["init"],
    ],
)
def test_bad_input_exits_with_2_and_one_line(command, arguments):
    code, out, errors = command(*arguments)
    assert (code, out, errors.count("\n"), errors[:7]) == (2, "", 1, "Error: ")


def test_presets_say_where_their_data_is(command):
    assert re.search(r"bone-age \(regression\).*rsna\.org.*imagenet", command("presets")[1], re.DOTALL)


@pytest.mark.parametrize("task", TARGETS)
def test_init_guesses_a_spec_that_plans(tmp_path, command, task):
    data = write_data(tmp_path, task)
    table = pd.read_csv(data["labels"], dtype=str)[["id", *np.atleast_1d(TARGETS[task]), "patient", "sex"]]
    table.rename(columns={"id": "file: #1"}).to_csv(data["labels"], sep=";", index=False)
    shutil.copytree(tmp_path / "images", tmp_path / "masks")
    code, out, _ = command("init", data["labels"], "--images", tmp_path, "-o", tmp_path / "specs/s.yaml")
    assert code == 0
    assert "group: patient (its name suggests" in out
    written = yaml.safe_load((tmp_path / "specs/s.yaml").read_text())["data"]
    expected = {"task": task, "image": "file: #1", "target": TARGETS[task], "images": "../images", "subgroups": "sex"}
    assert expected.items() <= written.items()
    code, out, _ = command(
        "plan",
        tmp_path / "specs/s.yaml",
        "--set",
        "data.size=16",
        "--set",
        "data.augment.flip=true",
        "--set",
        "variants.backbone=small_cnn",
        "--preview",
        tmp_path / "s.png",
    )
    assert code == 0
    assert "120 images in 60 groups" in out
    assert "Time: about" in out
    assert (np.asarray(Image.open(tmp_path / "s.png")) == (0, 255, 0)).all(axis=2).any() == (task == "box")
    assert command("init", data["labels"], "--images", tmp_path, "-o", tmp_path / "specs/s.yaml")[0] == 2


def test_init_asks_when_it_cannot_tell(tmp_path, command, monkeypatch):
    data = write_data(tmp_path)
    pd.read_csv(data["labels"], dtype=str)[["id", "age", "kind"]].to_csv(data["labels"], index=False)
    arguments = ("init", data["labels"], "--images", data["images"], "-o", tmp_path / "s.yaml")
    assert "Say which with --target: age, kind" in command(*arguments)[2]
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", iter(["2", "none"]).__next__)
    assert "task: classification (3 classes)" in command(*arguments)[1]


def test_init_reads_a_folder_per_class(tmp_path, command):
    images, table = squares(30)
    for image, row in zip(images, table.itertuples(), strict=True):
        (tmp_path / "scans" / row.kind).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "scans" / row.kind / f"{row.id}.png")
    assert command("init", tmp_path / "scans", "-o", tmp_path / "s.yaml")[0] == 0
    found = study.load_dataset(tmp_path / "s.yaml")
    assert [found.names[each] for each in found.targets] == sorted(table["kind"])


def test_plan_counts_the_stages_that_run(tmp_path, command):
    grids = [{"backbone": "mlp", "pretraining": "cae", "ensemble": ["sgd", "deep"], "layers": [1, "all"]}]
    search = {"epochs": 1, "cae": {"epochs": 1}, "sgd": {"samples": 2, "lr": [1e-6, 1e-7]}, "deep": {"samples": 2}}
    spec = small_spec(write_data(tmp_path), variants=grids, search=search, protocol={"trials": 2, "folds": 2})
    out = command("plan", write_spec(tmp_path / "s.yaml", spec))[1]
    kinds = [stage.kind for stage in run_inline(spec, tmp_path / "run")]
    assert re.findall(r"\d+", out.split("at most:")[1].splitlines()[0]) == [
        str(kinds.count(k)) for k in ("pretrain", "extract", "fit", "ensemble", "predict")
    ]
    assert "sgd (all layers)" in command("status", tmp_path / "run")[1]


def test_classification_results_follow_from_the_stored_predictions(tmp_path):
    data = write_data(tmp_path, "classification", rows=240) | {"ood": {"classes": "medium"}, "subgroups": "sex"}
    run_inline(
        small_spec(
            data,
            variants={"ensemble": "bootstrap"},
            search={"epochs": 1, "lr": 1e-5, "head_lr": 1e-3},
            protocol={"folds": 2, "trials": 2},
        ),
        tmp_path / "run",
    )
    results = study.load(tmp_path / "run")
    table, summary = results.predictions(), results.summary().set_index("variant")
    assert set(table["split"]) == {"validation", "test", "ood"}
    for variant, own in table.query("split == 'test'").groupby("variant"):
        column = f"confidence_{summary.loc[variant, 'confidence']}"
        areas = [analysis.aurc(rows["y"] != rows["predicted"], rows[column]) for _, rows in own.groupby("fold")]
        assert summary.loc[variant, ["aurc", "aurc_sd"]].tolist() == pytest.approx(
            [np.mean(areas), np.std(areas, ddof=1)]
        )
        assert list(np.array(results.classes)[results.log_probabilities(variant, 1, "test").argmax(axis=1)]) == list(
            own.query("fold == 1")["predicted"]
        )
    assert summary["aurc_normalised"].tolist() == pytest.approx((summary["aurc"] / summary["aurc"].iloc[0]).tolist())
    columns = ["validation", "accuracy", "aurc", "ood_auroc", "aupr_in", "aupr_out"]
    assert analysis.evaluate(table).summary()[columns].to_numpy() == pytest.approx(summary[columns].to_numpy())


def test_a_frozen_backbone_sees_each_image_once_and_a_second_data_set_is_scored(tmp_path):
    from trainables.models import backbones, weights

    weights.save(backbones.build("small_cnn", (1, 16, 16)).body.state_dict(), tmp_path / "w.safetensors")
    np.savez(tmp_path / "noise.npz", x=np.random.default_rng(0).integers(0, 256, (20, 24, 24, 3), dtype=np.uint8))
    data = write_data(tmp_path) | {"ood": {"arrays": str(tmp_path / "noise.npz")}, "inputs": "sex"}
    grid = {"backbone": "small_cnn", "transfer": "frozen", "ensemble": "laplace"}
    spec = small_spec(
        data, variants=grid, protocol={"trials": 2, "folds": 2}, weights={"small_cnn": str(tmp_path / "w.safetensors")}
    )
    started = run_inline(spec, tmp_path / "run")
    assert [stage.label for stage in started if "images" not in stage.needs] == [
        "small_cnn features",
        "ood: linear and 3 more, fold 0",
    ]
    results = study.load(tmp_path / "run")
    linear, laplace = results.summary()["ood_auroc"]
    assert linear == 0.5  # one variance for all
    folds = results.predictions().query("split != 'validation' and variant.str.contains('laplace')").groupby("fold")
    assert [(rows["split"] == "ood").sum() for _, rows in folds] == [20, 20]
    assert laplace == pytest.approx(np.mean([roc_auc_score(rows["split"] == "ood", rows["std"]) for _, rows in folds]))


def test_stored_feature_vectors_stand_in_for_images(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=300)
    np.savez(tmp_path / "f.npz", features=rng.normal(size=(300, 10)) + 4 * np.eye(10)[labels], labels=labels)
    data = {"task": "classification", "arrays": str(tmp_path / "f.npz")}
    run_inline(
        small_spec(data, variants={"backbone": "features", "ensemble": "sgld"}, search={"epochs": 10}), tmp_path / "run"
    )
    assert study.load(tmp_path / "run").summary()["accuracy"].min() > 0.9


def test_optuna_dashboard_opens_the_trials(tmp_path):
    import optuna_dashboard
    from optuna_dashboard._storage_url import get_storage

    results = study.load(CHECKOUT / "tests/fixtures/format-1/run")
    results.report(tmp_path)
    application = optuna_dashboard.wsgi(storage := get_storage(str(tmp_path / "optuna.log")))
    answer = json.loads(
        b"".join(
            application(
                {"REQUEST_METHOD": "GET", "PATH_INFO": "/api/studies", "wsgi.errors": sys.stderr}, lambda *_: None
            )
        )
    )
    assert [each["study_name"] for each in answer["study_summaries"]] == list(results.summary()["variant"])
    assert storage.get_best_trial(0).value == results.trials().groupby("variant", sort=False)["value"].min().iloc[0]


@pytest.mark.parametrize("more", [(), ("--task", "box")])
def test_init_does_not_take_a_box_with_a_width_for_one_number(tmp_path, command, more):
    data = write_data(tmp_path, rows=20)
    table = pd.read_csv(data["labels"], dtype=str)[["id", *TARGETS["box"]]]
    table.set_axis(["id", "x", "y", "w", "h"], axis=1).to_csv(data["labels"], index=False)
    code, _, errors = command("init", data["labels"], "-o", tmp_path / "s.yaml", *more)
    assert code == 2
    assert "not a width and a height" in errors
    assert not (tmp_path / "s.yaml").exists()


def test_init_asks_which_class_is_positive_where_the_names_do_not_tell(tmp_path, command):
    data = write_data(tmp_path, rows=40)
    pd.read_csv(data["labels"], dtype=str)[["id"]].assign(label=["AD", "CN"] * 20).to_csv(data["labels"], index=False)
    words = ("init", data["labels"], "-o", tmp_path / "s.yaml")
    code, _, errors = command(*words)
    assert code == 2
    assert "--positive: AD, CN" in errors
    assert command(*words, "--positive", "ad")[0] == 0
    assert "positive: AD" in (tmp_path / "s.yaml").read_text()
