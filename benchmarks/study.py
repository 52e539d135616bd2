"""A study against two Ray Tune and OptunaSearch scripts that run the same 36 trials on the same rows.

1,000 bone-age images at 64 px, small_cnn, 3 pre-trainings x 3 outputs x 4 trials, 5 epochs of each stage, no pruning.
Each side is timed as a whole command. The study and the careful script take two turns each, and the tutorial one.
"""

import json
import tempfile
import zipfile
from pathlib import Path
from statistics import mean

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


def hand_over(folder: Path, table: pd.DataFrame, run: Path) -> pd.DataFrame:
    """Write the study's rows and trials for the scripts. Returns its trials."""
    results = study.load(run)
    trials, held = (
        results.trials().merge(results.summary()[["variant", "pretraining", "output"]]),
        results.predictions(),
    )
    table[~table["id"].isin(held["id"])].to_csv(folder / "train.csv")
    table[table["id"].isin(held.query("split == 'validation'")["id"])].to_csv(folder / "validation.csv")
    same = [row.settings | {"pretraining": row.pretraining, "output": row.output} for row in trials.itertuples()]
    (folder / "trials.json").write_text(json.dumps(same))
    return trials


def main(folder: Path) -> None:
    table = write_images(folder)
    spec = {
        "data": data_block(labels=str(folder / "labels.csv"), images=str(folder / "images")),
        "variants": {"pretraining": ["none", "dml", "cae"], "output": ["linear", "svgp", "ppgp"]},
        "search": {"epochs": 5, "dml": {"epochs": 5}, "cae": {"epochs": 5}},
        "protocol": {"trials": 4, "folds": 1, "pruning": False},
    }
    times: dict[str, list[float]] = {"uq-study": [], "careful": [], "tutorial": []}
    for turn, side in enumerate(["uq-study", "careful", "uq-study", "careful", "tutorial"]):
        if side == "uq-study":
            times[side].append(timed_study(spec, folder / str(turn)))
            trials = hand_over(folder, table, folder / str(turn) / "run")
        else:
            times[side].append(timed_module(folder, "benchmarks.scripts.search", side, folder))
            trials = pd.read_json(folder / "scores.json")
        print(f"{side}: {times[side][-1]:.0f} s; {quality(trials)}", flush=True)
    ours, careful, tutorial = map(mean, times.values())
    print(f"against the tutorial script: {tutorial / ours:.2f}x")
    print(f"ratio: {careful / ours:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
