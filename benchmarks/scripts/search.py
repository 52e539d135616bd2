"""Two Ray Tune scripts: `python -m benchmarks.scripts.search careful|tutorial FOLDER`.

FOLDER holds images/, train.csv, validation.csv and trials.json, and gets scores.json. One Tuner runs all variants,
which is faster than the usual Tuner for each.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import Dataset, TensorDataset

from benchmarks.scripts.training import fit, pretrain
from study.cluster.ray_session import ray_session

PRETRAININGS = ["none", "dml", "cae"]


class ImageFiles(Dataset):
    def __init__(self, folder: Path, table: pd.DataFrame) -> None:
        self.paths = [folder / "images" / f"{name}.png" for name in table["id"]]
        self.ages = torch.tensor(table["y"].to_numpy(), dtype=torch.float32)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, torch.Tensor]:
        image = Image.open(self.paths[row]).convert("L").resize((64, 64), Image.Resampling.BILINEAR)
        return (torch.from_numpy(np.array(image))[None] / 255 - 0.18) / 0.17, self.ages[row]


def in_memory(files: ImageFiles) -> TensorDataset:
    return TensorDataset(torch.stack([files[row][0] for row in range(len(files))]), files.ages)


def trial(config: dict, train: Dataset, validation: Dataset, ages: np.ndarray, encoders: dict | None) -> None:
    from ray import tune

    method = config["pretraining"]
    weights = encoders[method] if encoders else pretrain(method, train, ages)
    best = float("inf")
    for score in fit(config, weights, train, validation):
        best = min(best, score)
        tune.report({"crps": best})


def main(careful: bool, folder: Path, scratch: Path) -> None:
    import ray
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    tables = [pd.read_csv(folder / f"{part}.csv") for part in ("train", "validation")]
    centre, scale = tables[0]["boneage"].mean(), tables[0]["boneage"].std()
    train, validation = (ImageFiles(folder, table.assign(y=(table["boneage"] - centre) / scale)) for table in tables)
    ages, encoders = train.ages.numpy(), None
    if careful:
        train, validation = in_memory(train), in_memory(validation)
        tasks = [ray.remote(pretrain).remote(method, train, ages) for method in PRETRAININGS]
        encoders = dict(zip(PRETRAININGS, ray.get(tasks), strict=True))
    space = {
        "pretraining": tune.choice(PRETRAININGS),
        "output": tune.choice(["linear", "svgp", "ppgp"]),
        "lr": tune.loguniform(3e-4, 1e-2),
        "head_lr": tune.loguniform(1e-3, 0.3),
        "weight_decay": tune.loguniform(1e-6, 1e-3),
        "inducing_points": tune.choice([64, 128, 256]),
        "beta": tune.loguniform(0.05, 1.0),
    }
    given = json.loads((folder / "trials.json").read_text())
    points = [{name: ({"inducing_points": 64, "beta": 1.0} | each)[name] for name in space} for each in given]
    searcher = OptunaSearch(points_to_evaluate=points, seed=0)
    results = tune.Tuner(
        tune.with_parameters(trial, train=train, validation=validation, ages=ages, encoders=encoders),
        param_space=space,
        tune_config=tune.TuneConfig("min", "crps", searcher, num_samples=len(points), reuse_actors=careful),
        run_config=tune.RunConfig(storage_path=str(scratch), verbose=0),
    ).fit()
    scores = [result.config | {"value": scale * result.metrics["crps"]} for result in results]
    (folder / "scores.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    root = Path(sys.argv[2])
    with (root / "ray.log").open("w") as log, ray_session(None, log, allocator={}) as session:
        main(sys.argv[1] == "careful", root, session.scratch)
