"""The peak resident memory of a segmentation of 400 made-up images of 128 x 128, and of ten times as many."""

import tempfile
from pathlib import Path

from benchmarks.memory import peak_memory
from tests.support.masks import mask_spec, write_masks
from tests.support.samples import write_spec

if __name__ == "__main__":
    for rows in (400, 4000):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            data = write_masks(folder, rows, shape=(128, 128), radii=(8, 30)) | {"size": 128}
            write_spec(folder / "spec.yaml", mask_spec(data, search={"epochs": 1}))
            print(f"{rows:,} images, {peak_memory(folder, 'run', 'spec.yaml', '--out', 'run')}", flush=True)
