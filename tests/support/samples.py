"""Small data sets whose answers are known: a bright square on noise."""

import re
import sys
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import yaml
from PIL import Image

from tests.support.volume_files import dicom_slice

STUDY = str(Path(sys.executable).with_name("study"))
CHECKOUT = Path(__file__).parents[2]
SEED = 0  # of training, which `pytest --seed` changes
TARGETS = {"regression": "age", "box": ["x1", "y1", "x2", "y2"], "classification": "kind"}
EVERY_METHOD = [
    {"backbone": "mlp", "output": ["linear", "gaussian", "quantile", "evidential", "svgp", "ppgp", "sngp"]},
    {"backbone": "small_cnn", "output": "mc_dropout"},
    {
        "backbone": "mlp",
        "ensemble": ["sgld", "sgd", "bootstrap", "dropout", "laplace", "swag", "deep"],
        "layers": [1, 2, "all"],
    },
]
_FEW = {"samples": 3, "lr": 1e-5}
QUICK_SEARCH = {
    "epochs": 5,
    "lr": 1e-3,
    "hidden": 16,
    "mc_dropout": {"passes": 3},
    "sgld": _FEW,
    "sgd": _FEW,
    "deep": {"samples": 2},
}
QUICK_SEARCH |= {
    "bootstrap": _FEW | {"epochs": 1},
    "dropout": _FEW | {"epochs": 1},
    "svgp": {"inducing_points": 16},
    "ppgp": {"inducing_points": 16},
}


def squares(rows, width=16, height=16, seed=0):
    """`age` is the square's brightness, `kind` says whether it is dim or bright, and x1..y2 is its box."""
    rng = np.random.default_rng(seed)
    images, records = rng.integers(0, 30, (rows, height, width), dtype=np.uint8), []
    for row, image in enumerate(images):
        x, y, brightness = rng.integers(width // 2), rng.integers(height // 2), rng.integers(60, 256)
        image[y : y + height // 2, x : x + width // 2] = brightness
        box = {"x1": x, "y1": y, "x2": x + width // 2, "y2": y + height // 2}
        about = {"patient": f"P{seed}-{row // 2}", "sex": "FM"[rng.integers(2)]}
        kind = "bright" if brightness > 190 else "medium" if brightness > 125 else "dim"
        records.append({"id": f"{row:04d}", "age": round(brightness + rng.normal(0, 3), 1), "kind": kind} | box | about)
    return images, pd.DataFrame(records)


def write_data(folder, task="regression", rows=120, **shape):
    """Returns the spec's data block."""
    images, table = squares(rows, **shape)
    (folder / "images").mkdir(parents=True)
    for name, image in zip(table["id"], images, strict=True):
        Image.fromarray(image).save(folder / "images" / f"{name}.png")
    table.to_csv(folder / "labels.csv", index=False)
    paths = {"labels": str(folder / "labels.csv"), "images": str(folder / "images")}
    return {"task": task, "image": "id", "target": TARGETS[task], "size": 16} | paths


def write_findings(folder, rows=400, seed=0):
    data = write_data(folder, rows=rows, seed=seed)
    table = pd.read_csv(data["labels"], dtype={"id": str})
    flags = pd.DataFrame(
        {"Right side": table["x1"] > 4, "Bright": table["age"] > 190, "Rare": table.index < 3, "Low": table["y1"] > 6}
    )
    listed = ["|".join(flags.columns[row]) or "No Finding" for row in flags.to_numpy()]
    table[["id", "patient", "sex"]].assign(findings=listed, **flags.astype(int)).to_csv(data["labels"], index=False)
    return data | {"task": "multilabel", "target": "findings", "separator": "|", "group": "patient"}


def write_exams(folder, exams=240, seed=0, most=4):
    """A sick exam has a bright spot in one of its views."""
    rng, rows = np.random.default_rng(seed), []
    (folder / "images").mkdir(parents=True)
    for exam in range(exams):
        views = rng.integers(1, 90, (rng.integers(1, most + 1), 16, 16), dtype=np.uint8)
        if exam % 2:
            y, x = rng.integers(11, size=2)
            views[rng.integers(len(views)), y : y + 5, x : x + 5] = 220
        for number, view in enumerate(views):
            Image.fromarray(view).save(folder / f"images/{exam}v{number}.png")
            rows.append(
                {"file": f"{exam}v{number}.png", "exam": f"E{seed}-{exam}", "label": ["well", "sick"][exam % 2]}
            )
    pd.DataFrame(rows).sample(frac=1, random_state=0).to_csv(folder / "labels.csv", index=False)
    paths = {"labels": str(folder / "labels.csv"), "images": str(folder / "images")}
    return paths | {"task": "classification", "image": "file", "target": "label", "case": "exam", "size": 16}


def write_discs(folder, rows=300):
    """DICOM files of several sizes. Nothing in an image tells the length of its pixels."""
    rng, records = np.random.default_rng(0), []
    for row in range(rows):
        side, spacing = int(rng.choice([32, 64])), round(rng.uniform(0.2, 1), 3)
        radius = side * rng.uniform(0.12, 0.33)
        disc = np.hypot(*np.mgrid[:side, :side] - side / 2 + 0.5) < radius
        dicom_slice(200 * disc + rng.integers(20, size=disc.shape), PixelSpacing=[spacing] * 2).save_as(
            folder / f"{row}.dcm", enforce_file_format=True
        )
        records.append({"file": f"{row}.dcm", "cm": 0.2 * radius * spacing, "pixel": spacing / 10})
    pd.DataFrame(records).to_csv(folder / "labels.csv", index=False)
    return {
        "task": "regression",
        "labels": str(folder / "labels.csv"),
        "images": str(folder),
        "image": "file",
        "target": "cm",
        "unit": "cm",
        "size": 24,
    }


def write_volumes(folder, rows=80, seed=0):
    """NIfTI files of noise, whose target is their depth in millimetres."""
    rng, records = np.random.default_rng(seed), []
    (folder / "images").mkdir(parents=True)
    for row in range(rows):
        thickness = round(rng.uniform(1, 3), 2)
        values = rng.integers(1000, size=(6, 6, 5)).astype(np.int16)
        nibabel.save(nibabel.Nifti1Image(values, np.diag([1, 1, thickness, 1])), folder / f"images/{row}.nii")
        records.append({"file": f"{row}.nii", "depth": 5 * thickness, "sex": "FM"[row % 2]})
    pd.DataFrame(records).to_csv(folder / "labels.csv", index=False)
    paths = {"labels": str(folder / "labels.csv"), "images": str(folder / "images")}
    return paths | {"task": "regression", "image": "file", "target": "depth", "slices": 3, "size": 4}


def small_spec(data, **blocks):
    """A study that trains in a second. Each block is laid over its defaults."""
    spec = {
        "data": data,
        "variants": {"backbone": "mlp", "output": "linear"},
        "search": {"epochs": 4, "batch_size": 16},
        "protocol": {"trials": 1, "folds": 1, "test_share": 0.25, "validation_share": 0.2, "seed": SEED},
    }
    return spec | {k: spec[k] | v if isinstance(v, dict) and k in spec else v for k, v in blocks.items()}


def write_spec(path, spec):
    path.write_text(yaml.safe_dump(spec))
    return path


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)
