"""Runs a study of trials that only wait, on a local Ray that claims to have a given number of cores."""

import json
import os
import tempfile
from pathlib import Path
from unittest import mock

from search_spaces.loading import load_spec
from study.cluster.backend import on_ray
from study.engine.listener import Listener
from study.runner import run_study


def run_waiting(slots: int, trials: int, seconds: float) -> list[dict]:
    """The records of the trials of one variant."""
    os.environ["WAIT_SECONDS"] = str(seconds)
    spec = {"extends": "digits", "variants": {"ensemble": "none"}, "protocol": {"trials": trials, "folds": 1}}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("study.cluster.private_ray.local_cpus", return_value=slots),
    ):
        run_study(
            load_spec(spec | {"plugins": Path(__file__).with_name("waiting.py")}),
            "spec",
            Path(folder),
            Listener(),
            on_ray(None),
        )
        return [json.loads(path.read_text()) for path in Path(folder).glob("stages/fit-*/times.json")]
