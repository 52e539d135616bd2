"""The commands of docs/cluster.md, run for real on three hosts that are network namespaces."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import study
from tests.support.samples import CHECKOUT, small_spec, write_data, write_spec

# The dashboard runs until it is stopped, so it is asked once through its forwarded port.
FOLLOW_DASHBOARD = """{command} </dev/null &
for attempt in $(seq 120); do curl -sf -o runs/dashboard.html http://127.0.0.1:8050/ && break; sleep 1; done
kill $!"""


@pytest.mark.lab
def test_ray_up_runs_a_study_on_both_workers_and_the_report_comes_back(tmp_path):
    lab = yaml.safe_load((CHECKOUT / "docs/lab-cluster.yaml").read_text())
    # The hosts have no route to a package index, and find this environment on their PATH.
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(lab | {"setup_commands": [], "file_mounts": {}}))
    (tmp_path / "runs").mkdir()
    data = write_data(tmp_path / "my-study") | {"labels": "labels.csv", "images": "images"}
    (tmp_path / "my-study/faults.py").write_text((CHECKOUT / "tests/support/faults.py").read_text())
    spec = small_spec(
        data,
        variants={"output": "slow"},
        search={"epochs": 20},
        plugins="faults.py",
        resources={"cpu": len(os.sched_getaffinity(0))},
    )
    write_spec(tmp_path / "my-study/spec.yaml", spec | {"protocol": {"trials": 12, "folds": 2, "pruning": False}})
    commands = "".join(
        re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/cluster.md").read_text(), re.DOTALL)
    ).splitlines()
    script = [FOLLOW_DASHBOARD.format(command=line) if "dashboard" in line else line for line in commands]
    script = [f"until {line}; do sleep 5; done" if "study status" in line else line for line in script]
    # The workers cannot see the head's disk.
    shutil.copy(CHECKOUT / "examples/tuner.py", tmp_path / "my-study")
    copies = "ssh -o StrictHostKeyChecking=no 10.77.0.$host \"find /tmp -type f -size +1k -path '*/study/*'\""
    script.insert(-1, f"for host in 3 4; do {copies}; done > runs/copies.txt")
    script.insert(-1, "ray exec cluster.yaml 'RAY_ADDRESS=auto python my-study/tuner.py' > runs/tuner.txt")
    (tmp_path / "commands.sh").write_text("\n".join(script) + "\n")

    # `ray up` and `ray down` end processes by name, so all of this has a PID namespace of its own.
    private = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    environment = {
        "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
        "LANG": "C.UTF-8",
        "USER": "root",
    }
    command = [*private, "bash", CHECKOUT / "tests/study/cluster/lab.sh", "commands.sh"]
    subprocess.run(command, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL, timeout=1200, check=True)

    assert float(re.search(r"CRPS: ([0-9.]+)", (tmp_path / "runs/tuner.txt").read_text())[1]) < 15
    assert (tmp_path / "runs/copies.txt").read_text() == ""
    run = tmp_path / "runs/first"
    assert study.load(run).complete
    assert "is the only variant" in (run / "report.html").read_text()
    assert "data-live" in (tmp_path / "runs/dashboard.html").read_text()
    records = [json.loads(path.read_text()) for path in run.glob("stages/fit-*/stage.json")]
    assert len({record["node"] for record in records if record["copied"]}) == 2  # the head copies nothing
