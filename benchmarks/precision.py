"""The same study in float32 and in mixed precision. The two differ only on a GPU or a processor with bfloat16.

4,000 bone-age images at 64 px, small_cnn, the linear and PPGP outputs at their default settings, 5 folds.
"""

import json
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.bone_age import data_block, timed_study


def measure(folder: Path, precision: str) -> float:
    spec = {
        "data": data_block(limit=4000),
        "variants": {"output": ["linear", "ppgp"]},
        "protocol": {"trials": 1, "folds": 5},
        "resources": {"precision": precision},
    }
    taken = timed_study(spec, folder)
    fits = pd.json_normalize([json.loads(path.read_text()) for path in folder.glob("run/stages/fit-*/stage.json")])
    print(f"{' and '.join(set(fits['precision']))}: {taken:.0f} s; the folds' validation CRPS:", end="")
    for output, values in fits.groupby("params.network.output")["value"]:
        print(f" {output} {values.mean():.2f} ± {values.std():.2f}", end="")
    print(flush=True)
    return taken


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        full, mixed = (measure(Path(scratch, precision), precision) for precision in ("float32", "auto"))
    print(f"ratio: {full / mixed:.2f}")
