"""What the four last-layer ensembles gain over their parent, at their default settings, over three fits.

small_cnn under `augment: auto`: on PneumoniaMNIST, and on eight classes of CIFAR-10 with the other two as outliers.
Scores are on test rows. Outliers are ranked by softmax response, and by the members' standard deviation.
"""

import tempfile
from pathlib import Path

import numpy as np

import study
from benchmarks.bone_age import timed_study
from benchmarks.timing import real_data


def compare(data: dict, epochs: int, folder: Path) -> None:
    spec = {
        "data": {"task": "classification", "augment": "auto"} | data,
        "variants": {"backbone": "small_cnn", "ensemble": ["none", "sgld", "sgd", "bootstrap", "dropout"]},
        "search": {"epochs": epochs, "schedule": "decay"},
        "protocol": {"trials": 1, "folds": 3, "calibrate": True, "confidence": "sr"},
    }
    timed_study(spec, folder)
    results = study.load(folder / "run")
    summary, experiment = results.summary(), results._comparison.experiment
    names = [name for name in ("accuracy", "aurc", "nll", "ood_auroc") if name in summary]
    table = summary[["ensemble", *(column for name in names for column in (name, f"{name}_sd"))]].copy()
    table["spread"] = [
        np.mean([experiment.task.members_spread(fold.prediction) for fold in variant.test_fits()])
        for variant in experiment.variants
    ]
    if "ood_auroc" in summary:
        timed_study(spec | {"protocol": spec["protocol"] | {"confidence": "std"}}, folder)
        table["ood_auroc by std"] = study.load(folder / "run").summary()["ood_auroc"]
    print(table.to_string(index=False, float_format="{:.4f}".format))
    print(results.effects()[["value", "metric", "change", "low", "high", "finding"]].to_string(index=False), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare({"arrays": str(real_data("medmnist") / "pneumoniamnist.npz")}, 15, Path(scratch, "pneumonia"))
        cifar = {"arrays": str(real_data("cifar10-subset") / "cifar10.npz"), "ood": {"classes": ["ship", "frog"]}}
        compare(cifar, 15, Path(scratch, "cifar10"))
