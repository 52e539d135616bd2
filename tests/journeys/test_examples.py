"""The examples, run as they are written, on a real Ray."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import study
from tests.support.processes import STRACE, outside_addresses
from tests.support.samples import CHECKOUT

pytestmark = pytest.mark.slow


def test_the_notebook(tmp_path):
    notebook = nbformat.read(CHECKOUT / "examples/notebook.ipynb", 4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    table, answers = (out.data for cell in notebook.cells for out in cell.get("outputs", ()) if "data" in out)
    assert re.search("won on validation.*<table.*<td>laplace</td>", table["text/html"], re.DOTALL)
    assert [line.split()[1] for line in answers["text/plain"].splitlines()[1:]] == list("01234")
    assert "\\u001b" not in json.dumps(notebook)  # no terminal's redrawing
    assert study.load(tmp_path / "runs/notebook").summary()["accuracy"].min() > 0.9
    stored = [tmp_path / "digits.model", *filter(Path.is_file, (tmp_path / "runs").rglob("*"))]
    assert [path.name for path in stored if b"cloudpickle" in path.read_bytes()] == []


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_the_plain_tuner_learns_and_reaches_nothing_but_loopback(tmp_path):
    command = [*STRACE, sys.executable, CHECKOUT / "examples/tuner.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"CRPS: ([0-9.]+)", done.stdout)[1]) < 15  # the training mean has 30
    assert outside_addresses(tmp_path) == set()
