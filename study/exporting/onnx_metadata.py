"""What an ONNX file says of itself: how to prepare its arguments, and what its outputs mean."""

from typing import Any

from study.serving.model_file import ModelDescription
from study.serving.module import REASONS, ModelModule


def describe(module: ModelModule, about: ModelDescription) -> dict[str, Any]:
    decoding, config = about.decoding, module.config
    meanings = module.task.meanings | {
        "distance": "(rows,): from the training images",
        "refer": "(rows,): whether a person should decide",
        "reason": "(rows,): a place in `reasons`",
    }
    return {
        "format": 1,
        "variant": about.variant,
        "task": about.task,
        "names": about.names,
        "unit": about.unit,
        "width": decoding.width,
        "height": decoding.height,
        "mode": "RGB" if config.shape[0] == 3 else "L",
        "resize": decoding.resize,
        "window": decoding.window,
        "offset": decoding.offset,
        "prepare": _steps(module, about),
        "inputs": _inputs(module, about),
        "outputs": meanings,
        "reasons": REASONS,
        "level": about.rules.level,
        "warnings": about.warnings,
    }


def _steps(module: ModelModule, about: ModelDescription) -> list[str]:
    decoding, config = about.decoding, module.config
    if module.takes_vectors:
        return [f"`images` is float32 of shape (rows, {config.shape[0]}): the feature vectors as they are."]
    steps = []
    if config.slices:
        steps += [f"Take {config.slices} slices of the volume, as uq-study's docs/data.md describes."]
    else:
        side = 2 * max(decoding.width, decoding.height)
        steps += [f"Open the image with Pillow. Call draft(None, ({side}, {side})), then ImageOps.exif_transpose."]
    if decoding.window:
        low, high = decoding.window
        steps += [f"Add {decoding.offset:g} to the values, spread {low:g} to {high:g} over 0 to 255, and round."]
    elif decoding.array_range:
        steps += ["Spread {:g} to {:g} over 0 to 255, and round.".format(*decoding.array_range)]
    else:
        steps += ["Bring DICOM, 16-bit and transparent images to 8 bits, as uq-study's docs/data.md describes."]
    if about.all_grey:
        steps += ["Refer a colour image without predicting it: the model has seen only grey ones."]
    frame = f"{decoding.width} x {decoding.height} pixels"
    fitted = f"fit it into {frame}, centred on black" if decoding.resize == "pad" else f"stretch it to {frame}"
    steps += [f"With BILINEAR and reducing_gap=3, {fitted}. Then make it {'RGB' if config.shape[0] == 3 else 'grey'}."]
    if config.views:
        steps += [
            "Set a case's views one under the other, in the order of the SHA-256 of their bytes as (channels, height, "
            f"width). Fill up to {config.views} views with black ones."
        ]
    elif config.slices:
        steps += ["Set the slices one under the other."]
    steps += [f"Divide by 255. `images` is float32 of shape (rows, {', '.join(map(str, config.shape))})."]
    if module.needs_sizes:
        steps += ["`sizes` is int64 of shape (rows, 2): each upright image's own width and height."]
    if config.inputs:
        steps += [f"`inputs` is float32 of shape (rows, {config.inputs}), with the columns that `inputs` lists here."]
    return steps


def _inputs(module: ModelModule, about: ModelDescription) -> list[str]:
    names = []
    for column in about.inputs:
        if len(column.categories) == 2:
            names += ["{}: 0 for {}, 1 for {}".format(column.name, *column.categories)]
        else:
            names += [f"{column.name}: 1 for {each}, else 0" for each in column.categories] or [column.name]
    if module.config.slices:
        names += [f"the volume's {side} in mm" for side in ("width", "height", "depth")]
    elif module.config.scaled:
        names += [f"the length of one of the file's pixels, in {about.unit or 'the unit of the target'}"]
    return names
