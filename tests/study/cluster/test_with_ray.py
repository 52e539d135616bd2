"""The real command on a real Ray."""

import json
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image, ImageOps

import study
from tests.support.processes import STRACE, Driver, finished_trials, outside_addresses, wait_for
from tests.support.samples import CHECKOUT, small_spec, write_data, write_spec
from trainables.models.precision import processor_has_bfloat16

FAULTS = str(CHECKOUT / "tests/support/faults.py")


def test_failing_trials_are_recorded_and_nothing_but_loopback_is_reached(tmp_path):
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    for name in ("analysis.py", "study.py"):
        (tmp_path / name).write_text("raise SystemExit('the user\\'s own file was imported')")
    search = {"fickle": {"lr": 1e-3, "head_lr": 0.01, "weight_decay": 0}}
    spec = small_spec(
        write_data(tmp_path),
        variants={"output": ["fickle", "broken"]},
        search=search,
        protocol={"trials": 6},
        resources={"max_concurrent": 1},
        plugins=FAULTS,
    )
    write_spec(tmp_path / "s.yaml", spec)
    arguments, mark = ("s.yaml", "--out", "run", "--mirror", "copy"), {"CRASH_MARK": str(tmp_path / "crashed")}
    with Driver(*arguments, cwd=tmp_path, under=STRACE, environment=mark) as driver:
        code, out, errors = driver.finish()
    assert (code, errors) == (1, "")
    assert out.splitlines()[-1] == "Report: run/report.html"
    assert not re.search(r"\x1b|\bray\b|Traceback", out.replace(str(tmp_path), ""), re.IGNORECASE)
    assert "worker was lost; it will run again" in out

    assert outside_addresses(tmp_path) == set()
    assert finished_trials(tmp_path / "copy") == finished_trials(tmp_path / "run")
    results = study.load(tmp_path / "run")
    fickle, broken = (results.trials().query(f"variant.str.contains('{name}')") for name in ("fickle", "broken"))
    assert {row.settings["mood"]: row.state for row in fickle.itertuples()} == {
        "fine": "complete",
        "crash": "complete",
        "nan": "failed",
    }
    assert set(broken["reason"]) == {"ArithmeticError: this output never works"}
    assert len(broken) < 6
    assert list(results.summary()["state"]) == ["done", "failed"]


@pytest.mark.slow
def test_a_study_resumes_after_kill_ctrl_c_and_sigterm_and_then_extends(tmp_path):
    spec = small_spec(
        write_data(tmp_path), variants={"output": "slow"}, protocol={"trials": 6, "folds": 2}, plugins=FAULTS
    )
    run, kept = tmp_path / "run", {}
    arguments = (write_spec(tmp_path / "s.yaml", spec), "--out", run, "--set", "resources.max_concurrent=1")
    for stop in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
        with Driver(*arguments) as driver:
            driver.until(lambda kept=kept: len(finished_trials(run)) > len(kept))
            time.sleep(0.4)
            assert len(driver.survivors()) > 3
            driver.process.send_signal(stop)
            code, _, errors = driver.finish()
        interrupted = "Interrupted. No finished trial is lost, and the same command resumes.\n"
        assert (code, errors) == ((-9, "") if stop == signal.SIGKILL else (130, interrupted))
        assert kept.items() <= finished_trials(run).items()
        kept = finished_trials(run)
        assert set(study.load(run).trials()["state"]) <= {"complete", "pruned", "interrupted"}

    moved = run.rename(tmp_path / "moved")
    more = ("--set", "protocol.trials=7", "--set", "variants.output=[slow, linear]")
    with Driver(arguments[0], "--out", moved, *more) as driver:
        code, out, errors = driver.finish()
    assert (code, errors) == (0, "")
    assert kept.items() <= finished_trials(moved).items()
    assert list(study.load(moved).trials()["number"]) == [*range(7), *range(7)]
    assert sorted(re.findall(r"^(\w+): done after 7 trials and 2 folds", out, re.MULTILINE)) == ["linear", "slow"]
    assert "trial 6" not in out  # a line for each variant, and none for a stage


