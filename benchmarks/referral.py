"""Conformal coverage and referral on a bone-age run: python -m benchmarks.referral RUN."""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import study
from analysis.metrics import guarantees
from study.exporting.exporter import export
from study.exporting.options import ExportOptions
from study.storage.reader import RunReader


def main(run: Path, model: Path) -> None:
    reader = RunReader(run)
    entry = next(entry for entry in reader.experiment().variants if entry.axes["output"] == "ppgp")
    scores, covered = reader.task.guarantees.nonconformity(entry.scored("test")[0]), []
    for seed in range(1000):
        calibration, other = np.array_split(np.random.default_rng(seed).permutation(len(scores)), 2)
        covered.append(np.mean(scores[other] <= guarantees.conformal_threshold(scores[calibration], 0.9)))
    print(
        f"90% intervals cover {np.mean(covered):.1%} of the other half over 1,000 halvings (sd {np.std(covered):.1%})"
    )

    for tolerance, risk in ((24, 0.05), (24, 0.2), (24, 0.25), (36, 0.05), (36, 0.1), (48, 0.05)):
        try:
            card = export(run, model, ExportOptions(variant=entry.id, risk=risk, tolerance=tolerance))
            outcome = re.search("Expect .*", card)[0]
        except study.InputError as error:
            outcome = str(error)
        print(f"tolerance {tolerance}, risk {risk}: {outcome}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch, "model"))
