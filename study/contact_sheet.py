"""A picture of some training images as the model sees them, with their targets and augmentation."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from search_spaces.errors import InputError
from study.data.decoding import to_image
from study.plan import Plan
from trainables.augment import augment
from trainables.tasks import TASKS

COLUMNS, ROWS, TILE, CAPTION = 8, 4, 192, 28


def write_sheet(plan: Plan, path: Path) -> None:
    """With augmentation, every second row shows the row above it as one draw changes it."""
    data, options, task = plan.prepared.data, plan.spec.data.augment, plan.spec.data.task
    if data.images.shape[2:] == (1, 1):
        raise InputError("--preview: the data holds feature vectors, which have no picture.")
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--preview {path}: name a .png or .jpg file.")
    rows = np.random.default_rng(0).permutation(plan.prepared.split.folds[0][0])[
        : COLUMNS * ROWS // (1 + options.active)
    ]
    images, targets = torch.tensor(data.images[rows]), torch.tensor(data.targets[rows])
    views = [(images, targets)]
    if options.active:
        torch.manual_seed(0)
        changed, maps = augment(images, options)
        views.append((changed, TASKS[task](len(data.names)).move(targets, maps)))
    lines = len(views) * -(-len(rows) // COLUMNS)
    sheet = Image.new("RGB", (COLUMNS * (TILE + 4), lines * (TILE + CAPTION)), "white")
    pen = ImageDraw.Draw(sheet)
    for view, (pixels, values) in enumerate(views):
        for place, row in enumerate(rows):
            left, top = place % COLUMNS * (TILE + 4), (place // COLUMNS * len(views) + view) * (TILE + CAPTION)
            image = to_image(pixels[place].permute(1, 2, 0).squeeze(2).numpy())
            size = [round(side * TILE / max(image.size)) for side in image.size]
            sheet.paste(
                image.resize((size[0], size[1]), Image.Resampling.NEAREST if max(image.size) < TILE else None),
                (left, top),
            )
            if task == "box":
                pen.rectangle((values[place].numpy() * (size * 2) + [left, top] * 2).tolist(), outline="lime")
            label = (
                data.names[int(values[place])]
                if task == "classification"
                else " ".join(f"{v:.4g}" for v in values[place])
            )
            name = "augmented" if view else data.ids[row][-32:]
            pen.text(
                (left + 2, top + TILE + 1), name + ("" if task == "box" else f"\n{label[:32]}"), "black", spacing=1
            )
    sheet.save(path)
