"""The coverage and the mean width of each kind of 95% interval, on simulated studies. [DRAWS] [SEED]"""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

from threadpoolctl import threadpool_limits

from tests.support.coverage import Design, coverage_and_width, wilson_width

SCORES = {
    "classification": ("sensitivity", "specificity", "ppv", "accuracy", "roc_auc", "average_precision", "aurc", "nll"),
    "multilabel": ("sensitivity", "specificity", "roc_auc", "average_precision", "nll"),
    "regression": ("rmse", "mae", "crps", "nll", "r2", "qp20", "coverage90"),
}
SIZES = (
    {"patients": 20, "images": 10},
    {"patients": 100},
    {"patients": 100, "images": 10},
    {"patients": 300},
    {"patients": 300, "folds": 2},
    {"patients": 300, "folds": 3},
    {"patients": 300, "folds": 2, "luck": 0.1},
    {"patients": 300, "folds": 5, "luck": 0.1},
    {"patients": 300, "folds": 5, "luck": 0.1, "crossed": True},
    {"patients": 1000, "folds": 2, "luck": 0.2},
)
DESIGNS = {
    "classification": [{"prevalence": 0.3}, {"prevalence": 0.05}],
    "multilabel": [{"prevalence": 0.3}],
    "regression": [{"tails": 0.0}, {"tails": 0.6}],
}


def line(design: Design, draws: int, seed: int) -> str:
    with threadpool_limits(1):
        found = coverage_and_width(design, SCORES[design.task], draws, seed)
    cells = [f"{f'{coverage:.1%} {width:.3f}':>17}" for coverage, width in found.values()]
    folds = f"{design.folds}{' cross' if design.crossed else ''}"
    text = f"{design.patients:>8} {design.images:>6} {folds:>7} {design.luck:>5} {' '.join(cells)}"
    if design.task == "classification" and design.images == 1 and not design.luck:
        true = replace(design, folds=1).true_scores(["sensitivity"])["sensitivity"]
        text += f"  {found['sensitivity'][1] / wilson_width(true, design.patients * design.prevalence):.2f} x Wilson"
    return text


def main(draws: int = 1000, seed: int = 2026) -> None:
    print(f"{draws:,} studies a row. Each cell has the coverage and the mean width.")
    with ProcessPoolExecutor() as pool:
        for task, kinds in DESIGNS.items():
            for kind in kinds:
                print(f"\n{task}, " + ", ".join(f"{name} {value}" for name, value in kind.items()))
                print("patients images   folds  luck", *(f"{name:>17}" for name in SCORES[task]))
                designs = [Design(task, **size, **kind) for size in SIZES]
                print(*pool.map(partial(line, draws=draws, seed=seed), designs), sep="\n", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
