"""PPGP with 1,280 inducing points against 50 full passes of Monte Carlo dropout, on DenseNet121 and one core.

A study trains both from scratch for 3 epochs on 1,600 bone-age images at 64 px. Each then predicts the 200 validation
images. PPGP's time includes the Cholesky factor, which a larger set would share among more images.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.bone_age import data_block, timed_study
from benchmarks.timing import alternate
from study.storage.records import StageRecord, read_record
from trainables.data.batches import Batches
from trainables.messages import NETWORK, Job
from trainables.models.fitted import FittedModel
from trainables.models.network import Network
from trainables.stages.context import Context


def trained(folder: Path) -> tuple[dict[str, Network], Batches]:
    spec = {
        "data": data_block(limit=2000),
        "variants": {"backbone": "densenet121", "output": ["ppgp", "mc_dropout"]},
        "recipe": "classic",
        "search": {"epochs": 3, "lr": 1e-3, "batch_size": 32, "ppgp": {"inducing_points": 1280}},
        "protocol": {"trials": 1, "folds": 1},
    }
    timed_study(spec, folder)
    files = {"images": next(folder.glob("cache/images/*/images.npy")), "rows": folder / "run/data/fold-0.npz"}
    contexts = [
        Context(
            Job("fit", read_record(stage / "stage.json", StageRecord).params),
            files | {"network": stage / NETWORK},
            folder,
        )
        for stage in folder.glob("run/stages/fit-*")
    ]
    return {each.params.network.output: each.model().network for each in contexts}, contexts[0].fold().validation


@torch.no_grad()
def full_passes(network: Network, batches: Batches) -> np.ndarray:
    """The usual loop: BatchNorm frozen, dropout on, and the whole network 50 times."""
    network.dropout.training = True
    means = [torch.stack([network(*batch) for _ in range(50)]).mean(0) for batch in batches.in_order()]
    return (torch.cat(means) * network.task.scale + network.task.centre).numpy()


def main(folder: Path) -> None:
    networks, batches = trained(folder)
    torch.set_num_threads(1)
    means = {}

    def ours(output: str) -> None:
        means[output] = FittedModel(networks[output].train()).predict(batches).mean  # train() clears caches

    times = alternate(
        lambda: means.update(plain=full_passes(networks["mc_dropout"].eval(), batches)),
        lambda: ours("ppgp"),
        lambda: ours("mc_dropout"),
        rounds=2,
    )
    for label, mean, taken in zip(
        ("50 full passes", "PPGP", "uq-study's 50 passes"), means.values(), times, strict=True
    ):
        rmse = np.sqrt(np.mean((mean - batches.rows.targets) ** 2))
        print(f"{label}: {1000 * taken / len(batches):.1f} ms an image; validation RMSE {rmse:.1f} months")
    print(f"the same method, {times[0] / times[2]:.2f}x; the ratio below is between the methods")
    print(f"ratio: {times[0] / times[1]:.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
