"""The memory of a study of large volumes: made-up CTs of 512 x 512 x 300, with five structures.

It gives the peak resident memory of the largest trial, of the driver, and of `study export` and `study predict`, which
gets a DICOM series. That counts the mapped pages of the cache too. The fits are short, as their length changes nothing.
"""

import tempfile
from pathlib import Path

import numpy as np
import yaml

from benchmarks.memory import peak_memory
from tests.support.scans import affine_at, write_full_series, write_nifti

SHAPE, AFFINE, SCANS = (512, 512, 300), affine_at((0.8, 0.8, 1.0)), 6
PARTS = ("train", "validation", "test")
ORGANS = (
    (200, 220, 150, 70, 110),
    (340, 300, 170, 35, 170),
    (170, 340, 90, 28, 230),
    (330, 180, 80, 20, -90),
    (256, 350, 230, 12, 280),
)


def made_up_ct(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A body of soft tissue in air, with five balls that each have a centre, a radius and Hounsfield units."""
    rng, (x, y, z) = np.random.default_rng(seed), np.ogrid[: SHAPE[0], : SHAPE[1], : SHAPE[2]]
    values, labels = rng.integers(10, 50, SHAPE, np.int16), np.zeros(SHAPE, np.uint8)
    values[np.hypot(x - 256, y - 256)[..., 0] > 220] = -1000
    for number, organ in enumerate(ORGANS, start=1):
        *centre, radius = np.add(organ[:4], rng.integers(-4, 5, 4))
        near = tuple(slice(own - radius, own + radius + 1) for own in centre)
        inside = (
            sum(
                (axis.take(range(own.start, own.stop), place) - middle) ** 2
                for place, (axis, own, middle) in enumerate(zip((x, y, z), near, centre, strict=True))
            )
            < radius**2
        )
        labels[near][inside] = number
        values[near][inside] += organ[4] - 30
    return values, labels


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for seed in range(SCANS):
            for name, volume in zip(("images", "masks"), made_up_ct(seed), strict=True):
                write_nifti(folder / f"{name}/{seed}.nii", volume, AFFINE)
        write_full_series(
            folder / "new/series", made_up_ct(SCANS)[0] + 1024, AFFINE, Modality="CT", RescaleIntercept=-1024
        )
        data = {"task": "segmentation", "images": "images", "masks": "masks", "measure": "volume", "augment": "auto"}
        rows = [f"{row},{PARTS[row // 2]}" for row in range(SCANS)]
        (folder / "split.csv").write_text("\n".join(["scan,split", *rows]))
        data |= {"labels": "split.csv", "image": "scan", "split": "split"}
        spec = {
            "data": data | {"classes": dict(enumerate("abcde", start=1)), "group": "none"},
            "variants": {"backbone": "residual_cnn"},
            "search": {"epochs": 6, "schedule": "decay"},
            "protocol": {"folds": 1, "trials": 1},
        }
        (folder / "spec.yaml").write_text(yaml.safe_dump(spec))
        print(peak_memory(folder, "run", "spec.yaml", "--out", "run"), flush=True)
        print(peak_memory(folder, "export", "run", "-o", "model", "--level", "0.6"), flush=True)
        print(peak_memory(folder, "predict", "model", "new", "-o", "answers.csv", "--masks", "predicted"))
