"""What a user gets with no edit: `study init --minutes 10` and `study run`, from an empty cache, on public data sets.

Name sets to run only those. The three with masks also go through `test`, `export` and `predict`.
`--release DIR` runs the commands of another checkout, whose run folders are read by this one.
`--keep DIR` keeps the folders, and reports on those that it finds there.
While a default is being developed, `--validation` prints the scores of validation rows, and no test score.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from analysis.comparison.comparison import Comparison
from benchmarks.timing import real_data, seconds
from study.storage.reader import RunReader


@dataclass(frozen=True)
class DataSet:
    folder: str
    labels: str | None
    images: str | None
    scores: tuple[str, ...]  # the first gives its error
    masks: str | None = None
    minutes: float = 10
    elsewhere: "DataSet | None" = None  # an external set

    def arguments(self) -> list[object]:
        source = real_data(self.folder)
        options = {"--images": self.images, "--masks": self.masks}
        named = [part for option, name in options.items() if name for part in (option, source / name)]
        return [source / self.labels, *named] if self.labels else named


OF_MASKS = ("dice", "aurc", "dice_after_referral", "hd95", "ece")
ELSEWHERE = "elsewhere"
SETS = {
    "bone-age": DataSet(
        "rsna-bone-age", "boneage-training-dataset.csv", "boneage-training-dataset.zip", ("rmse", "qp20")
    ),
    "pneumonia": DataSet("medmnist", "pneumoniamnist.npz", None, ("roc_auc", "accuracy")),
    "cifar10": DataSet("cifar10-subset", "cifar10.npz", None, ("accuracy", "aurc")),
    "chest-xray": DataSet("nih-chest-xray", "labels.csv", "images.zip", ("roc_auc", "nll")),
    "kvasir": DataSet("kvasir-seg", "single_polyp_boxes.csv", "kvasir-seg.zip", ("iou", "rmse")),
    "kvasir-masks": DataSet(
        "kvasir-seg",
        None,
        "kvasir-seg.zip",
        OF_MASKS,
        "masks.zip",
        elsewhere=DataSet("cvc-clinicdb", None, "images.zip", OF_MASKS, "masks.zip"),
    ),
    "lidc": DataSet(
        "lidc-raters", "cases.csv", "images.zip", (*OF_MASKS, "readers_dice", "doubt_correlation"), "masks.zip"
    ),
    "hippocampus": DataSet("hippocampus", None, "images", (*OF_MASKS, "dice[1]", "dice[2]"), "masks.zip", minutes=15),
}


def run_commands(data: DataSet, folder: Path, minutes: float, checkout: Path) -> None:
    """Their output goes to log.txt, as it has the test scores."""
    folder.mkdir(parents=True)
    environment = os.environ | {"STUDY_CACHE": str(folder / "cache"), "PYTHONPATH": str(checkout)}
    with (folder / "log.txt").open("w") as log:

        def study(*arguments: object) -> float:
            command = [sys.executable, "-m", "study", *map(str, arguments)]
            options = {"cwd": folder, "env": environment, "stdin": subprocess.DEVNULL, "stdout": log, "check": True}
            return seconds(lambda: subprocess.run(command, **options))

        taken = study("init", *data.arguments(), "--minutes", minutes), study("run", "spec.yaml", "--out", "run")
        (folder / "times.txt").write_text("init {:.0f} s, run {:.0f} s".format(*taken))
        if data.elsewhere:
            study("test", "run", *data.elsewhere.arguments(), "--name", ELSEWHERE)
        if data.masks:
            study("export", "run", "-o", "model", "--refer", 0.2)
            new = data.elsewhere or data
            study("predict", "model", real_data(new.folder) / new.images, "-o", "answers.csv", "--masks", "predicted")


def in_words(comparison: Comparison, names: tuple[str, ...], split: str = "test") -> list[str]:
    final = comparison.final(split).intervals
    return ["{} {:.4f} ({:.4f} to {:.4f})".format(name, *vars(final[name]).values()) for name in names]


def report(data: DataSet, folder: Path, on_validation: bool) -> str:
    comparison = Comparison(RunReader(folder / "run").experiment())
    if on_validation:
        names = [name for name in data.scores if name in comparison.experiment.task.metrics]
        scores = [f"{name} {comparison.experiment.validation_score(comparison.winner, name):.4f}" for name in names]
    else:
        scores = in_words(comparison, data.scores)
        if data.elsewhere:
            scores += [f"on {data.elsewhere.folder} {own}" for own in in_words(comparison, data.scores[:2], ELSEWHERE)]
    return f"{(folder / 'times.txt').read_text()}; {comparison.winner.label}: {', '.join(scores)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--release", type=Path, default=Path(__file__).parents[1])
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--validation", action="store_true")
    given = parser.parse_args()
    if not set(given.sets) <= set(SETS):
        parser.error(f"the sets are {', '.join(SETS)}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.sets or SETS:
            place = (given.keep or Path(scratch)).absolute() / name
            if not place.exists():
                run_commands(SETS[name], place, given.minutes or SETS[name].minutes, given.release.absolute())
            print(f"{name}: {report(SETS[name], place, given.validation)}", flush=True)
