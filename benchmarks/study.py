"""The time that a study needs to reach the score of two Ray Tune and OptunaSearch scripts, on the same rows.

1,000 bone-age images at 64 px, small_cnn, 3 pre-trainings x 3 outputs, 5 epochs of each stage. The scripts run the 4
first trials that the classic recipe draws for each variant. The study is extended by one trial a variant until the
variants' best validation CRPS has a mean as low as the careful script's, and all its commands count. The tutorial
script runs with the first seed only.
"""

import json
import math
import os
import tempfile
import zipfile
from collections import defaultdict
from pathlib import Path
from statistics import mean
from unittest import mock

import pandas as pd

import study
from benchmarks.bone_age import data_block, timed_module, timed_study
from benchmarks.timing import SEEDS
from search_spaces.loading import load_spec
from study.engine.variant_run import variant_runs
from study.planning.graph import Graph
from study.planning.plan import make_plan
from study.storage.run_folder import RunFolder

TRIALS = 4


def write_images(folder: Path) -> pd.DataFrame:
    source = data_block()
    table = pd.read_csv(source["labels"], dtype={"id": str}).sample(1000, random_state=0)
    table.to_csv(folder / "labels.csv", index=False)
    (folder / "images").mkdir()
    with zipfile.ZipFile(source["images"]) as archive:
        members = {Path(name).stem: name for name in archive.namelist()}
        for name in table["id"]:
            (folder / "images" / f"{name}.png").write_bytes(archive.read(members[name]))
    return table


def hand_over(folder: Path, table: pd.DataFrame, spec: dict) -> None:
    """Write the study's rows and the classic recipe's trials for the scripts."""
    with mock.patch.dict(os.environ, STUDY_CACHE=str(folder / "own-cache")), tempfile.TemporaryDirectory() as scratch:
        plan = make_plan(load_spec(spec | {"recipe": "classic"}))
        trials = [
            run.search.ask().settings | {"pretraining": run.variant.pretraining, "output": run.variant.output}
            for run in variant_runs(plan, Graph(plan), RunFolder(scratch))
            for _ in range(TRIALS)
        ]
    for name, rows in zip(("train", "validation"), plan.prepared.split.folds[0], strict=True):
        table[table["id"].isin(plan.prepared.data.ids[rows])].to_csv(folder / f"{name}.csv")
    (folder / "trials.json").write_text(json.dumps(trials))


def script(name: str, folder: Path) -> tuple[float, float]:
    taken = timed_module(folder, "benchmarks.scripts.search", name, folder)
    return taken, pd.read_json(folder / "scores.json").groupby(["pretraining", "output"])["value"].min().mean()


def until(target: float, spec: dict, folder: Path) -> tuple[float, float]:
    taken = 0.0
    for trials in range(1, 21):
        taken += timed_study(spec | {"protocol": spec["protocol"] | {"trials": trials}}, folder)
        if (score := study.load(folder / "run").summary()["validation"].mean()) <= target:
            return taken, score
    return math.inf, score


def main(folder: Path) -> None:
    table, times = write_images(folder), defaultdict(list)
    for seed in SEEDS:
        spec = {
            "data": data_block(labels=str(folder / "labels.csv"), images=str(folder / "images")),
            "variants": {"pretraining": ["none", "dml", "cae"], "output": ["linear", "svgp", "ppgp"]},
            "search": {"epochs": 5, "dml": {"epochs": 5}, "cae": {"epochs": 5}},
            "protocol": {"folds": 1, "seed": seed},
        }
        hand_over(folder, table, spec)
        found = {"careful": script("careful", folder)}
        found["uq-study"] = until(found["careful"][1], spec, folder / str(seed))
        found |= {"tutorial": script("tutorial", folder)} if seed == SEEDS[0] else {}
        for side, (taken, score) in found.items():
            times[side].append(taken)
            print(f"seed {seed}, {side}: {taken:.0f} s, mean best validation CRPS {score:.2f}", flush=True)
    print(f"against the tutorial script: {times['tutorial'][0] / times['uq-study'][0]:.2f}x")
    print(f"ratio: {mean(times['careful']) / mean(times['uq-study']):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
