"""`study test` on a large set, against the forward passes that it takes in a bare loop on each core.

Two folds of ResNet18 at 64 px, on 12,000 CIFAR-10 images. Start-up is the same command on 20 images.
"""

import multiprocessing
import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import study
from benchmarks.bone_age import timed_module, timed_study
from benchmarks.timing import real_data, seconds
from search_spaces.common.machine import cores
from search_spaces.geometry import Geometry
from study.cluster.ray_session import ALLOCATOR
from trainables.models.encoder import Encoder

FOLDS, ROWS = 2, 12_000


def bare_passes(rows: int) -> float:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    encoder = Encoder("resnet18", Geometry("image", 3, 64, 64)).to(memory_format=torch.channels_last).eval()
    images = torch.randint(255, (128, 3, 64, 64), dtype=torch.uint8)
    with torch.no_grad():
        return seconds(lambda: [encoder(images) for _ in range(round(rows / len(images)))])


def main(folder: Path) -> None:
    images = study.load_dataset(
        {"data": {"task": "classification", "arrays": real_data("cifar10-subset") / "cifar10.npz"}}
    )
    for name, rows in (("own", slice(300)), ("few", slice(300, 320)), ("many", slice(-ROWS, None))):
        np.savez(folder / f"{name}.npz", x=images.images[rows], y=images.targets[rows])
    data = {"task": "classification", "arrays": str(folder / "own.npz"), "size": 64}
    timed_study(
        {
            "data": data,
            "variants": {"backbone": "resnet18"},
            "search": {"epochs": 1},
            "protocol": {"trials": 1, "folds": FOLDS},
        },
        folder,
    )
    start, whole = (
        timed_module(folder, "study", "test", folder / "run", folder / f"{name}.npz") for name in ("few", "many")
    )
    with mock.patch.dict(os.environ, ALLOCATOR), multiprocessing.get_context("spawn").Pool(cores()) as pool:
        bare = np.mean(pool.map(bare_passes, [FOLDS * ROWS // cores()] * cores()))
    print(f"start-up {start:.0f} s; the whole set {whole:.0f} s; its bare forward passes {bare:.0f} s")
    print(f"ratio: {(whole - start) / bare:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
