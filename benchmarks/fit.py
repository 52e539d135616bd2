"""The time that the fast recipe's default fit needs to reach the final validation score of the classic one's.

Three workloads with three seeds each. Each pair of fits runs on one core, one after the other, and the ratio is the
geometric mean of the workloads' medians. A fast fit that never gets there has the ratio 0.
"""

import math
import multiprocessing
import os
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import torch

from benchmarks.bone_age import data_block
from benchmarks.timing import SEEDS, real_data
from search_spaces.common.machine import cores
from search_spaces.loading import load_spec
from study.cluster.ray_session import ALLOCATOR
from study.planning.graph import Graph
from study.planning.plan import make_plan
from study.planning.stage_inputs import StageInputs
from study.storage.stages import StageStore
from trainables.stages.context import Context
from trainables.stages.worker import run_stage
from trainables.training.monitor import Monitor


def workloads() -> dict[str, dict]:
    cifar = {"task": "classification", "arrays": str(real_data("cifar10-subset") / "cifar10.npz"), "limit": 10_000}
    return {
        "bone age, 1,000 images at 64 px, fine-tuned resnet18": {
            "data": data_block(limit=1000),
            "variants": {"backbone": "resnet18", "transfer": "finetune", "output": "linear"},
        },
        "bone age, 8,000 images at 32 px, small_cnn with PPGP": {
            "data": data_block(limit=8000, size=32),
            "variants": {"output": "ppgp"},
        },
        "CIFAR-10, 10,000 images, small_cnn": {"data": cifar},
    }


class Reached(Exception):
    pass


class Until(Monitor):
    def __init__(self, target: float) -> None:
        self.target, self.best = target, math.inf

    def progress(self, share: float, score: float | None = None) -> None:
        self.best = min(self.best, score)
        if score <= self.target:
            raise Reached


def default_fit(spec: dict, target: float) -> tuple[float, float]:
    """The seconds until its score is at most `target` or it ends, and its best score by then."""
    plan = make_plan(load_spec(spec))
    variant, monitor = plan.variants.kept[0], Until(target)
    with tempfile.TemporaryDirectory() as folder:
        stage = Graph(plan).fit(variant, plan.space(variant).defaults, 0)
        job = StageInputs(plan, Path(folder)).job(stage, StageStore(Path(folder)))
        began = time.perf_counter()
        with suppress(Reached):
            run_stage(
                Context(job, {name: Path(file.path) for name, file in job.files.items()}, Path(folder), monitor=monitor)
            )
        return time.perf_counter() - began, monitor.best


def compare(name: str, seed: int) -> float:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    spec = workloads()[name] | {"protocol": {"seed": seed}}
    classic, target = default_fit(spec | {"recipe": "classic"}, -math.inf)
    fast, score = default_fit(spec, target)
    print(f"{name}, seed {seed}: classic {target:.4g} in {classic:.1f} s; fast {score:.4g} in {fast:.1f} s", flush=True)
    return classic / fast if score <= target else 0.0


if __name__ == "__main__":
    with mock.patch.dict(os.environ, ALLOCATOR), multiprocessing.get_context("spawn").Pool(cores()) as pool:
        ratios = iter(pool.starmap(compare, [(name, seed) for name in workloads() for seed in SEEDS], chunksize=1))
    medians = {name: statistics.median(next(ratios) for _ in SEEDS) for name in workloads()}
    for name, median in medians.items():
        print(f"{name}: {median:.2f}x")
    print(f"ratio: {math.prod(medians.values()) ** (1 / len(medians)):.2f}")
