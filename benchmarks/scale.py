"""Preparation of the bone-age set, and of ten copies of it: time, and memory other than the map."""

import os
import resource
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pandas as pd

from benchmarks.timing import real_data, seconds


def prepare_once(folder: str) -> None:
    from search_spaces.loading import load_spec
    from study.data.prepared import prepare

    data = {"task": "regression", "labels": "labels.csv", "images": "images.zip", "image": "id", "target": "boneage"}
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    taken = seconds(lambda: prepare(load_spec({"data": data}, folder)))
    print(taken, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)


def measure(copies: int) -> float:
    source = real_data("rsna-bone-age")
    table = pd.read_csv(source / "boneage-training-dataset.csv", dtype=str)
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(table.assign(id=f"{copy}-" + table["id"]) for copy in range(copies)).to_csv(f"{folder}/labels.csv")
        with (
            zipfile.ZipFile(source / "boneage-training-dataset.zip") as old,
            zipfile.ZipFile(f"{folder}/images.zip", "w") as new,
        ):
            for name in old.namelist():
                content = old.read(name)
                for copy in range(copies):
                    new.writestr(f"{copy}-{Path(name).name}", content)
        command = [sys.executable, "-m", "benchmarks.scale", folder]
        taken, memory = map(float, subprocess.check_output(command, env=os.environ | {"STUDY_CACHE": folder}).split())
    rows = copies * len(table)
    print(f"{rows:,} images: {taken:.1f} s; peak memory +{memory:.0f} MiB; map {rows * 64 * 64 / 2**20:.0f} MiB")
    return taken


if __name__ == "__main__":
    if sys.argv[1:]:
        prepare_once(sys.argv[1])
    else:
        small, large = measure(1), measure(10)
        print(f"ratio: {large / small:.1f}")
