"""The report of 72 variants x 5 folds x 1,400 test rows: its time to build, its size, and its time to open."""

import itertools
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from analysis.comparison.comparison import Comparison
from analysis.report.writing import write_report
from benchmarks.timing import seconds
from tests.support.simulated import simulate

AXES = (
    ("resnet18", "densenet121", "vgg16"),
    ("none", "finetune"),
    ("none", "dml", "cae"),
    ("linear", "gaussian", "svgp", "ppgp"),
)


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    errors = {
        "/".join([*cell, "none", "none"]): rng.uniform(1, 1.3) + (cell[1] == "none") / 2
        for cell in itertools.product(*AXES)
    }
    experiment = simulate(errors, rng, folds=5, rows=1400, fit_noise=0.02)
    built = seconds(lambda: write_report(Comparison(experiment), folder))
    print(f"built in {built:.1f} s; {(folder / 'report.html').stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page()
        opened = seconds(lambda: page.goto((folder / "report.html").absolute().as_uri()))
        drawn = opened + seconds(lambda: page.wait_for_selector("body[data-ready]"))
    print(f"the verdict and tables show after {opened:.1f} s, and the last figure after {drawn:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
