"""Images with masks whose answers are known: a bright disc and a dark bar on noise."""

import numpy as np
import pandas as pd
from PIL import Image

from tests.support.samples import small_spec


def disc(shape, centre, radius):
    y, x = np.mgrid[: shape[0], : shape[1]]
    return np.hypot(y - centre[0], x - centre[1]) <= radius


def scene(rng, shape, radii, structures, noise):
    """An image and its labels. The disc is 1, and the bar 2. Some discs are far fainter than others."""
    labels, radius = np.zeros(shape, np.uint8), rng.uniform(*radii)
    if structures > 1:
        top, left = (rng.integers(side * 2 // 3) for side in shape)
        labels[top : top + shape[0] // 4, left : left + shape[1] // 3] = 2
    labels[disc(shape, [rng.uniform(radius, side - radius) for side in shape], radius)] = 1
    levels = np.array([110, 110 + rng.uniform(30, 130), 20])
    return (levels[labels] + rng.normal(0, noise, shape)).clip(0, 255).astype(np.uint8), labels


def save(array, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)


def write_masks(folder, rows=80, seed=0, shape=(32, 40), radii=(4, 9), structures=1, empty=0.0, noise=20):
    """Returns the spec's data block. The table has patients, and a pixel's size."""
    rng, records = np.random.default_rng(seed), []
    for row in range(rows):
        image, labels = scene(rng, shape, radii, structures, noise)
        if rng.random() < empty:
            image, labels = rng.normal(110, noise, shape).clip(0, 255).astype(np.uint8), 0 * labels
        save(image, folder / f"images/{row}.png")
        save(labels * np.uint8(255 if structures == 1 else 1), folder / f"masks/{row}.png")
        records.append({"file": f"{row}.png", "patient": f"P{seed}-{row // 2}", "pixel_size_mm": 0.5 + row % 3 / 4})
    pd.DataFrame(records).to_csv(folder / "labels.csv", index=False)
    return {"task": "segmentation", "images": str(folder / "images"), "masks": str(folder / "masks"), "size": 32}


def with_table(data, folder):
    return data | {"labels": str(folder / "labels.csv"), "image": "file", "group": "patient"}


def mask_spec(data, **blocks):
    spec = small_spec(data, variants={"backbone": "small_cnn"}, search={"epochs": 6, "batch_size": 8})
    return spec | {k: spec[k] | v if isinstance(v, dict) and k in spec else v for k, v in blocks.items()}


def write_frozen_masks(folder, rows):
    """The data of the frozen run, whose table names each image by its path."""
    data = with_table(write_masks(folder, rows, shape=(20, 24), radii=(3, 6), structures=2, empty=0.1), folder)
    table = pd.read_csv(data["labels"])
    table.assign(file="images/" + table["file"]).to_csv(data["labels"], index=False)
    return data | {"classes": {1: "disc", 2: "bar"}, "measure": "area", "scale": "pixel_size_mm", "unit": "mm"}