@pytest.mark.slow
def test_the_test_rows_pixels_change_no_trial_and_no_selection(tmp_path):
    data = write_data(tmp_path) | {"augment": {"flip": True}, "group": "patient", "size": 20}
    grids = [{"backbone": "small_cnn", "pretraining": "dml", "output": "ppgp"}, {"backbone": "mlp", "ensemble": "sgld"}]
    search = {"epochs": 2, "dml": {"epochs": 1}, "sgld": {"samples": 3, "lr": [1e-6, 1e-5]}}
    spec = small_spec(
        data, variants=grids, search=search, protocol={"trials": 3, "folds": 2}, resources={"max_concurrent": 1}
    )
    first = study.run(spec, tmp_path / "first")
    for name in set(first.predictions().query("split == 'test'")["id"]):
        path = Path(data["images"], f"{name}.png")
        ImageOps.invert(Image.open(path)).save(path)
    second = study.run(spec, tmp_path / "second")
    pd.testing.assert_frame_equal(
        *(each.trials().drop(columns="seconds") for each in (first, second)), check_exact=True
    )
    pd.testing.assert_series_equal(first.summary()["validation"], second.summary()["validation"], check_exact=True)
    assert first.verdict().winner == second.verdict().winner
    assert (first.summary()["rmse"] != second.summary()["rmse"]).all()


@pytest.mark.slow
@pytest.mark.skipif(not processor_has_bfloat16(), reason="this processor trains in float32 anyway")
def test_a_run_resumes_in_another_precision_and_each_fit_records_its_own(tmp_path):
    data, found = write_data(tmp_path) | {"size": 20}, {}
    for outputs, precision in ((["linear"], "float32"), (["linear", "gaussian"], "auto")):
        variants, resources = {"backbone": "small_cnn", "output": outputs}, {"precision": precision, "gpu": 0}
        study.run(small_spec(data, variants=variants, resources=resources), tmp_path / "run")
    for path in tmp_path.glob("run/stages/fit-*/stage.json"):
        record = json.loads(path.read_text())
        found[record["params"]["network"]["output"]] = record["precision"]
    assert found == {"linear": "float32", "gaussian": "bfloat16"}


@pytest.mark.long
def test_twenty_kills_at_random_moments_lose_no_trial_and_leave_no_process(tmp_path):
    spec = small_spec(write_data(tmp_path), protocol={"trials": 1000}, resources={"snapshot_seconds": 0})
    run, rng, kept = tmp_path / "run", random.Random(0), {}
    arguments = (write_spec(tmp_path / "s.yaml", spec), "--out", run)
    for kill in range(20):
        with Driver(*arguments) as driver:
            # In turn: while Python starts, while Ray starts, and twice among the trials.
            if kill % 4 == 1:
                driver.until(lambda: len(driver.survivors()) > 1)
            elif kill % 4:
                driver.until(lambda kept=kept: len(finished_trials(run)) > len(kept))
            time.sleep(rng.uniform(0, 1.5 if kill % 4 > 1 else 5))
            driver.process.kill()
            assert driver.finish()[0] == -9
        assert kept.items() <= finished_trials(run).items()
        kept = finished_trials(run)
    with Driver(*arguments, "--set", f"protocol.trials={len(kept) + 5}") as driver:
        assert driver.finish()[0] == 0
    assert kept.items() <= finished_trials(run).items()
    assert list(study.load(run).trials()["number"]) == list(range(len(kept) + 5))


@pytest.mark.long
def test_a_full_disk_stops_the_study_and_the_run_resumes(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1500k", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    spec = small_spec(write_data(tmp_path), protocol={"trials": 2, "folds": 3})
    try:
        with Driver(write_spec(tmp_path / "s.yaml", spec), "--out", disk / "run") as driver:
            code, _, errors = driver.finish()
        kept = wait_for(lambda: finished_trials(disk / "run"), 1)
        shutil.copytree(disk / "run", tmp_path / "run")
    finally:
        subprocess.run(["umount", disk], check=True)
    assert code == 1
    assert errors.count("\n") == 1
    assert "the disk is full" in errors
    assert study.run(spec, tmp_path / "run").complete
    assert kept.items() <= finished_trials(tmp_path / "run").items()
