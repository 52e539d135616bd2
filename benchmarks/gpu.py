"""A card's figures, which `make test-gpu` prints: images a second, the gain from packing, and the memory estimate.

Each trial is a process that trains on made-up images with the study's own code. `--device cpu` only tries this script.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import torch

from search_spaces.augmentation import Augment
from search_spaces.common import machine
from search_spaces.geometry import Geometry, Inputs
from trainables import devices
from trainables.configs import ModelConfig
from trainables.data.batches import Batches, Rows
from trainables.data.fold import Fold
from trainables.models import precision
from trainables.models.footprint import CONTEXT, footprint
from trainables.models.network import Network
from trainables.recipes import FIT_SETTINGS
from trainables.training.fit import Fit
from trainables.training.loop import _Training
from trainables.training.monitor import Monitor

NETWORKS = {"small_cnn": 64, "residual_cnn": 128, "resnet18": 224}
PACKED = 4
GIB = 2**30


def config_of(backbone: str, rows: int) -> ModelConfig:
    side, settings = NETWORKS[backbone], {name: setting.default for name, setting in FIT_SETTINGS.items()}
    return ModelConfig(
        "classification", 2, Geometry("image", 3, side, side), 0, rows, backbone, "none", "linear", settings
    )


def trial(config: ModelConfig, device_name: str, seconds: float, together: Any) -> tuple[float, float]:
    """Images a second after a first epoch, validation included, and the most bytes that torch held on the card."""
    torch.set_num_threads(1)
    device, rng, count = torch.device(device_name), np.random.default_rng(0), config.rows
    images = rng.integers(256, size=(count, *config.geometry.shape), dtype=np.uint8)
    rows = Rows(images, np.arange(count), Inputs.unknown(count, 0, config.geometry), np.arange(count) % 2)
    network, batches = Network(config), Batches(rows, device)
    network.encoder.precision = precision.fastest(device, network.encoder.backbone.gains_from_bfloat16)
    fold = Fold(batches, batches.sample(count // 8), Augment(rotate=10, shift=0.08))
    training = _Training(Fit(network.place(device), fold, "nll"), Monitor(), 0, None)
    training.run_epoch(rng)
    together.wait(300)
    began, epochs = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        training.run_epoch(rng)  # which ends by reading its loss back
        epochs += 1
    speed = epochs * count / (time.perf_counter() - began)
    with precision.predicting():
        for batch in batches.in_order():
            network.eval()(*batch)
    return speed, torch.cuda.max_memory_reserved() - images.nbytes if device.type == "cuda" else 0


def side_by_side(trials: int, *arguments: Any) -> list[tuple[float, float]]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(trials, context) as pool:
        together = manager.Barrier(trials)
        return [own.result() for own in [pool.submit(trial, *arguments, together) for _ in range(trials)]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS))
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--rows", type=int, default=2048)
    parser.add_argument("--seconds", type=float, default=5)
    given, cards = parser.parse_args(), devices.find_cards()
    if given.device == "cuda" and not cards.usable:
        sys.exit(f"There is no GPU to test: {cards.problem}.")
    card = cards.usable[0] if given.device == "cuda" else devices.Card(0, "No card", 16 * GIB)
    print(f"{card.name}, {card.memory / GIB:.0f} GiB; {machine.cores()} cores; torch {torch.__version__}")
    for backbone in given.networks:
        config = config_of(backbone, given.rows)
        estimate = footprint(config, config.settings["batch_size"]).on_card(card.memory)
        packed = int(max(min(PACKED, machine.cores(), card.memory // estimate), 1))
        ((alone, held),) = side_by_side(1, config, given.device, given.seconds)
        together = sum(speed for speed, _ in side_by_side(packed, config, given.device, given.seconds))
        print(
            f"{backbone} at {NETWORKS[backbone]} px: {alone:,.0f} images/s; {packed} trials together make "
            f"{together / alone:.2f} times as many. Memory besides CUDA's own and the images: estimated "
            f"{(estimate - CONTEXT) / GIB:.2f} GiB, held {held / GIB:.2f} GiB.",
            flush=True,
        )


if __name__ == "__main__":
    main()
