"""A study's training steps in bare loops, one for each core, as a share of that study's wall time.

All 12,611 bone-age images at 64 px, small_cnn, 3 outputs x 4 trials, one fold, no pruning, and as many epochs as fill
9 minutes of bare steps on this machine. The loops run the product's own network with its precision and allocator
settings, on one batch that is ready, and their imports are not timed. Half of their steps run before the study and
half after it.
"""

import json
import math
import multiprocessing
import os
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import torch

from benchmarks.bone_age import data_block, timed_study
from search_spaces.common.machine import cores
from search_spaces.geometry import Inputs
from search_spaces.loading import load_spec
from study.cluster.ray_session import ALLOCATOR
from study.planning.graph import Graph
from study.planning.plan import make_plan
from trainables.configs import ModelConfig
from trainables.models.network import Network
from trainables.models.precision import fastest

TRIALS, BATCH, BARE_SECONDS = 4, 64, 540


def bare_loop(networks: list[ModelConfig], epochs: float) -> float:
    """The seconds for that many epochs of each variant."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    images, inputs = torch.randint(255, (BATCH, 1, 64, 64), dtype=torch.uint8), Inputs(*torch.empty(3, BATCH, 0))
    targets, taken = torch.randn(BATCH, 1), 0.0
    for each in networks:
        network = Network(each).place(torch.device("cpu")).train()
        network.encoder.precision = fastest(torch.device("cpu"), network.encoder.backbone.gains_from_bfloat16)
        optimizer = torch.optim.Adam(network.parameters(), 1e-5, fused=True)
        began = time.perf_counter()
        for _ in range(round(epochs * math.ceil(each.rows / BATCH))):
            optimizer.zero_grad()
            network.output.loss(network.latent(images, inputs), targets).backward()
            optimizer.step()
        taken += time.perf_counter() - began
    return taken


def bare_loops(networks: list[ModelConfig], epochs: float) -> float:
    """The seconds for that many epochs of all trials, shared evenly among the cores."""
    with mock.patch.dict(os.environ, ALLOCATOR), multiprocessing.get_context("spawn").Pool(cores()) as pool:
        return sum(pool.starmap(bare_loop, [(networks, TRIALS * epochs / cores())] * cores())) / cores()


def main(folder: Path) -> None:
    spec = {
        "recipe": "classic",
        "data": data_block(),
        "search": {"batch_size": BATCH} | {gp: {"inducing_points": 128} for gp in ("svgp", "ppgp")},
        "protocol": {"trials": TRIALS, "folds": 1, "pruning": False},
    }
    with mock.patch.dict(os.environ, STUDY_CACHE=str(folder)):  # not the study's, which must decode for itself
        plan = make_plan(load_spec(spec))
    networks = [
        Graph(plan).fit(variant, plan.space(variant).defaults, 0).params.network for variant in plan.variants.kept
    ]
    epochs = spec["search"]["epochs"] = max(round(BARE_SECONDS / bare_loops(networks, 1)), 1)
    before, wall = bare_loops(networks, epochs / 2), timed_study(spec, folder)
    after = bare_loops(networks, epochs / 2)
    stages: Counter[str] = Counter()
    for path in folder.glob("run/stages/*/stage.json"):
        record = json.loads(path.read_text())
        stages[record["kind"]] += record["seconds"] / cores()
    print(f"{epochs} epochs; bare loops: {before:.0f} s + {after:.0f} s; the study: {wall:.0f} s")
    print(f"of that, for each core: fits with their validation {stages['fit']:.0f} s, ", end="")
    print(f"predictions {stages['predict']:.0f} s, outside any stage {wall - stages.total():.0f} s")
    print(f"ratio: {(before + after) / wall:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
