"""AutoGluon on the rows and the extra inputs of the studies that `untouched --keep DIR` left, for as long as each ran.

It needs an environment of its own, with `pip install autogluon.multimodal`. Its preset is `medium_quality`, which is
the one for little compute. It has no task for several findings, and its boxes need MMDetection.
"""

import argparse
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks.timing import seconds
from benchmarks.untouched import SETS
from study.storage.reader import RunReader

PROBLEMS = {"bone-age": ("regression", "rmse"), "pneumonia": ("binary", "roc_auc"), "cifar10": ("multiclass", "acc")}


def write_images(name: str, ids: pd.Series, folder: Path) -> list[Path]:
    """A file for each of the study's rows."""
    source, *more = SETS[name].arguments()
    if more:
        with zipfile.ZipFile(more[-1]) as archive:
            archive.extractall(folder)
        by_id = {path.stem: path for path in folder.rglob("*.png")}
        return [by_id[each] for each in ids]
    folder.mkdir()
    images = np.concatenate([array for array in np.load(source).values() if array.ndim > 2])
    for row, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{row}.png")
    return [folder / f"{row}.png" for row in range(len(images))]


def hand_over(name: str, run: Path, folder: Path) -> np.ndarray:
    """Returns the test targets, which the peer is not given."""
    rows, targets = pd.read_parquet(run / "data/rows.parquet"), np.load(run / "data/targets.npy").ravel()
    table = rows.filter(like="input:").assign(image=write_images(name, rows["id"], folder / "images"))
    split = RunReader(run).split
    for part, own in zip(("train", "validation"), split.folds[0], strict=True):
        table.assign(target=targets).iloc[own].to_csv(folder / f"{part}.csv", index=False)
    table.iloc[split.test].to_csv(folder / "test.csv", index=False)
    return targets[split.test]


def scores(problem: str, truths: np.ndarray, predicted: np.ndarray) -> str:
    if problem == "regression":
        return f"rmse {np.sqrt(np.mean((predicted - truths) ** 2)):.4f}"
    accuracy = f"accuracy {np.mean(predicted.argmax(axis=1) == truths):.4f}"
    return f"roc_auc {roc_auc_score(truths, predicted[:, 1]):.4f}, {accuracy}" if problem == "binary" else accuracy


def run_peer(name: str, python: Path, kept: Path) -> str:
    run, folder = kept / name / "run", kept / name / "autogluon"
    folder.mkdir()
    truths, (problem, metric) = hand_over(name, run, folder), PROBLEMS[name]
    limit = round(RunReader(run).manifest.spec.protocol.time_limit)
    command = [python, Path(__file__).with_name("scripts") / "fit_autogluon.py", folder, problem, metric, str(limit)]
    with (folder / "log.txt").open("w") as log:
        taken = seconds(lambda: subprocess.run(command, stdout=log, stderr=log, check=True))
    return f"{taken:.0f} s; {scores(problem, truths, np.load(folder / 'predicted.npy'))}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="of AutoGluon's environment")
    parser.add_argument("kept", type=Path)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(PROBLEMS))
    given = parser.parse_args()
    for name in given.sets or PROBLEMS:
        print(f"{name}: {run_peer(name, given.python, given.kept.absolute())}", flush=True)
