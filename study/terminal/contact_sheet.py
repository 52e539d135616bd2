"""A picture of some training images as the model sees them, with their targets and augmentation."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

import trainables.tasks
from search_spaces.augmentation import Augment
from search_spaces.common.errors import InputError
from search_spaces.common.outputs import OutputKind, output_file
from search_spaces.geometry import Geometry
from study.data.images.contact import as_tiles, picture_of, scan_slice
from study.data.tasks import TASKS
from study.planning.plan import Plan
from trainables.data.augment import augment
from trainables.data.scans import Scans, cut

COLUMNS, ROWS, TILE, CAPTION = 8, 4, 192, 28


def _is_sheet(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.width == COLUMNS * (TILE + 4) and image.height % (TILE + CAPTION) == 0
    except OSError:
        return False


SHEET = OutputKind("an earlier preview", _is_sheet, private=True)


def _batch(plan: Plan, rows: NDArray[np.int64]) -> tuple[Tensor, Tensor]:
    """Examples and targets, as training gets them."""
    data = plan.prepared.data
    geometry, pads = data.geometry, data.intake.decoding.resize == "pad"
    if not data.masks:
        return torch.tensor(data.images[rows]), torch.tensor(data.targets[rows])
    if not isinstance(data.images, Scans):
        shares = np.stack([data.masks.shares_in_frame(row, geometry.frame, pads) for row in rows])
        return torch.tensor(data.images[rows]), torch.tensor(shares)
    images, masks = [], []
    for row in rows:
        scan = data.images[row]
        shares = data.masks.shares_in_frame(row, geometry.on_maps(scan.shape[1:]))
        cells, window = np.argwhere((shares >= 0.5).any(axis=0)), np.array(geometry.map_frame)
        spare = np.array(shares.shape[1:]) - window
        corner = cells[len(cells) // 2] - window // 2 if len(cells) else spare // 2
        corner = np.where(spare > 0, corner.clip(0, spare), spare // 2)
        images.append(cut(scan, corner * np.array(geometry.frame) // window, geometry.frame))
        masks.append(cut(shares, corner, geometry.map_frame))
    return torch.tensor(np.stack(images)), torch.tensor(np.stack(masks)).float()


def _shown(geometry: Geometry, examples: Tensor, targets: Tensor) -> tuple[list[Any], list[Any]]:
    """Of a patch, the slice in which its masks are largest."""
    if not geometry.patching:
        return [as_tiles(own, geometry) for own in examples.numpy()], list(targets.numpy())
    levels = targets.nan_to_num().sum((1, 3, 4)).argmax(1).tolist()
    slices = [
        scan_slice(own, [level * geometry.patching.stride[0]])
        for own, level in zip(examples.numpy(), levels, strict=True)
    ]
    return slices, [own[:, level] for own, level in zip(targets.numpy(), levels, strict=True)]


def _views(plan: Plan, rows: NDArray[np.int64], options: Augment) -> list[tuple[list[Any], list[Any]]]:
    """Pictures and targets: as they are, and after any augmentation."""
    data, (images, targets) = plan.prepared.data, _batch(plan, rows)
    views = [(images, targets)]
    if options.active:
        torch.manual_seed(0)
        changed, changes = augment(images, options, data.geometry.spacing)
        views.append(
            (changed, trainables.tasks.TASKS[plan.spec.data.task](len(data.names)).move(targets, changes.maps))
        )
    if data.masks and data.masks.coding.readers == 1:  # or a blend of two slices would be drawn as readers' dispute
        views = [(examples, masks.round()) for examples, masks in views]
    return [_shown(data.geometry, *view) for view in views]


def write_sheet(plan: Plan, path: Path) -> None:
    """With augmentation, every second row shows the row above it as one draw changes it."""
    data, task = plan.prepared.data, plan.spec.data.task
    block = plan.spec.data
    options = block.usual_augmentation if block.searches_augmentation else block.fixed_augmentation
    if data.geometry.is_vector:
        raise InputError("--preview: the data holds feature vectors, which have no picture.")
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--preview {path}: name a .png or .jpg file.")
    rows = np.random.default_rng(0).permutation(plan.prepared.split.folds[0][0])
    rows = rows[: COLUMNS * ROWS // (2 if options.active else 1)]
    views = _views(plan, rows, options)
    lines = len(views) * math.ceil(len(rows) / COLUMNS)
    sheet = Image.new("RGB", (COLUMNS * (TILE + 4), lines * (TILE + CAPTION)), "white")
    pen = ImageDraw.Draw(sheet)
    for view, (pixels, values) in enumerate(views):
        for place, row in enumerate(rows):
            left, top = place % COLUMNS * (TILE + 4), (place // COLUMNS * len(views) + view) * (TILE + CAPTION)
            image = picture_of(pixels[place])
            size = round(image.width * TILE / max(image.size)), round(image.height * TILE / max(image.size))
            image = image.resize(size, Image.Resampling.NEAREST if max(image.size) < TILE else None).convert("RGB")
            caption = TASKS[task].annotate(image, values[place], data.names)
            sheet.paste(image, (left, top))
            name = "augmented" if view else data.ids[row][-32:]
            pen.text((left + 2, top + TILE + 1), f"{name}\n{caption[:32]}", "black", spacing=1)
    with output_file(path, SHEET) as file:
        sheet.save(file, "png" if path.suffix.lower() == ".png" else "jpeg")
