"""A picture of some training images as the model sees them, with their targets and augmentation."""

import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

import trainables.tasks
from search_spaces.augmentation import MODERATE
from search_spaces.common.errors import InputError
from search_spaces.common.outputs import OutputKind, output_file
from study.data.images.contact import picture_of
from study.data.tasks import TASKS
from study.planning.plan import Plan
from trainables.data.augment import augment

COLUMNS, ROWS, TILE, CAPTION = 8, 4, 192, 28


def _is_sheet(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.width == COLUMNS * (TILE + 4) and image.height % (TILE + CAPTION) == 0
    except OSError:
        return False


SHEET = OutputKind("an earlier preview", _is_sheet, private=True)


def write_sheet(plan: Plan, path: Path) -> None:
    """With augmentation, every second row shows the row above it as one draw changes it."""
    data, task = plan.prepared.data, plan.spec.data.task
    options = MODERATE if plan.spec.data.searches_augmentation else plan.spec.data.fixed_augmentation
    if data.geometry.is_vector:
        raise InputError("--preview: the data holds feature vectors, which have no picture.")
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--preview {path}: name a .png or .jpg file.")
    rows = np.random.default_rng(0).permutation(plan.prepared.split.folds[0][0])
    rows = rows[: COLUMNS * ROWS // (2 if options.active else 1)]
    images, targets = torch.tensor(data.images[rows]), torch.tensor(data.targets[rows])
    if data.masks:
        targets = torch.tensor(np.stack([data.masks.shares_in_frame(row, data.intake.decoding) for row in rows]))
    views = [(images, targets)]
    if options.active:
        torch.manual_seed(0)
        changed, changes = augment(images, options)
        views.append((changed, trainables.tasks.TASKS[task](len(data.names)).move(targets, changes.maps)))
    lines = len(views) * math.ceil(len(rows) / COLUMNS)
    sheet = Image.new("RGB", (COLUMNS * (TILE + 4), lines * (TILE + CAPTION)), "white")
    pen = ImageDraw.Draw(sheet)
    for view, (pixels, values) in enumerate(views):
        for place, row in enumerate(rows):
            left, top = place % COLUMNS * (TILE + 4), (place // COLUMNS * len(views) + view) * (TILE + CAPTION)
            image = picture_of(pixels[place].numpy())
            size = round(image.width * TILE / max(image.size)), round(image.height * TILE / max(image.size))
            image = image.resize(size, Image.Resampling.NEAREST if max(image.size) < TILE else None).convert("RGB")
            caption = TASKS[task].annotate(image, values[place].numpy(), data.names)
            sheet.paste(image, (left, top))
            name = "augmented" if view else data.ids[row][-32:]
            pen.text((left + 2, top + TILE + 1), f"{name}\n{caption[:32]}", "black", spacing=1)
    with output_file(path, SHEET) as file:
        sheet.save(file, "png" if path.suffix.lower() == ".png" else "jpeg")
