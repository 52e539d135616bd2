import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter

import pytest
import torch
import yaml

import study
from search_spaces.schema import Resources
from study.cluster.capacity import Request, choose_request, nodes_in_config
from study.engine.manifest import package_versions
from tests.support.processes import Driver, finished_trials, wait_for
from tests.support.samples import CHECKOUT, STUDY, small_spec, write_data, write_spec
from tests.support.scans import scan_spec, write_scans
from trainables.checkup import version_mismatch

AWS, LAB = (yaml.safe_load((CHECKOUT / name).read_text()) for name in ("cluster.yaml", "docs/lab-cluster.yaml"))


@pytest.fixture
def cluster():
    """A head without a GPU. Yields the environment that joins it, and a function that steers it."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        environment = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}
        environment["RAY_max_direct_call_object_size"] = "2048"  # a report stays on its node until it is fetched
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [sys.executable, CHECKOUT / "tests/study/cluster/nodes.py"], env=os.environ | environment, cwd=home, **pipes
        ) as process:

            def steer(order):
                print(order, file=process.stdin, flush=True)
                return process.stdout.readline().strip()

            yield environment | {"RAY_ADDRESS": process.stdout.readline().strip()}, steer


# The command, whose loop stands still while a file named `hold` exists. The nodes' reports wait meanwhile.
HELD_BY_A_FILE = """import pathlib, time
from study import cli
from study.cluster.watchdog import Watchdog
check = Watchdog.check
def hold_and_check(watchdog):
    while pathlib.Path("hold").exists():
        pathlib.Path("held").touch()
        time.sleep(0.05)
    check(watchdog)
