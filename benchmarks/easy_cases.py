"""Whether a PPGP knows its easy cases under each way of training: the RMSE of all rows, and of the surest fifth.

small_cnn on bone age at 64 px, for 15 epochs, with three seeds. The QP 20% of a tenth of the rows is good to about one
month, which is too little to compare recipes. So half of the rows are validation rows, and the scores are theirs.
"""

import tempfile
from pathlib import Path

import numpy as np

import study
from benchmarks.bone_age import data_block, timed_study

WAYS = {
    "classic": {"recipe": "classic", "augment": {"flip": True}},
    "fast": {"recipe": "fast", "augment": {"flip": True}},
    "as init writes it": {"recipe": "fast", "augment": "auto", "schedule": "decay"},
}
SEEDS = 3


def scores(way: dict, seed: int, folder: Path) -> list[float]:
    spec = {
        "recipe": way["recipe"],
        "data": data_block(augment=way["augment"]),
        "variants": {"backbone": "small_cnn", "output": "ppgp"},
        "search": {"epochs": 15} | ({"schedule": way["schedule"]} if "schedule" in way else {}),
        "protocol": {"trials": 1, "folds": 1, "validation_share": 0.5, "seed": seed},
        "resources": {"cpu": 2},
    }
    timed_study(spec, folder)
    experiment = study.load(folder / "run")._comparison.experiment
    return [experiment.validation_score(experiment.variants[0], name) for name in ("rmse", "qp20")]


if __name__ == "__main__":
    for name, way in WAYS.items():
        with tempfile.TemporaryDirectory() as scratch:
            found = np.array([scores(way, seed, Path(scratch, str(seed))) for seed in range(SEEDS)])
        (rmse, qp20), (rmse_sd, qp20_sd) = found.mean(axis=0), found.std(axis=0, ddof=1)
        print(f"{name}: RMSE {rmse:.2f} ± {rmse_sd:.2f}, QP 20% {qp20:.2f} ± {qp20_sd:.2f}", flush=True)
