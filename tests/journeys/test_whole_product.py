"""Long runs of the product as a whole."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import study
from tests.support.samples import CHECKOUT, code_blocks, small_spec, write_data
from trainables.models import backbones, weights

pytestmark = pytest.mark.long
EXTRAS = "explain,hf,itk,mlflow,onnx,s3,seg,sftp"


@pytest.mark.parametrize("task", ["regression", "box"])
def test_the_whole_grid_of_wu_et_al_runs_and_shares_its_pretraining(tmp_path, task):
    files = {name: str(tmp_path / f"{name}.safetensors") for name in ("resnet18", "densenet121")}
    for name, path in files.items():  # a file of any weights takes the same path as ImageNet's
        weights.save(backbones.build(name, (1, 32, 32)).body.state_dict(), tmp_path / path)
    outputs = ["linear", "gaussian", "mc_dropout", "svgp", "ppgp"]
    grid = {
        "backbone": list(files),
        "transfer": ["none", "finetune"],
        "pretraining": ["none", "dml", "cae"],
        "output": outputs,
    }
    search = {"epochs": 1, "dml": {"epochs": 1, "bins": 2}, "cae": {"epochs": 1}, "mc_dropout": {"passes": 2}}
    data = write_data(tmp_path, task, rows=14) | {"size": 32, "augment": {"flip": True, "rotate": 10, "crop": 0.9}}
    results = study.run(small_spec(data, variants=grid, search=search, weights=files), tmp_path / "run")
    assert list(results.summary()["state"]) == ["done"] * 60
    assert results.summary()["crps"].gt(0).all()
    records = [json.loads(path.read_text()) for path in results.path.glob("stages/*/stage.json")]
    assert Counter(record["kind"] for record in records) == {"pretrain": 2 * 2 * 2, "fit": 60, "predict": 60}


def test_the_tutorial_runs_as_it_is_written_and_tells_its_story(tmp_path):
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    script = "".join(code_blocks("docs/tutorial.md", "sh"))
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", f"exec 2>&1\n{script}"], cwd=tmp_path, env=os.environ | path, capture_output=True
    )
    out = " ".join(done.stdout.decode().split())
    assert done.returncode == 0, out
    assert study.load(tmp_path / "runs/lesions/runs/first").summary()["roc_auc"].min() > 0.9
    assert "does clearly worse" in out
    assert out.count("its guarantees do not hold for this batch") == 1  # before it is calibrated anew, and not after
    assert float(re.search(r"Sensitivity: ([\d.]+)% of the malignant", out)[1]) >= 90
    promised = re.findall(r"at most ([\d.]+)% of the accepted cases are wrong", out)[1]
    assert float(re.search(r"Risk: ([\d.]+)% of the accepted", out)[1]) <= float(promised)
    lesions = tmp_path / "runs/lesions"
    true, drawn, outer = (
        np.stack([np.asarray(Image.open(path)) > 0 for path in sorted((lesions / folder).glob("*.png"))])
        for folder in ("outlines-a-later", "predicted", "predicted/outer")
    )
    held = [((masks & true).sum(axis=(1, 2)) / true.sum(axis=(1, 2))).mean() for masks in (drawn, outer)]
    assert 0.8 < held[0] < 0.96 < held[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_demo_beside_the_users_own_modules(tmp_path, source):
    def run(*command, **options):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout

    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    # The dependencies are borrowed from this environment. Its .pth files are not read, so the checkout is not.
    (next((tmp_path / "venv/lib").glob("*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    target = f"git+file://{CHECKOUT}"
    if source == "wheel":
        run("git", "clone", "-q", CHECKOUT, tmp_path / "clone")
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", tmp_path / "clone")
        target = next((tmp_path / "dist").glob("*.whl"))
    python = tmp_path / "venv/bin/python"
    run(python, "-m", "pip", "install", "-q", "--no-deps", "--ignore-installed", target, cwd=tmp_path)
    assert str(tmp_path) in run(python, "-c", "import analysis; print(analysis.__file__)", cwd=tmp_path)
    (work := tmp_path / "work").mkdir()
    for name in ("analysis.py", "study.py"):
        (work / name).write_text("raise SystemExit('the user\\'s own file was imported')")
    out = run(tmp_path / "venv/bin/study", "run", "digit-angles", "--set", "protocol={trials: 1, folds: 1}", cwd=work)
    assert out.splitlines()[-1] == "Report: runs/digit-angles/report.html"
    assert study.load(work / "runs/digit-angles").summary()["rmse"].max() < 25  # the training mean has 52


def test_the_lowest_versions_that_are_allowed_work(tmp_path):
    """Downloads several GB."""
    uv, python = [sys.executable, "-m", "uv", "--quiet"], tmp_path / "venv/bin/python"
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "venv"], check=True)
    install = [*uv, "pip", "install", "--python", python, "--only-binary", ":all:"]
    subprocess.run([*install, "--resolution", "lowest-direct", "-e", f"{CHECKOUT}[{EXTRAS}]"], check=True)
    subprocess.run([*install, "pytest", "hypothesis"], check=True)
    chosen = [
        "tests/journeys/test_segmentation.py",
        "tests/study/cluster/test_machines.py",
        "tests/study/data/test_decoding.py",
        "tests/study/data/test_scans.py",
        "tests/study/data/test_tables.py",
        "tests/study/exporting/test_onnx.py",
        "tests/study/migrations/test_formats.py",
        "tests/trainables/test_cards.py",
        "tests/trainables/test_pretrained.py",
    ]
    subprocess.run([python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen], cwd=CHECKOUT, check=True)
