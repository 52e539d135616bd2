"""Epochs a second of deep kernel regression, against lightning-uq-box. It needs the extra `peers`.

2,000 training and 250 validation images of the bone-age set at 64 px, small_cnn with 50 features, SVGP with 128
inducing points, batch 64, 8 epochs of Adam at constant rates, one core. Each side's time is its whole fit, with set-up
and validation.
"""

import logging
import statistics
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from gpytorch.utils.grid import ScaleToBounds
from torch.utils.data import DataLoader, StackDataset

import study
from benchmarks.bone_age import data_block, timed_study
from benchmarks.scripts.training import small_cnn
from benchmarks.timing import seconds

try:
    import lightning
    from lightning_uq_box.uq_methods import DKLRegression
except ImportError:
    sys.exit("Install the peer first: .venv/bin/pip install -c constraints.txt -e '.[peers]'")

EPOCHS, LR, HEAD_LR = 8, 1e-3, 1e-2


def ours(folder: Path) -> tuple[float, float]:
    search = {"epochs": EPOCHS, "lr": LR, "head_lr": HEAD_LR, "weight_decay": 0, "schedule": "constant"}
    spec = {
        "data": data_block(limit=2500),
        "variants": {"output": "svgp"},
        "recipe": "classic",
        "search": search,
        "protocol": {"trials": 1, "folds": 1, "objective": "rmse"},
    }
    timed_study(spec, folder)
    trial = study.load(folder / "run").trials().iloc[0]
    return trial["seconds"], trial["value"]


def adam(groups: list[dict]) -> torch.optim.Optimizer:
    return torch.optim.Adam([groups[0] | {"lr": LR}, *groups[1:]], HEAD_LR)


def theirs(folder: Path) -> tuple[float, float]:
    """On the rows of the study in `folder`."""
    images, rows = np.load(next(folder.glob("cache/images/*/images.npy"))), np.load(folder / "run/data/fold-0.npz")
    pixels, ages = (images - images.mean()) / images.std(), rows["train_targets"]

    def loader(part: str) -> DataLoader:
        x, y = pixels[rows[f"{part}_index"]], (rows[f"{part}_targets"] - ages.mean()) / ages.std()
        pairs = StackDataset(input=torch.tensor(x).float(), target=torch.tensor(y).float())
        return DataLoader(pairs, 64, shuffle=part == "train")

    data, scores = lightning.LightningDataModule(), []
    training, validation = loader("train"), loader("validation")
    data.train_dataloader, data.val_dataloader = lambda: training, lambda: validation
    torch.manual_seed(0)
    # The peer places its inducing points before it rescales the features, and learns nothing unless they are in scale.
    network = torch.nn.Sequential(small_cnn(), torch.nn.Linear(128, 50), ScaleToBounds(-2.0, 2.0))
    model = DKLRegression(network, 128, optimizer=adam)
    note = lightning.pytorch.callbacks.LambdaCallback(
        on_validation_end=lambda trainer, _: scores.append(float(trainer.callback_metrics["valRMSE"]))
    )
    off = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=EPOCHS, num_sanity_val_steps=0, callbacks=[note], **off)
    return seconds(lambda: trainer.fit(model, datamodule=data)), ages.std() * min(scores)


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as scratch:
        rounds = [(ours(Path(scratch, str(n))), theirs(Path(scratch, str(n)))) for n in range(3)]
    rates = []
    for label, results in zip(("uq-study", "lightning-uq-box"), zip(*rounds, strict=True), strict=True):
        taken, rmse = map(statistics.median, zip(*results, strict=True))
        rates.append(EPOCHS / taken)
        print(f"{label}: {rates[-1]:.3f} epochs a second; best validation RMSE {rmse:.1f} months")
    print(f"ratio: {rates[0] / rates[1]:.2f}")
