"""A study with next to no training, against the time that importing torch and Ray Tune takes.

One epoch of an mlp on 200 digits, in two folds, from the command to the report.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.bone_age import timed_study
from benchmarks.timing import alternate

SPEC = {
    "data": {"task": "classification", "reader": "digits", "limit": 200},
    "variants": {"backbone": "mlp"},
    "search": {"epochs": 1},
    "protocol": {"trials": 1, "folds": 2},
}


def study() -> None:
    with tempfile.TemporaryDirectory() as folder:
        timed_study(SPEC, Path(folder))


if __name__ == "__main__":
    whole, imports = alternate(
        study, lambda: subprocess.run([sys.executable, "-c", "import torch, ray.tune"], check=True)
    )
    print(f"study {whole:.1f} s, imports {imports:.1f} s, ratio: {whole / imports:.2f}")
