"""No output destroys or discloses anything, and what is damaged is noticed and made again."""

import json
import math
import os
import shutil
import stat

import numpy as np
import pandas as pd
import pytest

import study
from analysis.records import Trial
from study.storage.run_folder import RunFolder
from tests.support.inline import run_inline
from tests.support.samples import CHECKOUT, small_spec, squares, write_data
from trainables.messages import Chunk

pytestmark = pytest.mark.filterwarnings("ignore:the study warned")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    data = write_data(folder) | {"inputs": "x1", "group": "patient", "subgroups": ["patient", "sex"]}
    data["where"] = {"x2": list(range(8, 16))}
    spec = small_spec(
        data, variants={"ensemble": ["none", "sgd"]}, protocol={"trials": 2, "folds": 2, "test_share": 0.4}
    )
    run_inline(spec, folder / "run")
    study.export(folder / "run", folder / "m", variant="sgd", level=0.8)
    return folder, spec


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_run_folder_is_private_and_its_report_and_model_name_no_patient(finished):
    folder = finished[0]
    assert mode(folder / "run") == 0o700
    page = study.load(folder / "run").report()
    assert (
        "P0-"
        not in page.read_text()
        + (folder / "run/tables/subgroups.csv").read_text()
        + study.load_predictor(folder / "m").card
    )
    assert "(withheld)" in page.read_text()
    assert mode(study.load(folder / "run").report(folder / "with", include_images=True)) == 0o600


def test_an_output_replaces_only_its_own_kind(finished, command, tmp_path):
    folder = finished[0]
    predict = ("predict", folder / "m", folder / "labels.csv", "--images", folder / "images", "-o")
    labels = shutil.copy(folder / "labels.csv", tmp_path)
    for words in (predict, ("export", folder / "run", "-o")):
        assert command(*words, labels)[0] == 2
    assert (tmp_path / "labels.csv").read_bytes() == (folder / "labels.csv").read_bytes()
    assert command("export", folder / "run", "--level", 0.8, "-o", shutil.copy(folder / "m", tmp_path))[0] == 0

    (tmp_path / "link.csv").symlink_to(tmp_path / "a.csv")
    assert [command(*predict, tmp_path / "link.csv")[0] for _ in range(2)] == [0, 0]
    assert (tmp_path / "link.csv").is_symlink()
    assert mode(tmp_path / "a.csv") == 0o600
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        command(*predict, tmp_path / "pipe")
        assert pipe.read() == (tmp_path / "a.csv").read_bytes()


def test_evaluate_takes_the_answers_of_predict(finished, command, tmp_path):
    folder = finished[0]
    command("predict", folder / "m", folder / "labels.csv", "--images", folder / "images", "-o", tmp_path / "a.csv")
    answers, labels = pd.read_csv(tmp_path / "a.csv"), pd.read_csv(folder / "labels.csv")
    pd.testing.assert_frame_equal(answers[labels.columns], labels)
    code, out, _ = command("evaluate", tmp_path / "a.csv", "-o", tmp_path / "out")
    assert code == 0
    assert "Group: patient." in " ".join(out.split())
    rmse = np.sqrt(np.mean((answers["mean"] - labels["age"]) ** 2))
    assert pd.read_csv(tmp_path / "out/tables/summary.csv")["rmse"][0] == pytest.approx(rmse)
    assert "study report" in command("evaluate", folder / "run")[2]


@pytest.mark.parametrize(("name", "metric"), [("box", "rmse[x1]"), ("classification", "accuracy")])
def test_evaluate_takes_the_answers_for_boxes_and_classes(name, metric):
    import analysis

    images, table = squares(60, seed=3)
    table = table[table["kind"] != "medium"]
    answers = study.load_predictor(CHECKOUT / f"tests/fixtures/format-1/{name}-run.model").predict(
        table.assign(y=table["kind"]) if name != "box" else table, images=images[table.index]
    )
    right = (
        np.sqrt(np.mean((answers["x1_mean"] - answers["x1"]) ** 2))
        if name == "box"
        else (answers["predicted"] == answers["kind"]).mean()
    )
    assert analysis.evaluate(answers).summary()[metric][0] == pytest.approx(right)


def test_an_input_far_from_training_is_referred(finished):
    table = pd.DataFrame({"id": "0000", "x1": [3, 8, 40_000, -999]})
    reasons = study.load_predictor(finished[0] / "m").predict(table, images=finished[0] / "images")["reason"]
    assert list(reasons.str.contains("an input unlike")) == [False, False, True, True]
    assert reasons[2].endswith("x1 is 40000, far outside 0 to 7")


def punch_hole(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 40] = b"\x01" * 40
    path.write_bytes(content)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("file", "harm"),
    [
        ("stages/{network}/network.safetensors", punch_hole),
        ("stages/{network}/stage.json", cut),
        ("stages/{model}/members.f32", cut),
        ("stages/{model}", shutil.rmtree),
        ("stages/{predictions}/predictions.npz", punch_hole),
        ("trials/{search}/0.json", cut),
        ("progress.json", cut),
        ("data/fold-1.npz", cut),
    ],
)
def test_damage_stops_an_export_and_a_run_mends_it(finished, tmp_path, file, harm):
    run = shutil.copytree(finished[0] / "run", tmp_path / "run")
    before, variant = study.load(run).predictions(), json.loads((run / "progress.json").read_text())["variants"][1]
    harm(run / file.format(search=variant["search"], **variant["folds"]["1"]))
    with pytest.raises(study.InputError, match="`study run` makes"):
        study.export(run, tmp_path / "m", variant="sgd", level=0.8)
    assert len(run_inline(finished[1], run)) <= 5
    pd.testing.assert_frame_equal(study.load(run).predictions(), before)
    assert study.export(run, tmp_path / "m", variant="sgd", level=0.8).exists()


@pytest.mark.parametrize(("name", "harm"), [("snapshot", punch_hole), ("kept", cut), ("kept", lambda path: None)])
def test_only_a_damaged_snapshot_is_discarded(tmp_path, name, harm):
    stages = RunFolder(tmp_path).stages
    for file in ("kept", "snapshot"):
        stages.receive("fit-1", Chunk(file, bytes(200), 0, True))
    harm(stages.snapshot("fit-1", name))
    stages.discard_damaged_snapshots()
    assert stages.snapshot("fit-1").exists() == (harm not in (punch_hole, cut))


def test_a_record_keeps_an_infinite_setting(tmp_path):
    RunFolder(tmp_path).save_trial("s", Trial(number=0, settings={"clip": math.inf}, params={}, distributions={}))
    assert RunFolder(tmp_path).trials("s")[0].settings == {"clip": math.inf}


def test_results_stay_while_a_new_set_is_predicted(finished, tmp_path):
    run = shutil.copytree(finished[0] / "run", tmp_path / "run")
    np.savez(tmp_path / "noise.npz", x=255 - squares(10)[0])

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_inline(
            finished[1] | {"data": finished[1]["data"] | {"ood": {"arrays": str(tmp_path / "noise.npz")}}},
            run,
            interrupt,
        )
    assert list(study.load(run).summary()["rmse"]) == list(study.load(finished[0] / "run").summary()["rmse"])
    assert not study.load(run).complete
