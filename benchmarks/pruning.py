"""The same study with pruning off and on.

1,000 bone-age images at 64 px, small_cnn, the linear and PPGP outputs, 20 trials of 15 epochs each, one fold.
"""

import tempfile
from pathlib import Path

import study
from benchmarks.bone_age import data_block, timed_study


def measure(folder: Path, pruning: bool) -> tuple[float, float]:
    spec = {
        "data": data_block(limit=1000),
        "variants": {"output": ["linear", "ppgp"]},
        "protocol": {"trials": 20, "folds": 1, "pruning": pruning},
    }
    taken = timed_study(spec, folder)
    trials = study.load(folder / "run").trials()
    best = trials.query("state == 'complete'").groupby("variant")["value"].min()
    scores = " and ".join(f"{value:.2f}" for value in best)
    pruned = (trials["state"] == "pruned").sum()
    print(f"{pruned} of {len(trials)} trials pruned: {taken:.0f} s; best validation CRPS {scores}", flush=True)
    return taken, best.min()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (whole, best), (short, kept) = (measure(Path(scratch, str(pruning)), pruning) for pruning in (False, True))
    print(f"pruning changes the best score by {kept / best - 1:+.1%}")
    print(f"ratio: {whole / short:.2f}")
