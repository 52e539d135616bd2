"""Small data sets whose answers are known: a bright square on noise."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from PIL import Image

STUDY = str(Path(sys.executable).with_name("study"))
CHECKOUT = Path(__file__).parent.parent
TARGETS = {"regression": "age", "box": ["x1", "y1", "x2", "y2"], "classification": "kind"}
EVERY_METHOD = [
    {"backbone": "mlp", "output": ["linear", "gaussian", "svgp", "ppgp", "sngp"]},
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


def small_spec(data, **blocks):
    """A study that trains in a second. Each block is laid over its defaults."""
    spec = {
        "data": data,
        "variants": {"backbone": "mlp", "output": "linear"},
        "search": {"epochs": 4, "batch_size": 16},
        "protocol": {"trials": 1, "folds": 1, "test_share": 0.25, "validation_share": 0.2},
    }
    return spec | {k: spec[k] | v if isinstance(v, dict) and k in spec else v for k, v in blocks.items()}


def write_spec(path, spec):
    path.write_text(yaml.safe_dump(spec))
    return path


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


