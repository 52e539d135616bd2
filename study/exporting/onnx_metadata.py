"""What an ONNX file says of itself: how to prepare its arguments, and what its outputs mean."""

import math
from typing import Any

import numpy as np

from analysis.masks.planes import BELOW_HALF
from search_spaces.geometry import EXTENT_SIDES, OVERLAP, WHITE, Geometry
from search_spaces.mask_coding import code_name
from study.data.scans.decoding import ABOVE_MEAN, BELOW_MEAN
from study.serving.model_file import ModelDescription
from study.serving.rules import REASONS
from study.serving.served_model import ServedModel


def describe(module: ServedModel, answers: dict[str, str]) -> dict[str, Any]:
    """`answers` has the meanings of its estimate's outputs."""
    description = module.description
    decoding = description.decoding
    meanings = answers | {
        "distance": "(rows,): from the training images",
        "refer": "(rows,): whether a person should decide",
        "reason": "(rows,): a place in `reasons`",
    }
    if module.geometry.patching:
        meanings = {"log_odds": "(rows, structures, depth, height, width): of each cell of the patch's maps"}
    return (
        {
            "format": 1,
            "variant": description.variant,
            "task": description.task,
            "names": description.names,
            "unit": description.unit,
            "width": decoding.width,
            "height": decoding.height,
            "mode": "RGB" if module.geometry.channels == 3 else "L",
            "resize": decoding.resize,
            "window": decoding.window,
            "measured_window": decoding.measured_window,
            "deep": module.geometry.deep,
            "kind": module.geometry.kind,
            "all_grey": description.all_grey,
            "offset": decoding.offset,
            "prepare": _steps(module, description),
            "inputs": _inputs(module, description),
            "outputs": meanings,
            "reasons": REASONS,
            "level": description.rules.level,
            "warnings": description.warnings,
        }
        | _of_masks(description)
        | _of_scans(description)
    )


def _of_scans(description: ModelDescription) -> dict[str, Any]:
    scan = description.decoding.scan
    if not (scan and scan.geometry):
        return {}
    geometry = scan.geometry
    about = {"frame": geometry.frame, "spacing": geometry.spacing, "windows": scan.windows, "sequences": scan.sequences}
    if not geometry.patching:
        return about
    by_model = np.array([fold.constants[len(description.names) :] for fold in description.folds])
    by_fold = [by_model[blend.models].mean(axis=0) for blend in description.blends] or by_model
    return about | {"stride": geometry.patching.stride, "least_peaks": np.mean(by_fold, axis=0).tolist()}


def _steps_for_scans(geometry: Geometry) -> list[str]:
    steps = [
        "Order the volume's voxels as (depth, height, width): from the feet up, from the front to the back, and from "
        "the patient's right to the left. Its `sequences` are the channels.",
        f"Spread each channel's entry of `windows` over 0 to {WHITE}, and clip. For null, that window is from "
        f"{BELOW_MEAN} standard deviations below the channel's mean to {ABOVE_MEAN} above, as in uq-study's "
        "docs/volumes.md.",
    ]
    if not geometry.patching:
        return [*steps, "Resize it linearly to `spacing`, or smaller if it would not fit `frame`. Centre it on black."]
    return [
        *steps,
        "Resize it linearly to `spacing`, with each side rounded to a multiple of `stride`.",
        f"Cover it with evenly spaced patches of `frame`, which start at multiples of `stride` and overlap by "
        f"{OVERLAP:.0%} or more. Centre a shorter side on black.",
    ]


