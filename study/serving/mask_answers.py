"""From a model's maps to each file's own grid: its masks, and their measures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from analysis.masks import planes
from analysis.masks.corrections import corrected
from analysis.masks.measures import in_unit, measured_with_spread
from analysis.tasks.part import Answers
from search_spaces.data_schema import VOXELS
from study.data.measures import file_pixel_sides
from study.serving.examples import Example
from study.serving.mask_files import MaskFolder
from study.serving.model_file import ModelDescription


def _grid_of(example: Example, description: ModelDescription) -> tuple[planes.Size, tuple[float, ...]]:
    """The file's own size, and the sides of its pixels along each axis."""
    decoding = description.decoding
    if example.scan:
        grid = example.scan.turn.grid
        return grid.shape[::-1], (1.0, 1.0, 1.0) if description.unit == VOXELS else tuple(grid.spacing)
    if decoding.scan:  # it stands in for one that could not be read
        return (1, 1, 1), (1.0, 1.0, 1.0)
    if not (description.scale_column or decoding.reads_spacing):
        return example.size, (1.0, 1.0)
    scales = None if decoding.reads_spacing else np.array([example.item.scale])
    sides = file_pixel_sides(np.array([example.size]), np.array([example.extent]), scales, description.unit)
    return example.size, tuple(sides[0, ::-1])


def on_own_grids(
    outputs: Answers, examples: Sequence[Example], description: ModelDescription, folder: MaskFolder | None
) -> dict[str, Any]:
    """The answers that the model's frame cannot give. With a `folder`, each example's masks are written."""
    coding, decoding = description.masks, description.decoding
    assert coding is not None
    margins, reaches = np.split(np.asarray(description.rules.conformal), [len(coding.structures)])
    pixels, measured, paths = [], [], []
    for example, framed in zip(examples, outputs["log_odds"], strict=True):
        size, spacing = _grid_of(example, description)
        log_odds = planes.on_own_grid(framed, size, decoding.resize == "pad")
        masks = planes.drawn(log_odds, coding.overlapping)
        pixels.append([np.count_nonzero(mask) for mask in masks])
        measured.append(measured_with_spread(masks, log_odds, spacing, in_unit(description.measures, description.unit)))
        if folder:
            stem = folder.write_doubts(example, masks, log_odds, margins.tolist())
            del log_odds  # a scan's are large, and so is its SEG
            paths.append(folder.write_masks(example, stem, masks))
    values, spreads = np.swapaxes(np.array(measured), 0, 1)
    mean, std = corrected(values, spreads, description.corrections)
    reach = reaches.reshape(mean.shape[1:]) * std
    measures = {
        "measures": mean,
        "measures_std": std,
        "measures_low": (mean - reach).clip(0),
        "measures_high": mean + reach,
    }
    return measures | {"pixels": np.array(pixels)} | ({"mask_path": np.array(paths, object)} if folder else {})
