"""Studies of the bone-age set, run by the real command from an empty cache."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import real_data, seconds


def data_block(**changes: object) -> dict:
    source = real_data("rsna-bone-age")
    files = {
        kind: str(source / f"boneage-training-dataset.{end}") for kind, end in (("labels", "csv"), ("images", "zip"))
    }
    return {"task": "regression", "image": "id", "target": "boneage", "size": 64} | files | changes


def timed_module(folder: Path, *arguments: object) -> float:
    """The wall time of `python -m`, with its imports."""
    environment = os.environ | {"STUDY_CACHE": str(folder / "cache"), "PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-m", *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True))


def timed_study(spec: dict, folder: Path) -> float:
    """From the command to the report, in `folder`/run."""
    folder.mkdir(exist_ok=True)
    (folder / "spec.yaml").write_text(json.dumps(spec))
    return timed_module(folder, "study", "run", folder / "spec.yaml", "--out", folder / "run")
