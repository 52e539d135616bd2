"""A head with no CPUs under Ray's own autoscaler, in a network that has only loopback."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from ray.core.generated.common_pb2 import NodeDeathInfo

import study
from tests.support.inline import run_inline
from tests.support.samples import CHECKOUT, small_spec, write_data, write_spec


@pytest.mark.lab
@pytest.mark.parametrize("autoscaler", ["newer", "older"])
def test_workers_come_from_zero_and_one_is_preempted_and_they_go_again(tmp_path, autoscaler):
    spec = small_spec(
        write_data(tmp_path),
        variants={"output": "slow"},
        search={"epochs": 30, "lr": [0.001, 0.003]},
        protocol={"trials": 2, "pruning": False},
        plugins=str(CHECKOUT / "tests/support/faults.py"),
        resources={"snapshot_seconds": 0},
    )
    private = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-c"]
    script = [sys.executable, "-m", "tests.study.cluster.autoscaling", write_spec(tmp_path / "s.yaml", spec)]
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        environment = {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": str(CHECKOUT)}
        environment["PATH"] = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
        command = [*private, 'ip link set lo up && "$@"; exit $?', "-", *script, tmp_path / "run", autoscaler]
        subprocess.run(command, env=os.environ | environment, cwd=home, timeout=900, check=True)

    seen = json.loads((tmp_path / "seen.json").read_text())
    assert (seen["code"], seen["errors"]) == (0, "")
    assert [seen[f"workers at {time}"] for time in ("first", "most", "last")] == [0, 2, 0]
    assert (
        "waiting for a node with 1 CPU and 1 GPU. The autoscaler says: a gpu node could not be started" in seen["out"]
    )
    assert seen["death"] == NodeDeathInfo.AUTOSCALER_DRAIN_PREEMPTED
    assert seen["out"].count("its node was lost; it will run again") == 1
    records = [json.loads(path.read_text()) for path in tmp_path.glob("run/stages/fit-*/stage.json")]
    assert sorted("snapshot" in each["copied"] for each in records) == [False, True]
    run_inline(spec, tmp_path / "local")
    pd.testing.assert_frame_equal(*(study.load(tmp_path / name).predictions() for name in ("run", "local")))
