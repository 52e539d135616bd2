"""What a Slurm job may use, and how many trials a node's memory holds."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import study
from search_spaces.common import machine
from search_spaces.schema import Resources
from study.cluster.capacity import choose_request
from study.cluster.slurm.commands import seconds_of
from study.planning.packing import WORKER_BYTES, Demand
from tests.support.inline import Stopped, run_inline
from tests.support.samples import small_spec, write_data, write_spec
from trainables import devices
from trainables.models.footprint import Footprint

GIB = 2**30


@pytest.mark.parametrize(
    ("given_to_it", "mib"),
    [
        ({"MEM_PER_NODE": 1000}, 1000),
        ({"MEM_PER_CPU": 300, "CPUS_ON_NODE": 3}, 900),
        ({"MEM_PER_GPU": 400, "GPUS_ON_NODE": 2}, 800),
        ({"MEM_PER_NODE": 0}, None),
    ],
)
def test_a_job_has_its_own_memory(monkeypatch, given_to_it, mib):
    whole = machine.memory()
    for name, value in (given_to_it | {"JOB_ID": 7}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert machine.memory() == (mib * 2**20 if mib else whole)


def test_a_job_has_its_own_cores_and_no_card_unless_it_was_given_one(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    assert machine.cores() == 3
    assert "--gres" in devices.find_cards().problem
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    assert "--gres" not in devices.find_cards().problem


def test_the_limits_of_control_groups_are_read_up_to_the_root(tmp_path):
    files = {"job/memory.max": "1000", "job/step/memory.max": "max", "memory/old/memory.limit_in_bytes": "2000"}
    for name, text in (files | {"groups": "0::/job/step\n4:cpu:/job\n5:memory:/old\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.group_limits(tmp_path / "groups", tmp_path) == [1000, 2000]


@given(st.integers(1, 64), st.floats(0.1, 100), st.floats(0, 20))
def test_a_node_runs_no_more_trials_than_its_memory_holds_and_at_least_one(cores, gibs, trial_gibs):
    node, demand = {"CPU": cores, "memory": gibs * GIB}, Demand([Footprint(trial_gibs * GIB, 0, 1, 1)], 0, 100)
    slots = choose_request(Resources(), [node], [], demand).slots(node)
    fitting = min(max(gibs * GIB // (WORKER_BYTES + trial_gibs * GIB), 1), cores)
    assert fitting / 2 <= slots <= fitting


def test_slurms_times():
    written = ["90", "5:30", "2:00:00", "1-12", "1-0:30", "2-00:00:10", "UNLIMITED", "0", ""]
    assert list(map(seconds_of, written)) == [5400, 330, 7200, 129600, 88200, 172810, *[float("inf")] * 3]


@pytest.mark.parametrize(("job", "counted"), [("7", True), ("8", False)])
def test_a_time_limit_counts_on_when_the_same_job_comes_back(tmp_path, monkeypatch, job, counted):
    spec, allowed = small_spec(write_data(tmp_path), protocol={"time_limit": 1000}), []

    def note_and_stop(schedule, work, job):
        allowed.append(job.allowance.seconds)
        raise Stopped

    monkeypatch.setenv("SLURM_JOB_ID", "7")
    with pytest.raises(Stopped):
        run_inline(spec, tmp_path / "run", note_and_stop)
    progress = tmp_path / "run/progress.json"
    progress.write_text(json.dumps(json.loads(progress.read_text()) | {"seconds": 600}))
    monkeypatch.setenv("SLURM_JOB_ID", job)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    with pytest.raises(Stopped):
        run_inline(spec, tmp_path / "run", note_and_stop)
    assert allowed[0] - allowed[1] == pytest.approx(600 * counted, abs=100)
    assert "10 min" in study.load(tmp_path / "run")._comparison.experiment.status.text


def test_submit_names_what_it_lacks_or_cannot_take(tmp_path, monkeypatch, command):
    spec = write_spec(tmp_path / "spec.yaml", small_spec(write_data(tmp_path)))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "login node" in command("submit", spec, "--out", tmp_path / "run")[2]
    assert "one job" in command("submit", spec, "--out", tmp_path / "run", "--", "--array=1-3")[2]
    assert not (tmp_path / "run").exists()