Watchdog.check = hold_and_check
cli.main()"""


@pytest.mark.slow
def test_a_study_outlives_a_node_and_uses_one_that_joins(cluster, tmp_path):
    environment, steer = cluster
    first, second = steer("add"), steer("add")
    plugin = tmp_path / "faults.py"
    plugin.write_text((CHECKOUT / "tests/support/faults.py").read_text())
    protocol, search = {"trials": 24, "pruning": False}, {"epochs": 10}
    spec = small_spec(
        write_data(tmp_path), variants={"output": "slow"}, search=search, protocol=protocol, plugins=str(plugin)
    )
    run = tmp_path / "run"

    def records():
        return [json.loads(path.read_text()) for path in run.glob("stages/*/stage.json")]

    with Driver(
        write_spec(tmp_path / "s.yaml", spec | {"resources": {"snapshot_seconds": 0}}),
        "--out",
        run,
        environment=environment,
        cwd=tmp_path,
        program=(sys.executable, "-c", HELD_BY_A_FILE),
    ) as driver:
        driver.until(lambda: {first, second} <= {each["node"] for each in records()})
        plugin.unlink()  # it travels with each job, so no node needs the file
        driver.until(lambda: len(list(run.glob("snapshots/*.snapshot"))) == 2)
        (tmp_path / "hold").touch()
        driver.until((tmp_path / "held").exists)
        time.sleep(3)  # several epochs: the node dies with a report that the driver knows of, and has not fetched
        steer(f"kill {first}")
        (tmp_path / "hold").unlink()
        third, kept = steer("add"), finished_trials(run)
        code, out, errors = driver.finish()
    assert [line for line in errors.splitlines() if "Attempting to recover" not in line] == []  # Ray's C++ says that
    assert code == 0
    assert "was lost; it will run again" in out
    assert kept.items() <= finished_trials(run).items()
    trials = study.load(run).trials()
    assert (list(trials["number"]), set(trials["state"])) == (list(range(24)), {"complete"})
    assert Counter(each["kind"] for each in records()) == {"fit": 24, "predict": 1}
    assert {each["node"] for each in records()} == {first, second, third}  # `gpu: auto` kept trials off the head
    copies = Counter((each["node"], name) for each in records() for name in each["copied"])
    assert set(copies.values()) == {1}
    assert any(name == "snapshot" for _, name in copies)


@pytest.mark.slow
def test_scans_and_their_masks_reach_a_node_that_shares_no_disk(cluster, tmp_path):
    environment, steer = cluster
    node, run = steer("add"), tmp_path / "run"
    spec = write_spec(tmp_path / "s.yaml", scan_spec(write_scans(tmp_path, 16) | {"size": 16}, search={"epochs": 15}))
    with Driver(spec, "--out", run, environment=environment) as driver:
        assert driver.finish()[0] == 0
    records = [json.loads(path.read_text()) for path in run.glob("stages/*/stage.json")]
    assert {each["node"] for each in records} == {node}
    assert [len(each["copied"]) for each in records if each["kind"] == "fit"] == [3]  # scans, rows and masks
    assert study.load(run).summary()["dice"][0] > 0.5


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="the node would have a real card")
def test_a_node_whose_gpu_torch_cannot_use_is_named_before_any_trial_and_by_the_doctor(cluster, tmp_path):
    environment, steer = cluster
    steer("add unusable")
    spec = write_spec(tmp_path / "s.yaml", small_spec(write_data(tmp_path)))
    with Driver(spec, "--out", tmp_path / "run", environment=environment) as driver:
        code, _, errors = driver.finish()
    assert code == 2
    assert re.match(r"Error: node 127\.0\.0\.1 \(.+\): .*PyTorch.*pytorch\.org.*resources\.gpu to 0", errors)
    assert not finished_trials(tmp_path / "run")
    doctor = subprocess.run([STUDY, "doctor"], env=os.environ | environment, capture_output=True, text=True)
    assert doctor.returncode == 1
    assert re.search(r"mend +Node 127\.0\.0\.1 .*PyTorch", doctor.stdout)
    assert re.search(r"ok +Node .*Processor: trained a small network", doctor.stdout)


def test_auto_takes_a_gpu_that_the_cluster_can_scale_up_to():
    head = [{"CPU": 0}]
    assert choose_request(Resources(), head, nodes_in_config(AWS)) == Request(1, 1.0)
    assert choose_request(Resources(), [{"CPU": 2}], []) == Request(1, 0.0)


def test_fractions_pack_within_a_card():
    assert [Request(1, share).slots({"CPU": 16, "GPU": 2}) for share in (1, 0.5, 0.4, 0.33, 0.1, 0)] == [
        2,
        4,
        4,
        6,
        16,
        16,
    ]


@pytest.mark.parametrize("asked", [Resources(gpu=1), Resources(cpu=3)])
def test_a_request_that_can_never_be_met_names_what_was_asked_and_what_exists(asked):
    with pytest.raises(study.InputError, match=rf"asks for {asked.cpu} CPU.*have 2 CPU and 0 GPU"):
        choose_request(asked, [{"CPU": 2}], [])


def test_a_node_with_other_versions_is_named():
    assert version_mismatch(package_versions(), "10.0.0.2") is None
    assert re.match(
        r"node 10\.0\.0\.2 has torch .*\(the driver has 0\.1\)", version_mismatch({"torch": "0.1"}, "10.0.0.2")
    )


@pytest.mark.parametrize("config", [AWS, LAB], ids=["aws", "lab"])
def test_cluster_files_fit_rays_schema_and_open_nothing(config):
    from ray.autoscaler._private.util import prepare_config, validate_config

    filled = prepare_config(config)
    validate_config(filled)
    start = " ".join(filled["head_start_ray_commands"])
    assert "--dashboard-host=127.0.0.1" in start
    assert "RAY_AUTH_MODE" not in start
    assert "security_group" not in filled["provider"]
    installs = [
        line for line in filled["head_setup_commands"] + filled["worker_setup_commands"] if "pip install" in line
    ]
    assert installs
    assert all("constraints.txt" in line and "hf," in line for line in installs)


def test_ray_down_keeps_the_disk_of_an_aws_head_and_not_of_its_workers():
    disks = {
        name: kind["node_config"]["BlockDeviceMappings"][0]["Ebs"] for name, kind in AWS["available_node_types"].items()
    }
    assert AWS["provider"]["cache_stopped_nodes"]
    assert {name: disk["DeleteOnTermination"] for name, disk in disks.items()} == {"head": False, "gpu": True}


def test_transformers_is_compared_only_where_a_study_uses_it():
    assert "transformers" in package_versions(["hf:a--b/frozen/none/linear/none/none"])
    assert "transformers" not in package_versions(["resnet18/frozen/none/linear/none/none"])


@pytest.mark.slow
def test_a_workers_copies_go_once_it_is_killed(tmp_path):
    script = "import sys, trainables.node_folder as own; own.keep_while_alive(sys.argv[1]); input('\\n')"
    (tmp_path / "copies").mkdir()
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "copies"], stdin=-1, stdout=-1) as worker:
        worker.stdout.readline()
        assert (tmp_path / "copies").exists()
        worker.kill()
    wait_for(lambda: not (tmp_path / "copies").exists(), 90)


@pytest.mark.parametrize("config", [AWS, LAB], ids=["aws", "lab"])
def test_only_the_package_is_shipped_and_all_of_it(config):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    packages = {name.rstrip("*") for name in project["tool"]["setuptools"]["packages"]["find"]["include"]}
    needed = packages | {"pyproject.toml", "constraints.txt", project["project"]["readme"]}
    assert config["file_mounts"] == {f"~/uq-study/{name}": name for name in needed}
    assert (config["rsync_exclude"], config["rsync_filter"]) == (["__pycache__"], [])


def test_a_booting_nodes_set_up_waits_for_the_lock_of_apt(tmp_path):
    scripts = {"sudo": 'exec "$@"', "sleep": "", "apt-get": 'echo "$*" >> calls; [ "$(wc -l < calls)" -gt 2 ]'}
    for name, text in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    for command in AWS["setup_commands"][:2]:
        subprocess.run(command, shell=True, check=True, cwd=tmp_path, env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    calls = (tmp_path / "calls").read_text().splitlines()
    assert calls[:3] == ["update -q"] * 3
    assert "install" in calls[3]
