"""A study against two Ray Tune and OptunaSearch scripts that run the same 36 trials on the same rows.

1,000 bone-age images at 64 px, small_cnn, 3 pre-trainings x 3 outputs x 4 trials, 5 epochs of each stage, no pruning.
Each side is timed as a whole command. Name one script on the command line to leave the other out.
"""

import json
import sys
import tempfile
import zipfile
from pathlib import Path

import pandas as pd

import study
from benchmarks.bone_age import data_block, timed_module, timed_study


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


def quality(trials: pd.DataFrame) -> str:
    best = trials.groupby(["pretraining", "output"])["value"].min()
    return f"{len(trials)} trials; the variants' best validation CRPS has the mean {best.mean():.2f} months"


def main(folder: Path, scripts: list[str]) -> None:
    table = write_images(folder)
    spec = {
        "data": data_block(labels="labels.csv", images="images"),
        "variants": {"pretraining": ["none", "dml", "cae"], "output": ["linear", "svgp", "ppgp"]},
        "search": {"epochs": 5, "dml": {"epochs": 5}, "cae": {"epochs": 5}},
        "protocol": {"trials": 4, "folds": 1, "pruning": False},
    }
    ours = timed_study(spec, folder)
    results = study.load(folder / "run")
    trials = results.trials().merge(results.summary()[["variant", "pretraining", "output"]])
    print(f"uq-study: {ours:.0f} s; {quality(trials)}", flush=True)

    held = results.predictions()
    table[~table["id"].isin(held["id"])].to_csv(folder / "train.csv")
    table[table["id"].isin(held.query("split == 'validation'")["id"])].to_csv(folder / "validation.csv")
    same = [row.settings | {"pretraining": row.pretraining, "output": row.output} for row in trials.itertuples()]
    (folder / "trials.json").write_text(json.dumps(same))
    ratios = []
    for script in scripts:
        taken = timed_module(folder, "benchmarks.scripts.search", script, folder)
        ratios.append(taken / ours)
        print(
            f"{script}: {taken:.0f} s, {ratios[-1]:.2f}x; {quality(pd.read_json(folder / 'scores.json'))}", flush=True
        )
    print(f"ratio: {ratios[0]:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:] or ["careful", "tutorial"])