def _of_masks(description: ModelDescription) -> dict[str, Any]:
    """How its maps become masks of the file's own size, which a graph of one shape cannot give."""
    coding = description.masks
    if coding is None:
        return {}
    steps = ["Cut off the padding."] if description.decoding.resize == "pad" else []
    if description.decoding.scan:
        steps += [
            "Average the patches' probabilities, under a Gaussian whose standard deviation is an eighth of each side.",
            f"Where a structure's highest log odds are from 0 to its `least_peaks`, shift them to {-BELOW_HALF}.",
            "Resize the log odds of that mean linearly to the volume's own voxels.",
        ]
    else:
        steps += ["Resize each structure's `log_odds` to the file's size, with BILINEAR."]
    if coding.overlapping or len(coding.structures) == 1:
        steps += ["A structure's mask is where they are above 0."]
    else:
        steps += ["Where the structures' probabilities add up to more than 0.5, the likeliest has the pixel."]
    steps += ["Its outer mask adds the pixels where they are above minus its margin. A margin of null takes all."]
    margins = np.asarray(description.rules.conformal)[: len(coding.structures)].tolist()
    return {
        "finish": steps,
        "margins": [margin if math.isfinite(margin) else None for margin in margins],
        "mask_values": list(map(code_name, coding.written)),
    }


def _steps(module: ServedModel, description: ModelDescription) -> list[str]:
    geometry = module.geometry
    if geometry.is_vector:
        return [f"`images` is float32 of shape (rows, {geometry.channels}): the feature vectors as they are."]
    steps = _steps_for_scans(geometry) if geometry.is_scan else _steps_for_images(geometry, description)
    sides = ", ".join(map(str, geometry.stacked_shape))
    steps += [f"Divide by {WHITE}. `images` is float32 of shape (rows, {sides})."]
    if module.needs_sizes:
        steps += ["`sizes` is int64 of shape (rows, 2): each upright image's own width and height."]
    if module.input_width:
        steps += [
            f"`inputs` is float32 of shape (rows, {module.input_width}), with the columns that `inputs` lists here."
        ]
    return steps


def _steps_for_images(geometry: Geometry, description: ModelDescription) -> list[str]:
    decoding, steps = description.decoding, []
    rounded = "" if geometry.deep else ", and round"
    if geometry.is_volume:
        steps += [f"Take {geometry.tiles} slices of the volume, as uq-study's docs/data.md describes."]
    else:
        side = 2 * max(decoding.width, decoding.height)
        steps += [f"Open the image with Pillow. Call draft(None, ({side}, {side})), then ImageOps.exif_transpose."]
    if decoding.window:
        low, high = decoding.window
        steps += [f"Add {decoding.offset:g} to the values, spread {low:g} to {high:g} over 0 to {WHITE}{rounded}."]
    elif decoding.measured_window:
        low, high = (end - decoding.offset for end in decoding.measured_window)
        steps += [f"Of a CT or an image of over 8 bits, spread {low:g} to {high:g} over 0 to {WHITE}{rounded}."]
    elif decoding.array_range:
        steps += ["Spread {:g} to {:g} over 0 to {}, and round.".format(*decoding.array_range, WHITE)]
    else:
        steps += ["Bring DICOM, 16-bit and transparent images to 0 to 255, as uq-study's docs/data.md describes."]
    if description.all_grey:
        steps += ["Refer a colour image without predicting it: the model has seen only grey ones."]
    frame = f"{decoding.width} x {decoding.height} pixels"
    fitted = f"fit it into {frame}, centred on black" if decoding.resize == "pad" else f"stretch it to {frame}"
    steps += [
        f"With BILINEAR and reducing_gap=3, {fitted}. Then make it {'RGB' if geometry.channels == 3 else 'grey'}."
    ]
    if geometry.has_views:
        steps += [
            "Stack a case's views along the height axis, in the order of the SHA-256 of their bytes as "
            f"(channels, height, width). Fill up to {geometry.tiles} views with black ones."
        ]
    elif geometry.is_volume:
        steps += ["Stack the slices along the height axis."]
    return steps


def _inputs(module: ServedModel, description: ModelDescription) -> list[str]:
    names = []
    for column in description.inputs:
        if len(column.categories) == 2:
            names += ["{}: 0 for {}, 1 for {}".format(column.name, *column.categories)]
        else:
            names += [f"{column.name}: 1 for {category}, else 0" for category in column.categories] or [column.name]
    if module.geometry.has_extent:
        names += [f"the volume's {side} in mm" for side in EXTENT_SIDES]
    elif module.geometry.scaled:
        names += [f"the length of one of the file's pixels, in {description.unit or 'the unit of the target'}"]
    return names
